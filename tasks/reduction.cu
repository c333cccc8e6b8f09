// A reduction across teams (thread blocks) in one launch, with the same bits on every run.
// Macros: T, the element type; OP, one of `Op`; TUNED; LOADS, the vectors that a thread has in flight.
enum Op { SUM, MAX, MIN, MULT, DOT, INDIRECT, COMBINED, COMBINED_SEPARATE, KERNEL_PART, PI };

using Index = long long;
using Word = unsigned long long;

// `Wrapping` is for arithmetic, since signed overflow is undefined.
template <class U> struct Limits;
#define LIMITS(U, WRAPPING, LOWEST, HIGHEST)          \
  template <> struct Limits<U> {                      \
    using Wrapping = WRAPPING;                        \
    __device__ static U lowest() { return LOWEST; }   \
    __device__ static U highest() { return HIGHEST; } \
  };
LIMITS(float, float, -highest(), __int_as_float(0x7f800000))
LIMITS(double, double, -highest(), __longlong_as_double(0x7ff0000000000000))
LIMITS(int, unsigned, -highest() - 1, 0x7fffffff)
LIMITS(long long, unsigned long long, -highest() - 1, 0x7fffffffffffffff)
LIMITS(unsigned, unsigned, 0, ~0u)
LIMITS(unsigned long long, unsigned long long, 0, ~0ull)
using Wrapping = Limits<T>::Wrapping;

// A fold has a State, its identity, the state for one element, a join of two states, and the final value.
struct ScalarFold {
  using State = T;
  __device__ static State of(T x, T) { return x; }
  __device__ static T value(State state) { return state; }
};
struct Sum : ScalarFold {
  __device__ static State identity() { return 0; }
  __device__ static State join(State a, State b) { return Wrapping(a) + Wrapping(b); }
};
struct Product : ScalarFold {
  __device__ static State identity() { return 1; }
  __device__ static State join(State a, State b) { return Wrapping(a) * Wrapping(b); }
};
struct Max : ScalarFold {
  __device__ static State identity() { return Limits<T>::lowest(); }
  __device__ static State join(State a, State b) { return a > b ? a : b; }
};
struct Min : ScalarFold {
  __device__ static State identity() { return Limits<T>::highest(); }
  __device__ static State join(State a, State b) { return a < b ? a : b; }
};
struct Dot : Sum {
  __device__ static State of(T x, T y) { return Product::join(x, y); }
};
struct Adder {
  __device__ T operator()(T a, T b) const { return Sum::join(a, b); }
};
template <class Function>
struct SumThrough : Sum {
  __device__ static State join(State a, State b) { return Function{}(a, b); }
};
struct SumAndMax {
  struct State { T sum, most; };
  __device__ static State identity() { return {Sum::identity(), Max::identity()}; }
  __device__ static State of(T x, T) { return {x, x}; }
  __device__ static State join(State a, State b) { return {Sum::join(a.sum, b.sum), Max::join(a.most, b.most)}; }
  __device__ static T value(State state) { return state.sum / 2 + state.most / 2; }
};

template <Op> struct FoldOf { using Type = Sum; };
template <> struct FoldOf<MAX> { using Type = Max; };
template <> struct FoldOf<MIN> { using Type = Min; };
template <> struct FoldOf<MULT> { using Type = Product; };
template <> struct FoldOf<DOT> { using Type = Dot; };
template <> struct FoldOf<INDIRECT> { using Type = SumThrough<Adder>; };
template <> struct FoldOf<COMBINED> { using Type = SumAndMax; };
template <> struct FoldOf<COMBINED_SEPARATE> { using Type = SumAndMax; };
using Fold = FoldOf<OP>::Type;
using State = Fold::State;

// ---- One thread's share of the elements

constexpr int WIDTH = 16 / sizeof(T);
struct alignas(16) Vector { T item[WIDTH]; };

