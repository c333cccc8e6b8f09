"""Measure how long `sweep.bench` takes, beside Triton's `do_bench`. Needs PyTorch and Triton."""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from triton.testing import do_bench

import sweep
from targets import Targets

REPEATS = 3


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the median seconds that a call takes, and its last result."""
    seconds = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def main() -> int:
    targets = Targets()
    small, large = (torch.ones(count, device="cuda") for count in (2**10, 2**28))
    matrix = torch.randn(1024, 1024, device="cuda", dtype=torch.bfloat16)
    functions: dict[str, Any] = {
        "4 KiB": lambda: small * 2,
        "a matmul of 1024": lambda: matrix @ matrix,
        "1 GiB": lambda: large * 2,
        "1 GiB, checked": sweep.Case(lambda: large * 2, expected=2.0, inputs=large),
    }
    print(torch.cuda.get_device_name())
    began = time.perf_counter()
    sweep.bench(functions["4 KiB"])
    targets.show("the first call, s", time.perf_counter() - began)
    for name, function in functions.items():
        peer_s, peer_ms = timed(partial(do_bench, getattr(function, "run", function)))
        targets.show(f"{name}: do_bench, s", peer_s, note=f"{peer_ms * 1e3:.2f} us")
        seconds, result = timed(partial(sweep.bench, function))
        targets.show(f"{name}: sweep.bench, s", seconds, at_most=0.11, note=str(result))
        targets.show(f"{name}: sweep.bench over do_bench", seconds / peer_s, at_most=1)
        seconds, result = timed(partial(sweep.bench, function, baseline=function))
        targets.show(f"{name}: a pair, s", seconds, at_most=0.5, note=str(result))
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
