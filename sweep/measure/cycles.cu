// Appended to a task's source. SWEEP_FUNCTION takes a SWEEP_IN and returns a SWEEP_OUT.
// cycles.py undefines the task's macros at the mark below.
__device__ __forceinline__ SWEEP_OUT sweep_function(SWEEP_IN sweep_input) {
  return static_cast<SWEEP_OUT>(SWEEP_FUNCTION(sweep_input));
}
// UNDEFINE

namespace sweep_cycles {

constexpr int EMPTY_MEASUREMENTS = 10;

template <class T>
__device__ __forceinline__ T depending_on(T value, unsigned zero) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  for (unsigned& word : words) word ^= zero;
  memcpy(&value, words, sizeof(T));
  return value;
}

// The 32-bit clock is sometimes read by a slower instruction, and then the empty measurement does not match.
__device__ __forceinline__ unsigned long long read_clock() {
  unsigned long long cycles;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(cycles)::"memory");
  return cycles;
}

template <int BYTES> struct Bits;
template <> struct Bits<1> { using Type = unsigned char; };
template <> struct Bits<2> { using Type = unsigned short; };
template <> struct Bits<4> { using Type = unsigned; };
template <> struct Bits<8> { using Type = unsigned long long; };

// Volatile alone does not keep arithmetic between the clock reads. The argument is made to depend on the
// first read, through a mask that is zero only at run time, and the second read queues behind a store
// that has to wait for the result.
template <class Function>
__device__ __forceinline__ int cycles_of(Function function, SWEEP_IN input, unsigned zero, void* sink) {
  const unsigned long long start = read_clock();
  const auto result = function(depending_on(input, unsigned(start) & zero));
  typename Bits<sizeof(result)>::Type bits;
  memcpy(&bits, &result, sizeof(result));
  *static_cast<volatile decltype(bits)*>(sink) = bits;
  const unsigned long long cycles = read_clock() - start;
  // Keeping `bits` alive stops the second read from taking its register, and so waiting for the store.
  return min(cycles + (bits & (zero * 0x100000001ull)), 0x7fffffffull);
}

}  // namespace sweep_cycles

// Each thread reports its calls' sum, sum of squares, minimum and maximum cycles.
extern "C" __global__ void sweep_time_function(const SWEEP_IN* inputs, SWEEP_OUT* results, long long* report,
                                               int iterations, unsigned zero) {
  using namespace sweep_cycles;
  __shared__ unsigned long long sinks[1024];
  void* sink = &sinks[threadIdx.x];
  const SWEEP_IN input = inputs[threadIdx.x];
  // Loops that seem to differ between threads keep the clock out of the slower warp-wide registers.
  zero &= threadIdx.x;

  int overhead = 0x7fffffff;
#pragma unroll 1
  for (int i = 0; i < EMPTY_MEASUREMENTS + zero; ++i) {
    __syncthreads();
    overhead = min(overhead, cycles_of([](SWEEP_IN x) { return x; }, input, zero, sink));
  }

  long long sum = 0, squares = 0;
  int least = 0x7fffffff, most = -0x7fffffff;
#pragma unroll 1
  for (int i = -1; i < iterations + int(zero); ++i) {  // call -1 fills the instruction and constant caches
    __syncthreads();
    const int cycles = cycles_of([](SWEEP_IN x) { return sweep_function(x); }, input, zero, sink) - overhead;
    const bool counts = i >= 0;
    sum += counts ? cycles : 0;
    squares += counts ? (long long)cycles * cycles : 0;
    least = counts ? min(least, cycles) : least;
    most = counts ? max(most, cycles) : most;
  }
  memcpy(&results[threadIdx.x], sink, sizeof(SWEEP_OUT));
  long long* mine = report + 4 * threadIdx.x;
  mine[0] = sum, mine[1] = squares, mine[2] = least, mine[3] = most;
}
