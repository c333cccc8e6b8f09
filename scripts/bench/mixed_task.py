"""Define the task that order.py, pairs.py and observers.py measure."""

from typing import Literal

import numpy as np

import sweep

SOURCE = """
extern "C" __global__ void copy(const float4* x, float4* y, long long n) {
  const long long i = blockIdx.x * 256ll + threadIdx.x;
  if (i < n) y[i] = x[i];
}
extern "C" __global__ void chain(float* y, int steps) {
  float value = threadIdx.x;
  for (int step = 0; step < steps; ++step) value = value * 0.5f + 1;
  y[0] = value;
}"""


@sweep.task
def mixed(
    device: sweep.Device,
    kind: Literal["small", "memory", "tensor"] = "memory",
    n: int = 2**25,
    spare_gib: int = 0,
    freed_by: Literal["cupy", "torch", "set-up"] = "cupy",
    more: float = 0.0,
    copy: int = 0,
) -> sweep.Case:
    """Run a small, memory-bound or tensor kernel. `copy` has no effect; `more` adds that fraction of work."""
    xp = device.xp
    spare = None
    if freed_by == "torch":
        import torch

        spare = torch.empty(spare_gib << 30, dtype=torch.uint8, device="cuda")
    elif freed_by == "cupy":
        spare = xp.empty(spare_gib << 30, np.uint8)
    else:
        xp.cuda.Memory(spare_gib << 30)
    count = round(n * (1 + more))
    if kind == "tensor":
        import torch

        torch.manual_seed(device.seed)
        a, b = torch.randn(2, n, n, device="cuda", dtype=torch.half)
        return sweep.Case(lambda: a @ b, flops=2 * n**3)
    if kind == "small":
        chain, value = device.kernel(SOURCE, "chain"), xp.zeros(1, np.float32)
        steps = (value, np.int32(count))
        return sweep.Case(lambda: chain((1,), (1,), steps), output=value, expected=2.0)
    kernel = device.kernel(SOURCE, "copy")
    x, y = xp.full(4 * count, 1.5, np.float32), xp.empty(4 * count, np.float32)
    grid, arguments = (-(-count // 256),), (x, y, np.int64(count))
    return sweep.Case(lambda: (kernel(grid, (256,), arguments), spare)[0], bytes_processed=2 * x.nbytes)
