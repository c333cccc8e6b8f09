"""Measure how earlier work changes later timings, and the memory `trace` leaks. Needs PyTorch and CUPTI."""

import subprocess
import sys
import time
from collections.abc import Callable

import cupy
import numpy as np

import sweep
from harness import Harness, stop_rule
from sweep.device import driver
from targets import Targets

LIMIT_S = 0.05
READ = """
extern "C" __global__ void read(const float4* x, float* out, int n) {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::" POLICY ".b64 %0, 1.0;" : "=l"(policy));
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
    float4 v;
    asm volatile("ld.global.L2::cache_hint.v4.f32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(x + i), "l"(policy));
    if (v.x + v.y + v.z + v.w < 0) *out = 1;
  }
}"""


def back_to_back(run: Callable[[], object], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the end times and durations, in ms, of `count` runs, without resetting the GPU's state."""
    start, *ends = events = [cupy.cuda.Event() for _ in range(count + 1)]
    for event in events:
        run()
        event.record()
    ends[-1].synchronize()
    ended = np.array([cupy.cuda.get_elapsed_time(start, end) for end in ends])
    return ended, np.diff(ended, prepend=0)


def after_a_free(gpu: Harness, targets: Targets) -> None:
    """Measure how long copies stay slow after a large block of GPU memory is freed."""
    x, y = cupy.ones((2, 2**27), np.float32)
    for share in (0.1, 0.5):
        size = int(share * gpu.device.properties.memory_bytes)
        memory = cupy.cuda.Memory(size)
        time.sleep(1)
        del memory
        _, durations = back_to_back(lambda: y.data.copy_from_device_async(x.data, x.nbytes), 2000)
        slowdown = durations / np.median(durations[-500:])
        is_slow = slowdown > 1.06
        note = f"copies take {np.median(slowdown[is_slow]):.2f} times as long"
        per_gib = durations[is_slow].sum() / (size / 2**30)
        targets.show(f"slow spell after a free of {size >> 30} GiB, ms a GiB", per_gib, note=note)


def after_an_idle_graph(gpu: Harness, targets: Targets) -> None:
    """Measure the launch delay that an uploaded but unused graph adds, before and after the reset."""
    spin, event_timer, launches = gpu.spin_kernel(0), gpu.backend.event_timer, 200
    assert event_timer
    spin()
    chain = event_timer.capture(spin, launches, event_timer.graph_memory())

    def launch_us() -> float:
        return min(event_timer.time_queued(chain.replay, LIMIT_S) for _ in range(20)) / launches * 1e6

    # Running another process on the GPU resets the GPU's scheduler.
    subprocess.run([sys.executable, "-c", "import cupy; cupy.cuda.Memory(1)"], check=True)
    before = launch_us()
    event_timer.capture(spin, launches, event_timer.graph_memory()).upload()
    targets.show("added to a launch by a graph that never ran, us", launch_us() - before)
    gpu.backend.reset_gpu_state()
    targets.show("the same once the harness has undone it, us", launch_us() - before, at_most=0.08)


def evict_last(gpu: Harness, targets: Targets) -> None:
    """Compare the cold times of loads with the evict-last and the normal L2 policy."""
    out, cuda = cupy.zeros(1, np.float32), driver.bindings()
    limit = cuda.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
    largest = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE

    def cold_s(x: cupy.ndarray, policy: str) -> float:
        kernel = gpu.device.kernel(READ, "read", defines={"POLICY": f'"{policy}"'})
        case = sweep.Case(lambda: kernel((1056,), (256,), (x, out, np.int32(x.size // 4))))
        return float(np.median([gpu.measure(case, "cold")["median_s"] for _ in range(3)]))

    usual = driver.call("cuCtxGetLimit", limit)
    for set_aside in (usual, driver.call("cuDeviceGetAttribute", largest, 0)):
        driver.call("cuCtxSetLimit", limit, set_aside)
        for mib in (4, 8, 16, 24):
            x = cupy.ones(mib << 18, np.float32)
            ratio = cold_s(x, "evict_last") / cold_s(x, "evict_normal")
            targets.show(f"cold evict-last time, {mib} MiB, {set_aside >> 20} MiB set aside", ratio)
    driver.call("cuCtxSetLimit", limit, usual)


def power_limit(gpu: Harness, targets: Targets) -> None:
    """Measure how much, and how soon, the power limit slows a sustained matmul."""
    import torch

    a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.half)
    gpu.measure(sweep.Case(lambda: a @ b), rule=stop_rule("count", samples=3))
    for _ in range(3):
        time.sleep(2)
        ended, durations = back_to_back(lambda: a @ b, 1500)
        slowdown = durations / np.median(durations[:10])
        note = f"from {ended[np.argmax(slowdown > 1.03)]:.0f} ms on"
        targets.show("a matmul's sustained time over its first", slowdown[-750:].mean(), note=note)


def trace_memory_leak(gpu: Harness, targets: Targets) -> None:
    """Measure the GPU memory that each point timed with `trace` leaves allocated."""
    case, held = sweep.Case(gpu.spin_kernel(0)), []
    for _ in range(41):
        gpu.measure(case, "trace", stop_rule("count", samples=3))
        gpu.backend.release_memory()
        held.append(gpu.backend.untracked_bytes())
    targets.show("GPU memory left by a traced point, MiB", (held[-1] - held[0]) / 40 / 2**20, at_most=1)


def main() -> int:
    gpu, targets = Harness(), Targets()
    for section in (after_a_free, after_an_idle_graph, power_limit, evict_last, trace_memory_leak):
        section(gpu, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
