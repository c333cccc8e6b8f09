"""Set each timer and Triton's `do_bench` beside the time that a program would see.

Needs PyTorch and Triton. Arguments choose sections, as in `truth.py weights overlap`.
"""

import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import sweep
from harness import Harness, stop_rule
from sweep.measure.benchmark import Benchmark
from sweep.measure.side import Side
from targets import Targets
from truth_cases import Layers, early_start

MEGABYTES = (2, 8, 17, 33)
TILINGS = ((1, 1024), (1, 256), (1, 64), (2, 512), (2, 128), (4, 256), (8, 256), (16, 128))
TIMERS = ("rotate", "hot", "cold", "trace", "do_bench")
BRIEF = stop_rule("count", samples=5)  # enough for the timers that have no target here


def read(gpu: Harness, case: sweep.Case, timer: str) -> float:
    """Return the microseconds that one of our timers, or `do_bench`, gives for the case."""
    if timer == "do_bench":
        from triton.testing import do_bench

        return float(do_bench(case.run, warmup=2, rep=10, return_mode="median")) * 1e3
    if timer == "trace" and not gpu.backend.tracer:
        return math.nan
    row = gpu.measure(case, timer, None if timer == "rotate" else BRIEF)
    if gpu.backend.tracer:
        gpu.backend.tracer.detach()
    if row["timer"] != timer:
        sys.exit(row["message"])
    return float(row["median_s"]) * 1e6


def walk(gpu: Harness, launch: Callable[[Any], object], layers: Sequence[Any]) -> float:
    """Return the microseconds for one layer, in a graph that walks through all layers. It uses none of our timers."""
    cuda, stream, laps = gpu.device.xp.cuda, gpu.device.stream, math.ceil(256 / len(layers))
    launch(layers[0])
    gpu.backend.reset_gpu_state()
    stream.begin_capture()
    for weights in [*layers] * laps:
        launch(weights)
    graph, events = stream.end_capture(), []
    for _ in range(9):
        graph.launch(stream)
        events.append(stream.record(cuda.Event()))
    stream.synchronize()
    times_ms = map(cuda.get_elapsed_time, events[1:-1], events[2:])
    return float(statistics.median(times_ms)) * 1e3 / (laps * len(layers))


def weights(gpu: Harness, targets: Targets) -> None:
    """Matrix-vector products whose weights fit the L2 cache, against a walk through many layers."""
    point_s = []
    for megabytes in MEGABYTES:
        count = max(32, math.ceil(5 * gpu.device.properties.l2_bytes / (megabytes * 1e6)))
        layers = Layers(gpu.device, megabytes, count)
        print(
            f"\n{f'{megabytes} MB, {count} layers, us':<26}" + "".join(f"{t:>10}" for t in ("truth", *TIMERS))
        )
        truth, times = [], {timer: list[float]() for timer in TIMERS}
        for tiling in TILINGS:
            truth.append(walk(gpu, layers.launcher(tiling), layers.weights))
            case = layers.first_layer(tiling)
            for timer in TIMERS:
                began = time.perf_counter()
                times[timer].append(read(gpu, case, timer))
                point_s += [time.perf_counter() - began] * (timer == "rotate")
            print(f"{tiling!s:<26}" + "".join(f"{us[-1]:>10.2f}" for us in (truth, *times.values())))
        loss = {timer: 100 * (truth[us.index(min(us))] / min(truth) - 1) for timer, us in times.items()}
        print(f"{'winner slower than best, %':<36}" + "".join(f"{share:>10.1f}" for share in loss.values()))
        errors = (
            abs(us - true) / max(0.05 * true, 0.3) for us, true in zip(times["rotate"], truth, strict=True)
        )
        targets.show(f"{megabytes} MB: rotate's error over 5% or 0.3 us", max(errors), at_most=1)
        targets.show(f"{megabytes} MB: rotate's winner slower than best, %", loss["rotate"], at_most=1)
    targets.show("a point under rotate, median (s)", statistics.median(point_s), at_most=0.3)
    targets.show("a point under rotate, longest after the first (s)", max(point_s[1:]), at_most=0.3)