// Volatile, so that the second pass of COMBINED_SEPARATE really reads again.
__device__ __forceinline__ Vector load(const Vector* address) {
  Word words[2];
  asm volatile("ld.global.nc.v2.u64 {%0, %1}, [%2];" : "=l"(words[0]), "=l"(words[1]) : "l"(address));
  Vector vector;
  memcpy(&vector, words, sizeof vector);
  return vector;
}

// Every load is issued before the first is used. Only a team's last tile can be partial.
template <class F, bool PARTIAL>
__device__ __forceinline__ typename F::State fold_tile(typename F::State state, const Vector* x,
                                                       const Vector* y, Index first, Index vectors) {
  Vector xs[LOADS], ys[LOADS];
#pragma unroll
  for (int k = 0; k < LOADS; ++k) {
    // A load past the end repeats the first: skipping it would let the compiler put a wait between loads.
    const Index i = PARTIAL && first + k * blockDim.x >= vectors ? first : first + k * blockDim.x;
    xs[k] = load(x + i);
    if (OP == DOT) ys[k] = load(y + i);
  }
#pragma unroll
  for (int k = 0; k < LOADS; ++k) {
    auto of_vector = F::of(xs[k].item[0], OP == DOT ? ys[k].item[0] : 0);
#pragma unroll
    for (int j = 1; j < WIDTH; ++j) of_vector = F::join(of_vector, F::of(xs[k].item[j], OP == DOT ? ys[k].item[j] : 0));
    if (!PARTIAL || first + k * blockDim.x < vectors) state = F::join(state, of_vector);
  }
  return state;
}

template <class F>
__device__ __forceinline__ typename F::State fold_share(const T* x, const T* y, Index n) {
  auto state = F::identity();
  const Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x, threads = Index(gridDim.x) * blockDim.x;
  if (!TUNED) {
    for (Index i = thread; i < n; i += threads) state = F::join(state, F::of(x[i], OP == DOT ? y[i] : 0));
    return state;
  }
  const Index vectors = Word(n) / WIDTH;
  const Vector *xs = reinterpret_cast<const Vector*>(x), *ys = reinterpret_cast<const Vector*>(y);
  Index first = Index(blockIdx.x) * blockDim.x * LOADS + threadIdx.x;
#pragma unroll 1
  for (; first + (LOADS - 1) * blockDim.x < vectors; first += threads * LOADS)
    state = fold_tile<F, false>(state, xs, ys, first, vectors);
  if (first < vectors) state = fold_tile<F, true>(state, xs, ys, first, vectors);
  // The few elements past the last whole vector go to the last threads, which have the least to do.
#pragma unroll 1
  for (Index i = vectors * WIDTH + (threads - 1 - thread); i < n; i += threads)
    state = F::join(state, F::of(x[i], OP == DOT ? y[i] : 0));
  return state;
}

__device__ __forceinline__ double leibniz_share(Index n) {
  double sum = 0;
  for (Index k = Index(blockIdx.x) * blockDim.x + threadIdx.x; k < n; k += Index(gridDim.x) * blockDim.x)
    sum += (k & 1 ? -4.0 : 4.0) / double(2 * k + 1);
  return sum;
}

template <Op WHICH>
__device__ __forceinline__ auto thread_share(const T* x, const T* y, Index n) {
  if constexpr (WHICH == PI) {
    return static_cast<T>(leibniz_share(n));
  } else if constexpr (WHICH == COMBINED_SEPARATE) {
    const T sum = fold_share<Sum>(x, y, n);
    asm volatile("" : "+l"(x)::"memory");
    return SumAndMax::State{sum, fold_share<Max>(x, y, n)};
  } else {
    return fold_share<Fold>(x, y, n);
  }
}

// ---- Within a team, of any size

constexpr int PIECES = sizeof(State) / 4;

__device__ __forceinline__ State shuffle_down(unsigned mask, State state, int distance) {
  unsigned pieces[PIECES];
  memcpy(pieces, &state, sizeof state);
  for (unsigned& piece : pieces) piece = __shfl_down_sync(mask, piece, distance);
  memcpy(&state, pieces, sizeof state);
  return state;
}

