// c = a b, row-major, through tiles in shared memory and without tensor cores.
// Macros: T, the element type; SUM, the accumulator type; TILE, the side of the square of c that a block
// computes; PATCH, the side of the part that one thread computes.
using Index = long long;

constexpr int STEP = 16;  // elements of the k dimension in one shared-memory tile
constexpr int SIDE = TILE / PATCH, THREADS = SIDE * SIDE;

extern "C" __global__ void __launch_bounds__(THREADS)
matmul(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ c, Index m, Index n, Index k) {
  __shared__ SUM a_tile[STEP][TILE + 1], b_tile[STEP][TILE];  // the padding avoids bank conflicts in a's stores
  const Index tiles_across = (n + TILE - 1) / TILE;
  const Index top = blockIdx.x / tiles_across * TILE, left = blockIdx.x % tiles_across * TILE;
  SUM sums[PATCH][PATCH] = {};
  for (Index start = 0; start < k; start += STEP) {
    for (int i = threadIdx.y * SIDE + threadIdx.x; i < STEP * TILE; i += THREADS) {
      const Index row = top + i / STEP, a_step = start + i % STEP;
      const Index column = left + i % TILE, b_step = start + i / TILE;
      a_tile[i % STEP][i / STEP] = row < m && a_step < k ? SUM(a[row * k + a_step]) : 0;
      b_tile[i / TILE][i % TILE] = column < n && b_step < k ? SUM(b[b_step * n + column]) : 0;
    }
    __syncthreads();
    // A thread's rows and columns lie SIDE apart, so that neighbouring threads touch neighbouring words.
#pragma unroll
    for (int step = 0; step < STEP; ++step)
#pragma unroll
      for (int i = 0; i < PATCH; ++i)
#pragma unroll
        for (int j = 0; j < PATCH; ++j)
          sums[i][j] += a_tile[step][i * SIDE + threadIdx.y] * b_tile[step][j * SIDE + threadIdx.x];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < PATCH; ++i)
#pragma unroll
    for (int j = 0; j < PATCH; ++j) {
      const Index row = top + i * SIDE + threadIdx.y, column = left + j * SIDE + threadIdx.x;
      if (row < m && column < n) c[row * n + column] = T(sums[i][j]);
    }
}