def overlap(gpu: Harness, targets: Targets) -> None:
    """A kernel of 50 us that lets the next one start early, alone and twice in a run."""
    if gpu.device.properties.compute_capability < (9, 0):
        return
    launch = early_start(gpu.device, 50e-6)
    print(f"\n{'dependent launch, us':<26}" + "".join(f"{title:>10}" for title in ("truth", *TIMERS[1:])))
    for title, run in {"one kernel": launch, "two that overlap": lambda: (launch(), launch())}.items():
        times = {timer: read(gpu, sweep.Case(run), timer) for timer in TIMERS[1:]}
        print(f"{title:<26}" + "".join(f"{us:>10.2f}" for us in (50, *times.values())))
        targets.show(f"{title}: hot over the truth", times["hot"] / 50, at_least=1, at_most=1.1)


def rates(gpu: Harness, targets: Targets) -> None:
    """A sum of large arrays that states its work truly, and that overstates it."""
    x = gpu.device.xp.ones(2**27, "float32")
    run = partial(gpu.device.xp.add, x, x, out=x.copy())
    claims: dict[str, dict[str, Any]] = {
        "true bytes": {"bytes_processed": 2 * x.nbytes},
        "too many bytes": {"bytes_processed": 8 * x.nbytes},
        "too many flops": {"flops": 100_000 * x.size},
    }
    print()
    for title, claim in claims.items():
        warnings, wanted = (
            gpu.measure(sweep.Case(run, **claim), rule=BRIEF)["warnings"],
            title != "true bytes",
        )
        targets.show(f"{title}: impossible_rate", "impossible_rate" in warnings, wanted, wanted)


def run_alone(gpu: Harness, run: Callable[[], object]) -> float:
    """Return the microseconds for one run of about 1 ms, over 3 s without a pause. It uses none of our timers."""
    cuda, stream = gpu.device.xp.cuda, gpu.device.stream
    events, began = [stream.record(cuda.Event())], time.perf_counter()
    while time.perf_counter() - began < 3.2:
        for _ in range(20):
            run()
        events.append(stream.record(cuda.Event()))
        events[-2].synchronize()
    stream.synchronize()
    settled = events[len(events) // 16 :]
    return float(cuda.get_elapsed_time(settled[0], settled[-1])) * 1e3 / (20 * (len(settled) - 1))


def power(gpu: Harness, targets: Targets) -> None:
    """A matmul of ones, which draws less power than one of noise, alone and as a pair."""
    import torch

    print(f"\n{'matmul of 8192, us':<26}" + "".join(f"{title:>10}" for title in ("truth", "hot", "do_bench")))
    cases, truth = [], []
    for fill in (torch.ones, torch.randn):
        a, b = fill(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)
        cases.append(case := sweep.Case(partial(torch.matmul, a, b, out=torch.empty_like(a))))
        row, burst_us = gpu.measure(case), read(gpu, case, "do_bench")
        truth.append(run_alone(gpu, case.run))
        print(f"{fill.__name__:<26}{truth[-1]:>10.1f}{row['median_s'] * 1e6:>10.1f}{burst_us:>10.1f}")
        low, high = row["ci_low_s"] * 1e6, row["ci_high_s"] * 1e6
        targets.show(f"{fill.__name__}: the truth is in the interval, us", truth[-1], low, high)
    sides, began = [Side(case, gpu.backend, stop_rule()) for case in cases], time.perf_counter()
    speedup, ratio = Benchmark(sides, baseline=sides[1]).run()[0]["speedup"], truth[1] / truth[0]
    targets.show("a pair at the power limit takes, s", time.perf_counter() - began, at_most=5)
    note = f"{speedup:.3f} against {ratio:.3f}"
    targets.show("its speed-up's error, %", 100 * abs(speedup / ratio - 1), at_most=1.5, note=note)


SECTIONS = {section.__name__: section for section in (weights, overlap, rates, power)}


def main() -> int:
    gpu, targets = Harness(), Targets()
    import torch  # noqa: F401  # do_bench needs it, and it must launch on the timed stream

    print(gpu.device.properties.name)
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name](gpu, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
