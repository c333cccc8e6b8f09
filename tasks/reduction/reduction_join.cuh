// Reduces the threads' states to one, in an order that depends only on the launch's shape.
using Word = unsigned long long;

// ---- Within a team, of any size

constexpr int PIECES = sizeof(State) / 4;
constexpr int WARPS = (WORKERS + 31) / 32, LAST_LANES = WORKERS - 32 * (WARPS - 1);
constexpr int GROUP = PIECES > 1 && WARPS % 4 == 0 ? 4 : 1;  // warps that one thread joins, to spare it shuffles

__device__ __forceinline__ State shuffle_down(unsigned mask, State state, int distance) {
  unsigned pieces[PIECES];
  memcpy(pieces, &state, sizeof state);
  for (unsigned& piece : pieces) piece = __shfl_down_sync(mask, piece, distance);
  memcpy(&state, pieces, sizeof state);
  return state;
}

// Lane 0 gets the join of the first COUNT lanes, which are all that call this.
template <int COUNT, class S>
__device__ __forceinline__ S join_lanes(S state) {
  constexpr unsigned MASK = ~0u >> (32 - COUNT);
#if __CUDA_ARCH__ >= 800
  if constexpr (COUNT > 2 && sizeof(S) == 4 && static_cast<T>(0.5) == 0 && OP != MULT) {
    // 32-bit integers have an instruction for it.
    if constexpr (OP == MAX) return __reduce_max_sync(MASK, state);
    else if constexpr (OP == MIN) return __reduce_min_sync(MASK, state);
    else return __reduce_add_sync(MASK, state);
  }
#endif
#pragma unroll
  for (int distance = 16; distance; distance /= 2) {
    if (distance >= COUNT) continue;
    const State other = shuffle_down(MASK, state, distance);
    // With a power of two, no value from an inactive lane reaches lane 0.
    if ((COUNT & (COUNT - 1)) == 0 || threadIdx.x % 32 + distance < COUNT) state = Fold::join(state, other);
  }
  return state;
}

// Thread 0 gets the join of all the workers' states.
__device__ __forceinline__ State join_team(State state) {
  __shared__ alignas(16) State of_warps[WARPS];
  const int warp = threadIdx.x / 32;
  state = WARPS == 1 || (LAST_LANES < 32 && warp == WARPS - 1) ? join_lanes<LAST_LANES>(state) : join_lanes<32>(state);
  if (WARPS == 1) return state;
  if (threadIdx.x % 32 == 0) of_warps[warp] = state;
  if (WORKERS == THREADS) __syncthreads();
  else asm volatile("bar.sync 1, %0;" ::"n"(32 * WARPS) : "memory");
  if (threadIdx.x >= WARPS / GROUP) return state;
  state = of_warps[threadIdx.x * GROUP];
#pragma unroll
  for (int k = 1; k < GROUP; ++k) state = Fold::join(state, of_warps[threadIdx.x * GROUP + k]);
  return join_lanes<WARPS / GROUP>(state);
}

// ---- Across teams
//
// Each team publishes its partial result as 64-bit words that hold 32 bits of it and a flag, so a word is
// valid once its flag is set, and no fence or atomic is needed. The last busy team collects them in a fixed
// order and clears them for the next launch. Only that team waits, so the others always make progress.

constexpr Word READY = Word(1) << 32;
constexpr int POLLS = ONE_PASS ? 1 : PIECES > 2 ? 2 : 4;  // slots that a thread polls at once
constexpr int WORDS_PER_ACCESS = PIECES < 2 ? 1 : 2;

struct alignas(8 * WORDS_PER_ACCESS) Partial { Word word[PIECES]; };

#if __CUDA_ARCH__ >= 700
#define DEVICE_SCOPE "relaxed.gpu"
#else
#define DEVICE_SCOPE "volatile"
#endif

__device__ __forceinline__ void store_partial(Partial* slot, const Partial& partial) {
#pragma unroll
  for (int p = 0; p < PIECES; p += WORDS_PER_ACCESS) {
    const Word* word = partial.word + p;
    if (WORDS_PER_ACCESS == 1)
      asm volatile("st." DEVICE_SCOPE ".global.u64 [%0], %1;" ::"l"(slot), "l"(word[0]));
    else
      asm volatile("st." DEVICE_SCOPE ".global.v2.u64 [%0], {%1, %2};"
                   ::"l"(slot->word + p), "l"(word[0]), "l"(word[WORDS_PER_ACCESS - 1]));
  }
}

__device__ __forceinline__ Partial load_partial(const Partial* slot) {
  Partial partial;
#pragma unroll
  for (int p = 0; p < PIECES; p += WORDS_PER_ACCESS) {
    Word* word = partial.word + p;
    if (WORDS_PER_ACCESS == 1)
      asm volatile("ld." DEVICE_SCOPE ".global.u64 %0, [%1];" : "=l"(word[0]) : "l"(slot));
    else
      asm volatile("ld." DEVICE_SCOPE ".global.v2.u64 {%0, %1}, [%2];"
                   : "=l"(word[0]), "=l"(word[WORDS_PER_ACCESS - 1]) : "l"(slot->word + p));
  }
  return partial;
}

__device__ __forceinline__ void publish(Partial* partials, State state) {
  unsigned pieces[PIECES];
  memcpy(pieces, &state, sizeof state);
  Partial partial;
  for (int p = 0; p < PIECES; ++p) partial.word[p] = READY | pieces[p];
  store_partial(partials + blockIdx.x, partial);
}

__device__ __forceinline__ bool is_ready(const Partial& partial) {
  Word flags = READY;
  for (Word word : partial.word) flags &= word;
  return flags;
}

__device__ __forceinline__ State collect(Partial* partials, unsigned others, State state) {
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < others; first += POLLS * WORKERS) {
    Partial polled[POLLS];
#pragma unroll
    for (int k = 0; k < POLLS; ++k)
      if (first + k * WORKERS < others) polled[k] = load_partial(partials + first + k * WORKERS);
#pragma unroll
    for (int k = 0; k < POLLS; ++k) {
      const unsigned team = first + k * WORKERS;
      if (team >= others) break;
      while (!is_ready(polled[k])) polled[k] = load_partial(partials + team);
      unsigned pieces[PIECES];
      for (int p = 0; p < PIECES; ++p) pieces[p] = polled[k].word[p];
      State other;
      memcpy(&other, pieces, sizeof other);
      state = Fold::join(state, other);
      store_partial(partials + team, Partial{});
    }
  }
  // Waiting makes a warp diverge, and its shuffles would then take a path that costs most of a microsecond.
  __syncwarp(threadIdx.x / 32 == WARPS - 1 ? ~0u >> (32 - LAST_LANES) : ~0u);
  return state;
}
