"""Compare our timers with nvbench, Triton's do_bench and cupyx.profiler.benchmark on one GPU.

Needs cuda-bench, PyTorch and Triton besides CuPy.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sweep
from harness import Harness, stop_rule
from targets import Targets

SPINS_US = (0, 2, 10, 100)
SUMS = (1024, 10**6, 23_445_657, 177_777_777)
Runs = dict[str, Callable[[], Any]]


def benchmark_runs(gpu: Harness) -> Runs:
    """Return four spin kernels and four sums by name, each already run once."""
    runs = {f"spin {us} us": gpu.spin_kernel(us * 1e-6) for us in SPINS_US}
    runs |= {f"sum of {n}": gpu.device.xp.random.random(n).sum for n in SUMS}
    for run in runs.values():
        run()
    gpu.backend.synchronize()
    return runs


def run_nvbench_process(results: str) -> None:
    """Time the runs with nvbench and write its JSON to `results`. nvbench needs a process of its own."""
    import cuda.bench as bench

    gpu = Harness()
    runs, stream = benchmark_runs(gpu), gpu.device.xp.cuda.get_current_stream()

    def case(state: Any) -> None:
        run = runs[state.get_string("case")]
        state.set_stream(stream)
        state.exec(lambda launch: run(), batched=True)

    bench.register(case).add_string_axis("case", list(runs))
    began = time.perf_counter()
    bench.run_all_benchmarks(["nvbench", "--json", results])
    Path(f"{results}.seconds").write_text(str(time.perf_counter() - began))


def nvbench() -> tuple[dict[str, dict[str, float]], float]:
    """Return nvbench's cold and batch times for each case, and its total wall time."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "nvbench.json")
        subprocess.run(
            [sys.executable, __file__, "--as-nvbench", results], check=True, stdout=subprocess.DEVNULL
        )
        times = {}
        for state in json.loads(results.read_text())["benchmarks"][0]["states"]:
            values = {summary["tag"]: summary["data"][0]["value"] for summary in state["summaries"]}
            times[state["axis_values"][0]["value"]] = {
                kind: float(values[f"nv/{kind}/time/gpu/mean"]) for kind in ("cold", "batch")
            }
        return times, float(Path(f"{results}.seconds").read_text())


def accuracy_and_speed(
    gpu: Harness, runs: Runs, theirs: tuple[dict[str, dict[str, float]], float], targets: Targets
) -> None:
    """Print every tool's times, and check our timers' error and our wall time against nvbench's."""
    import torch
    from cupyx.profiler import benchmark
    from triton.testing import do_bench

    nv, nv_seconds = theirs
    assert gpu.backend.event_timer  # compiled now, as start-up is left out on both sides
    began = time.perf_counter()
    ours = {
        (name, timer): gpu.measure(sweep.Case(run), timer)
        for name, run in runs.items()
        for timer in ("hot", "cold")
    }
    our_seconds = time.perf_counter() - began
    torch.cuda.set_stream(torch.cuda.ExternalStream(gpu.device.xp.cuda.get_current_stream().ptr))
    print(
        f"{'us':<18}"
        + "".join(f"{title:>11}" for title in ("hot", "cold", "nv cold", "nv batch", "do_bench", "cupyx"))
    )
    for name, run in runs.items():
        seconds = [
            ours[name, "hot"]["median_s"],
            ours[name, "cold"]["median_s"],
            nv[name]["cold"],
            nv[name]["batch"],
        ]
        seconds += [
            do_bench(run, return_mode="median") / 1e3,
            statistics.median(benchmark(run, n_repeat=200).gpu_times[0]),
        ]
        print(f"{name:<18}" + "".join(f"{value * 1e6:>11.2f}" for value in seconds))
    for us in SPINS_US[1:]:
        name = f"spin {us} us"
        targets.show(f"{name}: hot over the truth, us", ours[name, "hot"]["median_s"] * 1e6 - us, 0, 1)
        allowed = max(0.5, 0.01 * nv[name]["cold"] * 1e6)
        difference = (ours[name, "cold"]["median_s"] - nv[name]["cold"]) * 1e6
        targets.show(f"{name}: cold less nvbench's cold, us", difference, -allowed, allowed)
    note = f"{nv_seconds:.1f} s against {our_seconds:.2f} s"
    targets.show("nvbench's wall time over ours", nv_seconds / our_seconds, at_least=20, note=note)


def repeatability(gpu: Harness, runs: Runs, targets: Targets) -> None:
    """Check how far twelve default measurements lie from one that lasts two seconds."""
    for name in ("spin 100 us", *(f"sum of {n}" for n in SUMS)):
        case = sweep.Case(runs[name])
        long = gpu.measure(case, rule=stop_rule("time", min_time=2.0))["median_s"]
        worst = max(abs(gpu.measure(case)["median_s"] / long - 1) for _ in range(12))
        limit = 1.0 if long >= 40e-6 else float("inf")
        targets.show(
            f"{name}: worst of twelve from a 2 s one, %",
            worst * 100,
            at_most=limit,
            note=f"{long * 1e6:.1f} us",
        )


def run_load_process() -> None:
    """Keep the GPU busy until this process is killed."""
    gpu = Harness()
    spin = gpu.spin_kernel(1e-3)
    print("loading", flush=True)
    while True:
        spin()
        gpu.backend.synchronize()


def sharing(gpu: Harness, runs: Runs, targets: Targets) -> None:
    """Check that points get the `shared_gpu` warning only while another process uses the GPU."""

    def flagged() -> int:
        rule = stop_rule(max_time=0.3)
        return sum(
            "shared_gpu" in gpu.measure(sweep.Case(run), rule=rule)["warnings"] for run in runs.values()
        )

    targets.show("points flagged on an idle GPU", flagged(), at_most=0)
    with subprocess.Popen([sys.executable, __file__, "--as-load"], stdout=subprocess.PIPE) as load:
        try:
            assert load.stdout
            load.stdout.readline()
            targets.show("points flagged beside another process", flagged(), at_least=len(runs))
        finally:
            load.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--as-nvbench", help=argparse.SUPPRESS)
    parser.add_argument("--as-load", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.as_nvbench or flags.as_load:
        run_nvbench_process(flags.as_nvbench) if flags.as_nvbench else run_load_process()
        return 0
    theirs = nvbench()  # first, while the GPU has no other process
    gpu, targets = Harness(), Targets()
    print(gpu.backend.identity())
    runs = benchmark_runs(gpu)
    accuracy_and_speed(gpu, runs, theirs, targets)
    repeatability(gpu, runs, targets)
    sharing(gpu, runs, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
