// Kernels that check large arrays. The element types are arguments, so that this file compiles only once.
using Word = unsigned long long;

// `letter` is NumPy's type code, or 0 for a type of one or two bytes, whose values are in `table`.
struct Operand { const void* data; const double* table; int letter, size; long long step; };

// Loads element i. y is the imaginary part, or the low bits of a 64-bit integer so that integers compare exactly.
__device__ double2 load(const Operand& from, long long i) {
  const char* at = static_cast<const char*>(from.data) + i * from.step;
  switch (from.letter) {
    case 0: return {from.table[from.size == 1 ? *(const unsigned char*)at : *(const unsigned short*)at], 0};
    case 'i': return {double(*(const int*)at), 0};
    case 'I': return {double(*(const unsigned*)at), 0};
    case 'f': return {*(const float*)at, 0};
    case 'd': return {*(const double*)at, 0};
    case 'F': return {((const float*)at)[0], ((const float*)at)[1]};
    case 'D': return {((const double*)at)[0], ((const double*)at)[1]};
    case 'l': {
      const long long value = *(const long long*)at;
      const double high = __ll2double_rz(value);
      return {high, double(value - (long long)high)};
    }
    default: {
      const double high = __ull2double_rz(*(const Word*)at);
      return {high, double(*(const Word*)at - Word(high))};
    }
  }
}

__device__ bool is_nan(double2 v) { return v.x != v.x || v.y != v.y; }
__device__ bool is_finite(double2 v) { return isfinite(v.x) && isfinite(v.y); }
__device__ double magnitude(double2 v) { return v.y == 0 ? fabs(v.x) : hypot(v.x, v.y); }

// Returns the absolute error, or -1 if it is outside the tolerance.
__device__ double error(double2 got, double2 expected, double rtol, double atol) {
  if ((got.x == expected.x && got.y == expected.y) || (is_nan(got) && is_nan(expected))) return 0;
  const double distance = magnitude({got.x - expected.x, got.y - expected.y});
  return is_finite(got) && is_finite(expected) && distance <= atol + rtol * magnitude(expected) ? distance : -1;
}

#define EACH(i, count) \
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)

// `report` starts as zeros, and receives: the number of mismatches, `count` minus the index of the first, and
// the bits of the largest error.
extern "C" __global__ void compare(Operand output, Operand reference, long long count, double rtol, double atol,
                                   Word* report) {
  Word wrong = 0, from_first = 0;
  double worst = 0;
  EACH(i, count) {
    const double distance = error(load(output, i), load(reference, i), rtol, atol);
    if (distance < 0 && !wrong++) from_first = count - i;
    worst = fmax(worst, distance);
  }
  if (wrong) atomicAdd(report, wrong), atomicMax(report + 1, from_first);
  if (Word(__double_as_longlong(worst)) > __ldcg(report + 2)) atomicMax(report + 2, __double_as_longlong(worst));
}

// `report` has five numbers for each block, which are the fields of `Summary` in comparison.py for its elements.
extern "C" __global__ void summarize(Operand reference, long long count, double rtol, double atol, double* report) {
  __shared__ double parts[5][256];
  double finite = 0, nonzero = 0, significant = 0, low = 1.7e308, high = -low;
  EACH(i, count) {
    const double2 expected = load(reference, i);
    if (!is_finite(expected)) continue;
    const double size = magnitude(expected);
    finite += 1, nonzero += size > 0, significant += size > atol + rtol * size;
    low = fmin(low, expected.x), high = fmax(high, expected.x);
  }
  const int thread = threadIdx.x;
  parts[0][thread] = finite, parts[1][thread] = nonzero, parts[2][thread] = significant;
  parts[3][thread] = low, parts[4][thread] = high;
  __syncthreads();
  if (thread >= 5) return;
  double all = parts[thread][0];
  for (int other = 1; other < 256; ++other) {
    const double part = parts[thread][other];
    all = thread < 3 ? all + part : thread == 3 ? fmin(all, part) : fmax(all, part);
  }
  report[5 * blockIdx.x + thread] = all;
}

// The caller has set every bit of the output. This zeroes the elements for which that is the expected value.
extern "C" __global__ void finish_poisoning(Operand output, Operand reference, long long count, double rtol,
                                           double atol) {
  EACH(i, count) {
    if (error(load(output, i), load(reference, i), rtol, atol) >= 0)
      for (int byte = 0; byte < output.size; ++byte) ((char*)output.data)[i * output.size + byte] = 0;
  }
}

__device__ Word mix(Word value, Word index) {
  value = (value + index * 0x9e3779b97f4a7c15ull) * 0xd6e8feb86659fd93ull;
  return (value ^ value >> 32) * 0xd6e8feb86659fd93ull;
}

// `sums` starts as zeros, and has a word for each thread of a block.
extern "C" __global__ void fingerprint(const unsigned char* bytes, long long count, Word* sums) {
  const long long head = min(count, (long long)(-Word(bytes) % 8)), words = (count - head) / 8;
  const Word* aligned = reinterpret_cast<const Word*>(bytes + head);
  Word sum = 0;
#pragma unroll 4
  EACH(i, words) sum += mix(aligned[i], i);
  EACH(i, count - 8 * words) sum += mix(bytes[i < head ? i : i + 8 * words], ~i);
  atomicAdd(sums + threadIdx.x, sum);
}
