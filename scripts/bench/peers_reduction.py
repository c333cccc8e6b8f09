"""Compare the reduction kernels with CuPy's CUB reductions, PyTorch, cuBLAS and an empty launch.

peers.py runs the sections. Run alone, this file does `any_teams`, or with --quick a part of it.
"""

import argparse
import dataclasses
import itertools
import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, get_args

import numpy as np
import yaml

from harness import ROOT, Harness, stop_rule  # first, as it puts the rest on the path

# isort: split
import reduction
import sweep
from reduction_shape import choose_shape
from sweep.api import dtypes
from targets import Targets

N = 177_777_777
DTYPES = {name: dtypes.DTYPES[name] for name in ("double", "uint", "ulong")}
THREADS = 512
TEAMS = (132, 208, 300, 400, 1000, 3000, 5000, 10_400, 30_000, 100_000)
FILLING_TEAMS_PER_SM = 1.5  # with fewer the GPU is not full, and the time is shown but has no target
LAUNCHES = """
extern "C" __global__ void empty(float* out, float never) {}
extern "C" __global__ void arithmetic(float* out, float never) {
  float x = threadIdx.x;
#pragma unroll
  for (int step = 0; step < 100; ++step) x = 0.9f * x + step;
  if (x == never) *out = 0;
}
"""

Problem = tuple[str, str, int]  # op, dtype and n


def suite_sizes() -> list[int]:
    """Return the array sizes of the `xteam_full` experiment."""
    return list(yaml.safe_load((ROOT / "conf/experiment/xteam_full.yaml").read_text())["grids"][0]["n"])


def peers(gpu: Harness, op: str, dtype: np.dtype[Any], n: int) -> dict[str, sweep.Case]:
    """Return cases that compute the same reduction with CuPy, and with PyTorch or cuBLAS."""
    import torch

    xp = gpu.device.xp
    torch.cuda.set_stream(torch.cuda.ExternalStream(xp.cuda.get_current_stream().ptr))
    library = reduction.reduction(gpu.device, op=op, dtype=dtype, n=n, impl="cupy")
    # PyTorch reduces only signed integers. The bits of a sum are the same, and the data stays below the sign.
    signed = np.dtype(dtype.str.replace("u", "i"))
    x, y = (torch.from_dlpack(array.view(signed)) for array in reduction.inputs(gpu.device, op, dtype, n))
    calls = {"sum": lambda: x.sum(dtype=x.dtype), "max": x.amax, "dot": lambda: (x * y).sum(dtype=x.dtype)}
    in_torch = dataclasses.replace(library, run=calls[op], expected=library.expected.view(signed))
    if op == "dot" and dtype.kind == "f":
        return {"cupy": library, "cublas": dataclasses.replace(in_torch, run=lambda: torch.dot(x, y))}
    return {"cupy": library, "torch": in_torch}


def against_peers(
    gpu: Harness, op: str, dtype: np.dtype[Any], n: int, *teams: int
) -> tuple[list[float], str, float]:
    """Return our time for each count of teams, the name of the fastest library, and its time."""
    theirs = peers(gpu, op, dtype, n)
    ours = {
        str(count): reduction.reduction(gpu.device, op=op, dtype=dtype, n=n, teams=count) for count in teams
    }
    seconds = gpu.interleaved(ours | theirs, rounds=3 if n == N else 2)
    best = min(theirs, key=lambda name: seconds[name])
    return [seconds[name] for name in ours], best, seconds[best]


def large(gpu: Harness, targets: Targets) -> None:
    """Compare sum, max and dot on the largest array with the fastest library and with peak bandwidth."""
    peak = gpu.device.properties.peak_bytes_per_second
    for name, dtype in DTYPES.items():
        for op in ("sum", "max", "dot"):
            (fixed, chosen), peer, theirs = against_peers(gpu, op, dtype, N, 208, 0)
            size = N * dtype.itemsize * (2 if op == "dot" else 1)
            note = f"{size / fixed / 1e9:.0f} GB/s, {peer} {size / theirs / 1e9:.0f}"
            targets.show(f"{op} {name}, 208 teams, over the peer", theirs / fixed, at_least=0.98, note=note)
            targets.show(
                f"{op} {name}, teams=0, over the peer",
                theirs / chosen,
                at_least=1.02,
                note=f"{size / chosen / 1e9:.0f} GB/s",
            )
            targets.show(f"{op} {name}, teams=0, % of peak", 100 * size / chosen / peak, at_least=92)


def other_ops(gpu: Harness, targets: Targets) -> None:
    """Compare the time of the other ops with that of a plain sum."""
    for name, dtype in DTYPES.items():
        for teams in (208, 0):
            seconds: dict[str, float] = {}
            for ops in (("sum", "indirect", "kernel_part", "mult"), ("combined", "combined_separate")):
                cases = {op: reduction.reduction(gpu.device, op=op, dtype=dtype, teams=teams) for op in ops}
                seconds |= gpu.interleaved(cases, rounds=2)
            ratios = {
                op: seconds[op] / seconds["sum"] for op in ("combined", "indirect", "mult", "kernel_part")
            }
            slowest = max(ratios, key=lambda op: ratios[op])
            targets.show(
                f"{name}, teams={teams}: slowest op's time over sum's",
                ratios[slowest],
                at_most=1.03,
                note=slowest,
            )
            least = 1.8 if teams else 1.0  # a small team's second read comes from the cache
            separate = seconds["combined_separate"] / seconds["sum"]
            targets.show(f"{name}, teams={teams}: combined_separate's over sum's", separate, at_least=least)


