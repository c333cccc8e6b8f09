"""Launches each CUDA kernel of the suites once or twice, at awkward sizes, for a checker to watch:

    compute-sanitizer --report-api-errors no --error-exitcode 1 python scripts/bench/launch_every_kernel.py

Without the first flag it counts cuda-bindings' look-ups of newer driver functions as errors.
"""

from typing import Any, get_args

from harness import Harness, stop_rule  # first, as it puts the rest on the path

# isort: split
import reduction
from latency import latency
from matmul import matmul
from roundtrip import roundtrip
from sweep.api.task import Task
from transform import transform


def main() -> None:
    gpu = Harness()
    gpu.device.xp.cuda.set_allocator(None)  # the pool's padding would hide an overrun
    once = stop_rule("count", samples=1, warmups=0, batch=1)

    def launch(task: Task, **axes: Any) -> None:
        gpu.measure(task(gpu.device, **axes), "wall", once)

    for op in get_args(reduction.Op):
        for dtype in ("float64",) if op == "pi" else ("float64", "uint32"):
            launch(reduction.reduction, op=op, dtype=dtype, n=20_003, teams=5, threads=100)
            launch(reduction.reduction, op=op, dtype=dtype, n=1001, teams=0)
        launch(reduction.reduction, op=op, n=1001, teams=3, threads=64, impl="plain")
    for n in (1, 101, 100_003, 1_000_003):
        launch(reduction.reduction, n=n, teams=0)
        launch(reduction.reduction, n=n, teams=1000)  # most of them idle
    launch(matmul, shape=(130, 67, 35), dtype="float32", impl="cuda")
    for dtype in ("int8", "float16", "float64"):
        for items in (0, 3):
            launch(transform, dtype=dtype, n=20_003, items_per_thread=items)
    for fn in ("isalnum", "isalpha", "sin", "exp", "sqrt"):
        launch(latency, fn=fn, threads=45)  # also the blocking and clock kernels
    for program in ("add_two", "add_many"):
        for impl in ("separate", "tuned"):
            launch(roundtrip, program=program, impl=impl)
    print("every kernel gave the right answer")


if __name__ == "__main__":
    main()