// Lane 0 gets the join of the first `count` lanes; any others of the warp's `lanes` hold the identity.
__device__ __forceinline__ State join_warp(State state, int lanes, int count) {
  const int lane = threadIdx.x % 32;
  if (lanes == 32) {  // a constant mask spares a convergence check for each step
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
      if (distance < count) state = Fold::join(state, shuffle_down(~0u, state, distance));
    return state;
  }
#pragma unroll 1
  for (int distance = 16; distance; distance /= 2) {
    const State other = shuffle_down((1u << lanes) - 1, state, distance);
    if (lane + distance < count) state = Fold::join(state, other);
  }
  return state;
}

// Thread 0 gets the join of all the team's states.
__device__ __forceinline__ State join_team(State state) {
  __shared__ State of_warps[32];
  const int warp = threadIdx.x / 32, warps = (blockDim.x + 31) / 32;
  const int lanes = min(32, int(blockDim.x) - 32 * warp);
  state = join_warp(state, lanes, lanes);
  if (warps == 1) return state;
  if (threadIdx.x % 32 == 0) of_warps[warp] = state;
  __syncthreads();
  return warp == 0 ? join_warp(threadIdx.x < warps ? of_warps[threadIdx.x] : Fold::identity(), 32, warps) : state;
}

// ---- Across teams
//
// Each team posts its state as 64-bit words that hold 32 bits of it and a flag, so a word is whole when
// its flag shows and no fence or atomic is needed. The last team collects them in a fixed order and clears
// them for the next launch. Only it ever waits, so the others always get to run.

constexpr Word POSTED = Word(1) << 32;
constexpr int POLLS = 4;

__device__ __forceinline__ void post(volatile Word* mail, State state) {
  unsigned pieces[PIECES];
  memcpy(pieces, &state, sizeof state);
  for (int p = 0; p < PIECES; ++p) mail[Index(blockIdx.x) * PIECES + p] = POSTED | pieces[p];
}

__device__ __forceinline__ State collect(volatile Word* mail, State state) {
  const unsigned others = gridDim.x - 1;
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < others; first += POLLS * blockDim.x) {
    unsigned pieces[POLLS][PIECES];
    for (bool arrived = false; !arrived;) {
      Word flags = POSTED;
#pragma unroll
      for (int k = 0; k < POLLS; ++k) {
        const unsigned team = first + k * blockDim.x;
#pragma unroll
        for (int p = 0; p < PIECES; ++p) {
          const Word word = team < others ? mail[Index(team) * PIECES + p] : POSTED;
          flags &= word;
          pieces[k][p] = unsigned(word);
        }
      }
      arrived = flags;
    }
#pragma unroll
    for (int k = 0; k < POLLS; ++k) {
      const unsigned team = first + k * blockDim.x;
      if (team >= others) continue;
      State theirs;
      memcpy(&theirs, pieces[k], sizeof theirs);
      state = Fold::join(state, theirs);
      for (int p = 0; p < PIECES; ++p) mail[Index(team) * PIECES + p] = 0;
    }
  }
  return state;
}

// `mail` starts as zeros. `never` is a value that KERNEL_PART's arithmetic cannot reach.
extern "C" __global__ void __launch_bounds__(1024)
reduce(const T* __restrict__ x, const T* __restrict__ y, Index n, Word* mail, T* result, float never) {
  const bool collects = blockIdx.x == gridDim.x - 1;
  State state = thread_share<OP>(x, y, n);
  if (collects) state = collect(mail, state);
  state = join_team(state);
  if (threadIdx.x == 0) {
    if (collects) *result = Fold::value(state);
    else post(mail, state);
  }
  if (OP == KERNEL_PART) {
    float unrelated = threadIdx.x;
#pragma unroll
    for (int step = 0; step < 100; ++step) unrelated = 0.9f * unrelated + step;
    if (unrelated == never) *result = 0;
  }
}