def sizes(gpu: Harness, targets: Targets) -> None:
    """Compare a sum with the fastest library at every size of the suite."""
    for name, dtype in DTYPES.items():
        for n in suite_sizes():
            (ours,), peer, theirs = against_peers(gpu, "sum", dtype, n, 0)
            note = f"{ours * 1e6:.2f} us, {peer} {theirs * 1e6:.2f}"
            targets.show(
                f"sum of {n} {name}, over the peer",
                theirs / ours,
                at_least=1.3 if n <= 10**6 else 1,
                note=note,
            )


def any_teams(gpu: Harness, targets: Targets, quick: bool = False) -> None:
    """Check that any count of teams takes about the time of `teams=0` plus an empty launch of its grid."""
    problems = team_problems(quick)
    precompile(gpu, problems)
    rule = stop_rule("count", samples=3, warmups=1, batch=10)

    def microseconds(case: sweep.Case) -> float:
        row = gpu.measure(case, "hot", rule)
        if row["timer"] != "hot" or (case.expected is not None and not row["verified"]):
            raise RuntimeError(f"a case was not verified under hot: {row['message']}")
        return float(row["median_s"] * 1e6)

    print(f"{'us with teams =':<36}", *(f"{teams:>7}" for teams in (0, *TEAMS)))
    bare = {}
    for name in ("empty", "arithmetic"):
        bare[name] = np.array([microseconds(bare_launch(gpu, name, teams)) for teams in TEAMS])
        print(f"{name + ' launch':<44}", *(f"{time:7.2f}" for time in bare[name]))
    fills = np.array(TEAMS) >= FILLING_TEAMS_PER_SM * gpu.device.properties.sm_count
    ratios: dict[str, dict[str, float]] = {}
    for op, dtype, n in problems:
        chosen, *given = (
            microseconds(reduction.reduction(gpu.device, op, dtypes.DTYPES[dtype], n, teams, THREADS))
            for teams in (0, *TEAMS)
        )
        over = given / (bare["arithmetic" if op == "kernel_part" else "empty"] + chosen)
        ratios.setdefault(op, {}).update(
            {f"{dtype} n={n} teams={TEAMS[index]}": over[index] for index in np.flatnonzero(fills)}
        )
        times = (f"{time:7.2f}" for time in (chosen, *given))
        print(f"{f'{op} {dtype} {n}':<36}", *times, f" worst {over[fills].max():.2f}", flush=True)
    for op, by_point in ratios.items():
        worst = max(by_point, key=by_point.__getitem__)
        note = f"{worst}; {sum(ratio > 1.1 for ratio in by_point.values())} of {len(by_point)} above"
        targets.show(f"{op}: worst over a bare launch plus teams=0", by_point[worst], at_most=1.1, note=note)


def team_problems(quick: bool) -> list[Problem]:
    """Return the problems for `any_teams`, ordered so that neighbours share their cached inputs."""
    ops = [op for op in get_args(reduction.Op) if op != "pi"]
    names, sizes = list(DTYPES), suite_sizes()
    if quick:
        ops, names = ["sum", "dot", "combined", "kernel_part"], ["double", "uint"]
        sizes = [100, 10_000, 1_000_000, 4_194_304, 23_445_657, N]
    arrays = [(op, name, n) for name, n, op in itertools.product(names, sizes, ops)]
    return [*arrays, ("pi", "double", N if quick else 5_000_000_000)]


def bare_launch(gpu: Harness, name: str, teams: int) -> sweep.Case:
    """Return a case that launches `teams` blocks of a kernel that reads no memory."""
    kernel = gpu.device.kernel(LAUNCHES, name)
    arguments = (gpu.device.xp.empty(1, np.float32), np.float32(-1))
    return sweep.Case(lambda: kernel((teams,), (THREADS,), arguments))


def precompile(gpu: Harness, problems: Sequence[Problem]) -> None:
    """Fill CuPy's disk cache from several processes, which have ended before anything is timed."""
    kernels = {}
    for (op, name, n), teams in itertools.product(problems, (0, TEAMS[0])):
        dtype, arrays = dtypes.DTYPES[name], reduction.array_count(op)
        shape = choose_shape(gpu.device.properties, n, dtype.itemsize, arrays, teams, THREADS)
        defines = reduction.kernel_defines(op, "tuned", dtype, shape)
        kernels[str(defines)] = defines
    count = min(len(os.sched_getaffinity(0)), 14)
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_compile, [list(kernels.values())[first::count] for first in range(count)]))


def _compile(kernels: Sequence[dict[str, object]]) -> None:
    device = Harness().device
    for defines in kernels:
        device.kernel(reduction.SOURCE, "reduce", defines=defines, options=reduction.OPTIONS)


def main() -> int:
    parser = argparse.ArgumentParser(description=any_teams.__doc__)
    parser.add_argument("--quick", action="store_true", help="four ops, two types and six sizes")
    quick, gpu, targets = parser.parse_args().quick, Harness(), Targets()
    print(gpu.backend.identity())
    any_teams(gpu, targets, quick)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
