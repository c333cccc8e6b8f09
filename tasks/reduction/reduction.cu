// A reduction across teams (thread blocks) in one launch, with the same bits on every run.
// Macros: T, the element type; OP, one of `Op`; TUNED; and the launch's `Shape`, from reduction_shape.py.
#include "reduction_folds.cuh"
#include "reduction_join.cuh"

using Index = long long;

constexpr int TERMS = 4;  // terms of pi's series that a thread has in flight; must be even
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

template <class F>
__device__ __forceinline__ typename F::State of_element(const T* x, const T* y, Index i) {
  return F::of(x[i], OP == DOT ? y[i] : 0);
}

// Every load is issued before the first is used. `left` counts the vectors from `x` to the end.
template <class F, bool PARTIAL>
__device__ __forceinline__ typename F::State fold_tile(typename F::State state, const Vector* x,
                                                       const Vector* y, int left = 0) {
  Vector xs[LOADS], ys[LOADS];
#pragma unroll
  for (int k = 0; k < LOADS; ++k) {
    // A load past the end repeats the first: skipping it would let the compiler put a wait between loads.
    const int i = PARTIAL && k * WORKERS >= left ? 0 : k * WORKERS;
    xs[k] = load(x + i);
    ys[k] = OP == DOT ? load(y + i) : Vector{};
  }
#pragma unroll
  for (int k = 0; k < LOADS; ++k) {
    auto of_vector = F::of(xs[k].item[0], ys[k].item[0]);
#pragma unroll
    for (int j = 1; j < WIDTH; ++j) of_vector = F::join(of_vector, F::of(xs[k].item[j], ys[k].item[j]));
    state = F::join(state, !PARTIAL || k * WORKERS < left ? of_vector : F::identity());
  }
  return state;
}

template <class F>
__device__ __forceinline__ typename F::State fold_share(const T* x, const T* y, Index n, unsigned teams) {
  auto state = F::identity();
  const Index team = ONE_TEAM ? 0 : blockIdx.x;
  const Index thread = team * WORKERS + threadIdx.x, threads = Index(teams) * WORKERS;
  if (!TUNED) {
    for (Index i = thread; i < n; i += threads) state = F::join(state, of_element<F>(x, y, i));
    return state;
  }
  const Index vectors = Word(n) / WIDTH;
  const Vector *xs = reinterpret_cast<const Vector*>(x), *ys = reinterpret_cast<const Vector*>(y);
  Index first = team * (WORKERS * LOADS) + threadIdx.x;
  if (ONE_PASS) {  // straight-line code, since every instruction fetch matters in so short a launch
    const int left = int(vectors) - int(first), tail = int(vectors) * WIDTH + int(thread);
    const auto of_tail = tail < int(n) ? of_element<F>(x, y, tail) : F::identity();
    if (left > 0) state = fold_tile<F, true>(state, xs + first, ys + first, left);
    return F::join(state, of_tail);
  }
#pragma unroll 1
  for (; first + (LOADS - 1) * WORKERS < vectors; first += threads * LOADS)
    state = fold_tile<F, false>(state, xs + first, ys + first);
  if (first < vectors) state = fold_tile<F, true>(state, xs + first, ys + first, vectors - first);
  // The loop below would notice too, but with this the kernel needs fewer registers.
  if (__builtin_expect(Word(n) % WIDTH == 0, true)) return state;
  // The few elements past the last whole vector go to the last threads, which have the least to do.
#pragma unroll 1
  for (Index i = vectors * WIDTH + (threads - 1 - thread); i < n; i += threads)
    state = F::join(state, of_element<F>(x, y, i));
  return state;
}

// Returns 1/x to within the last bit or two. Division has a branch for subnormals, which keeps a thread's terms from overlapping.
__device__ __forceinline__ double reciprocal(double x) {
  double rough;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(x));
  const double error = fma(-x, rough, 1.0);
  return fma(rough, fma(error, error, error), rough);
}

__device__ __forceinline__ double leibniz_share(Index n, unsigned teams) {
  const Index threads = Index(teams) * WORKERS;
  Index k = Index(blockIdx.x) * WORKERS + threadIdx.x;
  double sum = 0;
  if (TUNED) {
    const double even = k & 1 ? -4.0 : 4.0, odd = threads & 1 ? -even : even, step = 2 * threads;
    for (double divisor = 2 * k + 1; k + (TERMS - 1) * threads < n; k += TERMS * threads) {
#pragma unroll
      for (int j = 0; j < TERMS; ++j, divisor += step) sum = fma(j & 1 ? odd : even, reciprocal(divisor), sum);
    }
  }
  for (; k < n; k += threads) sum += (k & 1 ? -4.0 : 4.0) / double(2 * k + 1);
  return sum;
}

__device__ __forceinline__ SumAndMax::State fold_twice(const T* x, Index n, unsigned teams) {
  const T sum = fold_share<Sum>(x, x, n, teams);
  asm volatile("" : "+l"(x)::"memory");
  return {sum, fold_share<Max>(x, x, n, teams)};
}

// Both loops go over one section of the array before the next.
__device__ __forceinline__ SumAndMax::State fold_sections(const T* x, Index n, unsigned teams, unsigned tiles) {
  if (ONE_PASS || !TUNED || !tiles) return fold_twice(x, n, teams);
  const Index section = Index(tiles) * (WORKERS * LOADS * WIDTH);
  auto state = SumAndMax::identity();
#pragma unroll 1
  for (; n > 0; x += section, n -= section) state = SumAndMax::join(state, fold_twice(x, min(n, section), teams));
  return state;
}

template <Op WHICH>
__device__ __forceinline__ auto thread_share(const T* x, const T* y, Index n, unsigned teams,
                                             unsigned section_tiles) {
  if constexpr (WHICH == PI) return static_cast<T>(leibniz_share(n, teams));
  else if constexpr (WHICH == COMBINED_SEPARATE) return fold_sections(x, n, teams, section_tiles);
  else return fold_share<Fold>(x, y, n, teams);
}

// The first `teams` of the grid share the work. `partials` has a slot for each, and starts as zeros.
extern "C" __global__ void __launch_bounds__(THREADS, TEAMS_PER_SM)
reduce(const T* __restrict__ x, const T* __restrict__ y, Index n, Partial* partials, T* result, unsigned teams,
       unsigned section_tiles) {
  if ((ONE_PASS || blockIdx.x < teams) && (WORKERS == THREADS || threadIdx.x < WORKERS)) {
    const bool collects = ONE_TEAM || blockIdx.x == teams - 1;
    State state = thread_share<OP>(x, y, n, teams, section_tiles);
    if (!ONE_TEAM && collects) state = collect(partials, teams - 1, state);
    state = join_team(state);
    if (threadIdx.x == 0) {
      if (collects) *result = Fold::value(state);
      else publish(partials, state);
    }
  }
  if (OP == KERNEL_PART) {
    float unrelated = threadIdx.x;
#pragma unroll
    for (int step = 0; step < 100; ++step) unrelated = 0.9f * unrelated + step;
    if (unrelated == -float(teams)) *result = 0;  // never true, but the compiler cannot know
  }
}
