"""Compare our timers with Triton's and PyTorch's on kernels of known duration, launched in three ways.

Needs PyTorch, Triton, nvcc and the extra `trace`.
"""

import ctypes
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import sweep
from harness import SPIN, Harness
from targets import Targets

SPINS_US = (2, 10, 100, 1000)
KERNEL = SPIN.replace("long long ns", "int ns")  # PyTorch passes a Python int as 32 bits
HOST = """
extern "C" void launch(int ns, cudaStream_t stream) { spin<<<1, 1, 0, stream>>>(ns); }
"""
Run = Callable[[], Any]


def main() -> int:
    gpu, targets = Harness(), Targets()
    import torch
    from torch.utils import benchmark
    from triton.testing import do_bench, do_bench_cudagraph

    def ours(timer: str) -> Callable[[Run], float]:
        def seconds(run: Run) -> float:
            row = gpu.measure(sweep.Case(run), timer)
            gpu.backend.release_memory()
            if row["timer"] != timer:
                sys.exit(row["message"])
            return float(row["median_s"])

        return seconds

    timers: dict[str, Callable[[Run], float]] = {
        **{timer: ours(timer) for timer in ("hot", "cold", "trace")},
        "do_bench": lambda run: do_bench(run, return_mode="median") / 1e3,
        "do_bench_cudagraph": lambda run: do_bench_cudagraph(run, return_mode="median") / 1e3,
        "torch.utils.benchmark": lambda run: (
            benchmark.Timer("run()", globals={"run": run}).blocked_autorange().median
        ),
    }
    in_cupy, in_torch = gpu.device.kernel(KERNEL, "spin"), torch.cuda._compile_kernel(KERNEL, "spin")
    library = gpu.device.library(KERNEL + HOST)

    def launchers(ns: int) -> dict[str, Run]:
        return {
            "CuPy": lambda: in_cupy((1,), (1,), (np.int32(ns),)),
            "PyTorch": lambda: in_torch((1, 1, 1), (1, 1, 1), [ns]),
            "ctypes": lambda: library.launch(ctypes.c_int(ns), gpu.device.stream),
        }

    print(gpu.device.properties.name)
    print(f"{'us over the truth at':<24}" + "".join(f"{us:>8}" for us in SPINS_US) + f"{'s for each':>12}")
    over = {}
    for name, timer in timers.items():
        timer(launchers(0)["PyTorch"])  # its own start-up
        began = time.perf_counter()
        over[name] = [timer(launchers(us * 1000)["PyTorch"]) * 1e6 - us for us in SPINS_US]
        each_s = (time.perf_counter() - began) / len(SPINS_US)
        print(f"{name:<24}" + "".join(f"{us:>8.2f}" for us in over[name]) + f"{each_s:>12.3f}")
    for us, excess in zip(SPINS_US, over["trace"], strict=True):
        targets.show(f"{us} us: trace over the truth, us", abs(excess), at_most=max(1, us / 100))
        for timer_name in ("hot", "cold"):
            read = [timers[timer_name](run) * 1e6 for run in launchers(us * 1000).values()]
            targets.show(
                f"{us} us: {timer_name} from CuPy, PyTorch, ctypes: range, us",
                max(read) - min(read),
                at_most=max(0.2, us / 100),
            )
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
