// out[i] = in[i] + 5. Macros: T, the element type; ITEMS, the elements that a thread handles.
using Index = long long;

// WIDTH is the widest vector, up to 16 bytes, whose length divides ITEMS.
constexpr int POWER_OF_TWO_FACTOR = ITEMS & -ITEMS;
constexpr int WIDTH = POWER_OF_TWO_FACTOR * sizeof(T) < 16 ? POWER_OF_TWO_FACTOR : 16 / sizeof(T);
constexpr int VECTORS = ITEMS / WIDTH;
struct alignas(WIDTH * sizeof(T)) Vector { T item[WIDTH]; };

__device__ __forceinline__ T transformed(T x) { return x + static_cast<T>(5); }

extern "C" __global__ void __launch_bounds__(1024)
transform(const T* __restrict__ in, T* __restrict__ out, Index n) {
  const Index tile = Index(blockIdx.x) * blockDim.x * ITEMS;
  if (tile + blockDim.x * ITEMS > n) {
    for (Index i = tile + threadIdx.x; i < n; i += blockDim.x) out[i] = transformed(in[i]);
    return;
  }
  const Vector* from = reinterpret_cast<const Vector*>(in + tile) + threadIdx.x;
  Vector* to = reinterpret_cast<Vector*>(out + tile) + threadIdx.x;
  Vector vectors[VECTORS];
#pragma unroll
  for (int k = 0; k < VECTORS; ++k) vectors[k] = from[k * blockDim.x];
#pragma unroll
  for (int k = 0; k < VECTORS; ++k) {
#pragma unroll
    for (T& item : vectors[k].item) item = transformed(item);
    to[k * blockDim.x] = vectors[k];
  }
}
