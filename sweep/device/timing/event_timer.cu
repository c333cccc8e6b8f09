// `signals` is mapped host memory.
enum Signal { UNBLOCKED, TIMED_OUT, CYCLES, NANOSECONDS };

__device__ long long nanoseconds() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Blocks the stream until the host writes `sequence` to signals[UNBLOCKED]. The limit ends the wait if the host is
// itself waiting for the stream. Only block 0 polls the host; the other blocks poll `device_flag`.
extern "C" __global__ void block_stream(volatile long long* signals, volatile long long* device_flag,
                                        long long sequence, long long limit_ns) {
  if (threadIdx.x == 0 && blockIdx.x == 0) {
    const long long start = nanoseconds();
    while (signals[UNBLOCKED] < sequence) {
      if (nanoseconds() - start > limit_ns) {
        signals[TIMED_OUT] = sequence;
        break;
      }
    }
    *device_flag = sequence;
  } else if (threadIdx.x == 0) {
    while (*device_flag < sequence) {
    }
  }
  __syncthreads();  // keeps every warp resident, so that a grid of these leaves no room on the GPU
}

// Counts cycles from one tick of the global timer to a later one, so a coarse timer costs no accuracy.
extern "C" __global__ void read_clock(volatile long long* signals, long long span_ns) {
  const long long entered = nanoseconds();
  long long start, now;
  while ((start = nanoseconds()) == entered) {
  }
  const long long first_cycle = clock64();
  while ((now = nanoseconds()) - start < span_ns) {
  }
  signals[CYCLES] = clock64() - first_cycle;
  signals[NANOSECONDS] = now - start;
}

extern "C" __global__ void empty() {}

// Only lines with an evict-last policy can evict others that have it. Each thread writes 16 bytes at a time.
extern "C" __global__ void pin_lines(uint4* data, long long count) {
#if __CUDA_ARCH__ >= 800
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %1, %1, %1}, %2;" ::"l"(data + i), "r"(0), "l"(policy));
#endif
}

// Gives the lines that pin_lines wrote the normal eviction priority again.
extern "C" __global__ void unpin_lines(uint4* data, long long count) {
#if __CUDA_ARCH__ >= 800
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    if (i % 8 == 0) asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(data + i));
#endif
}

// Reads zeros, 16 bytes at a time.
extern "C" __global__ void read_lines(uint4* data, long long count) {
  unsigned bits = 0;
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const uint4 value = data[i];
    bits |= value.x | value.y | value.z | value.w;
  }
  if (bits) data->x = 0;  // keeps the loads from being optimised away
}

extern "C" __global__ void write_time(long long* at) { *at = nanoseconds(); }
