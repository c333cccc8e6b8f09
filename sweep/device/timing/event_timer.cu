// `signals` is mapped host memory.
enum Signal { OPENED, EXPIRED, CYCLES, NANOSECONDS };

__device__ long long nanoseconds() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Holds the stream until the host opens `ticket`. The limit ends the wait when the host is itself waiting
// for the stream. Only block 0 polls the host; it passes the news on through `relay`, in device memory.
extern "C" __global__ void gate(volatile long long* signals, volatile long long* relay, long long ticket,
                                long long limit_ns) {
  if (threadIdx.x == 0 && blockIdx.x == 0) {
    const long long start = nanoseconds();
    while (signals[OPENED] < ticket) {
      if (nanoseconds() - start > limit_ns) {
        signals[EXPIRED] = ticket;
        break;
      }
    }
    *relay = ticket;
  } else if (threadIdx.x == 0) {
    while (*relay < ticket) {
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

// Only lines with an evict-last policy can push out others that have it. Each thread takes 16 bytes.
extern "C" __global__ void pin_lines(uint4* data, long long count) {
#if __CUDA_ARCH__ >= 800
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %1, %1, %1}, %2;" ::"l"(data + i), "r"(0), "l"(policy));
#endif
}

extern "C" __global__ void unpin_lines(uint4* data, long long count) {
#if __CUDA_ARCH__ >= 800
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    if (i % 8 == 0) asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(data + i));
#endif
}
