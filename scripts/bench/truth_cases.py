"""Cases whose true time is known from a slower method, for truth.py and the GPU tests."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

import sweep
from sweep.device import driver

COLUMNS = 4096
MATVEC = """
// Each block multiplies ROWS rows of the weights by the vector. A thread reads four values at a time.
extern "C" __global__ void matvec(const float4* weights, const float4* x, float* y) {
  __shared__ float partial[ROWS][THREADS / 32];
  float sums[ROWS] = {};
  #pragma unroll
  for (int step = 0; step < COLUMNS / 4 / THREADS; ++step) {
    const int column = step * THREADS + threadIdx.x;
    const float4 v = x[column];
    #pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const float4 w = weights[(blockIdx.x * ROWS + row) * (COLUMNS / 4) + column];
      sums[row] += w.x * v.x + w.y * v.y + w.z * v.z + w.w * v.w;
    }
  }
  #pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    for (int lanes = 16; lanes; lanes /= 2) sums[row] += __shfl_down_sync(~0u, sums[row], lanes);
    if (threadIdx.x % 32 == 0) partial[row][threadIdx.x / 32] = sums[row];
  }
  __syncthreads();
  if (threadIdx.x < ROWS) {
    float sum = 0;
    for (int warp = 0; warp < THREADS / 32; ++warp) sum += partial[threadIdx.x][warp];
    y[blockIdx.x * ROWS + threadIdx.x] = sum;
  }
}
"""
EARLY_START = """
// Lets the next kernel start at once, then spins, and only then waits for the kernel before it.
extern "C" __global__ void early_start(long long ns) {
  asm volatile("griddepcontrol.launch_dependents;");
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  for (now = start; now - start < ns;) asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  asm volatile("griddepcontrol.wait;" ::: "memory");
}
"""


class Layers:
    """The weights of a model's layers, each of about `megabytes`, and matrix-vector products with them."""

    def __init__(self, device: sweep.Device, megabytes: float, count: int) -> None:
        self._device, xp = device, device.xp
        rows = round(megabytes * 1e6 / (4 * COLUMNS * 16)) * 16
        random = xp.random.default_rng(device.seed)
        self.weights = [random.random((rows, COLUMNS), np.float32) for _ in range(count)]
        self.x, self.y = random.random(COLUMNS, np.float32), xp.empty(rows, np.float32)

    def launcher(self, tiling: tuple[int, int]) -> Callable[[Any], None]:
        """Return a function that multiplies by the given weights, with that many rows and threads in a block."""
        rows, threads = tiling
        defines = {"ROWS": rows, "THREADS": threads, "COLUMNS": COLUMNS}
        kernel = self._device.kernel(MATVEC, "matvec", defines=defines)
        return lambda weights: kernel((len(weights) // rows,), (threads,), (weights, self.x, self.y))

    def first_layer(self, tiling: tuple[int, int]) -> sweep.Case:
        launch, weights = self.launcher(tiling), self.weights[0]
        expected = (weights * self.x).sum(axis=1)
        return sweep.Case(lambda: launch(weights), output=self.y, expected=expected, rtol=1e-4)


def early_start(device: sweep.Device, seconds: float) -> Callable[[], None]:
    """Return a function that launches a kernel of known duration with programmatic dependent launch."""
    cuda, function = driver.bindings(), device.xp.RawKernel(EARLY_START, "early_start").kernel
    allow, config = cuda.CUlaunchAttribute(), cuda.CUlaunchConfig()
    allow.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    allow.value.programmaticStreamSerializationAllowed = 1
    config.gridDimX = config.gridDimY = config.gridDimZ = 1
    config.blockDimX = config.blockDimY = config.blockDimZ = 1
    config.attrs, config.numAttrs = [allow], 1

    def launch() -> None:
        config.hStream = device.xp.cuda.get_current_stream().ptr
        driver.call("cuLaunchKernelEx", config, function.ptr, ((round(seconds * 1e9),), (ctypes.c_int64,)), 0)

    return launch
