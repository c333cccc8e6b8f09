"""Measure how often grids, searches and comparisons are right on four GPUs that are spread over 3%.

The GPUs are those of the tests' fake cluster, so this needs no GPU, and wall times are simulated.
"""

import argparse
import contextlib
import io
import logging
import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import pyarrow as pa  # noqa: E402

import sweep  # noqa: E402
from cluster.fake.cluster import FakeCluster  # type: ignore[import-not-found]  # noqa: E402
from cluster.fake.hardware import FakeGpu  # type: ignore[import-not-found]  # noqa: E402
from sweep.analysis import noise  # noqa: E402
from sweep.analysis.best import find_best  # noqa: E402
from sweep.analysis.compare import compare  # noqa: E402
from targets import Targets  # noqa: E402

SLOWDOWNS = (1.0, 1.01, 1.02, 1.03)
SAMPLE_NOISE = 0.001
# In each task, one setting leads by 1%. `drift` is the noise between measurements, which samples do not show.
TASK = """
import random
import sweep

def case(device, steps):
    return device.fake.case(1e-3 * (1 + 0.01 * steps) * {work} * random.gauss(1, {drift}))

@sweep.task(tune=dict(tile=range(40)))
def slope(device, n: int = 1, tile: int = 20):
    return case(device, tile)

@sweep.task(tune=dict(tile=range(40)))
def plateau(device, n: int = 1, tile: int = 20):
    return case(device, tile != 0)

@sweep.task
def undeclared(device, n: int = 1, tile: int = 20):
    return case(device, tile != 0)

@sweep.task(tune=dict(tile=range(-3, 7), unroll=range(-6, 4), stages=range(-2, 8)))
def bowl(device, tile: int = 5, unroll: int = -5, stages: int = 5):
    return case(device, abs(tile) + abs(unroll) + abs(stages))
"""
GRIDS = {
    "30 groups of 4": ("slope", "n=range(1,31)", "tile=range(4)"),
    "30 groups of 4, no tuning axes": ("undeclared", "n=range(1,31)", "tile=range(4)"),
    "one group of 40": ("slope", "tile=range(40)"),
    "one group of 40, 39 equal": ("plateau", "tile=range(40)"),
}
SEARCHES = {
    "40 settings": ("slope",),
    "40 settings, 39 equal": ("plateau",),
    "100 of 1,000 settings": ("bowl",),
}


def run(
    task: str,
    *overrides: str,
    seed: int,
    command: Callable[..., pa.Table] = sweep.run,
    slowdowns: tuple[float, ...] = SLOWDOWNS,
    node: str = "a",
    work: float = 1,
    drift: float = 0.001,
) -> tuple[pa.Table, float]:
    """Run a sweep on a new fake cluster, and return its results and its simulated wall time."""
    cluster = FakeCluster(seed)
    gpus = [
        FakeGpu(slowdown=one, noise=SAMPLE_NOISE, uuid=f"GPU-{node}{i}") for i, one in enumerate(slowdowns)
    ]
    cluster.add_node(*random.Random(seed).sample(gpus, len(gpus)))
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        mock.patch("sweep.engine.run.write_page"),
    ):
        Path(folder, "tiles.py").write_text(TASK.format(work=work, drift=drift))
        settings = (f"task={folder}/tiles.py:{task}", "stop=count", f"seed={seed}", f"out={folder}/run")
        cluster.run(*settings, *overrides, command=command)
        return sweep.load(f"{folder}/run"), cluster.clock.seconds


def gpus_taken_as_equal() -> contextlib.AbstractContextManager[Any]:
    """Turn calibration off."""
    return mock.patch("sweep.engine.run.CalibratingSource", lambda source, *_, **__: source)


def show_winners(
    targets: Targets, name: str, arguments: tuple[str, ...], runs: int, at_least: float, **options: Any
) -> None:
    """Show the share of right winners and the added wall time, against runs that take the GPUs as equal."""

    def measure(count: int) -> tuple[list[bool], float]:
        results = [run(*arguments, seed=seed, **options) for seed in range(count)]
        rankings = [ranking for table, _ in results for ranking in find_best(table, over)]
        right = [not any(ranking.ranked[0].key(ranking.over)) for ranking in rankings]
        return right, statistics.fmean(wall_s for _, wall_s in results)

    over = ["tile"] if arguments[0] == "undeclared" else []
    right, wall_s = measure(runs)
    with gpus_taken_as_equal():
        before, before_s = measure(max(runs // 4, 1))
    note = f"of {len(right)}; {statistics.fmean(before):.0%} with the GPUs taken as equal"
    targets.show(f"{name}: right, %", 100 * statistics.fmean(right), at_least=at_least, note=note)
    targets.show("  more wall time, %", 100 * (wall_s / before_s - 1), at_most=10)


def show_grids(targets: Targets, runs: int) -> None:
    for name, grid in GRIDS.items():
        show_winners(targets, f"grid, {name}", grid, runs // 5 if "groups" in name else runs, 99)
    grid = GRIDS["one group of 40"]
    _, wall_s = run(*grid, seed=0, slowdowns=(1.0,), drift=0)
    with gpus_taken_as_equal():
        _, before_s = run(*grid, seed=0, slowdowns=(1.0,), drift=0)
    targets.show("grid on one GPU: more wall time, %", 100 * (wall_s / before_s - 1), at_most=0)


def show_searches(targets: Targets, runs: int) -> None:
    for name, search in SEARCHES.items():
        show_winners(targets, f"search, {name}", search, runs // 2, 95, command=sweep.tune)


# The fake's cases time themselves, and the wide noise floor of that timer would hide a false verdict.
@mock.patch.object(noise, "SELF_TIMED_NOISE", noise.DEVICE_NOISE)
def show_comparisons(targets: Targets, runs: int) -> None:
    """Compare runs of unchanged code, and of code that is 5% slower, on the same GPUs and on others."""
    grid, seeds = GRIDS["30 groups of 4"], range(max(runs // 20, 1))
    bases = [run(*grid, seed=seed)[0] for seed in seeds]
    for name, node in (("the same GPUs", "a"), ("other GPUs", "b")):
        for work in (1, 1.05):
            news = [run(*grid, seed=1000 + seed, node=node, work=work)[0] for seed in seeds]
            matches = [one for pair in zip(bases, news, strict=True) for one in compare(*pair).matches]
            slower, note = sum(one.verdict == "slower" for one in matches), f"of {len(matches)}"
            if work == 1:
                beyond = sum((one.new.time_s or 0) > 1.02 * (one.base_s or 0) for one in matches)
                note += f"; {beyond} times are over 2% longer as measured"
                targets.show(f"compare on {name}: false slower", slower, at_most=0, note=note)
            else:
                targets.show("  5% slowdowns found, %", 100 * slower / len(matches), note=note)


def main() -> int:
    parts = {"grids": show_grids, "searches": show_searches, "comparisons": show_comparisons}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="the runs of each grid that has one group")
    parser.add_argument("--only", choices=parts)
    options, targets = parser.parse_args(), Targets()
    logging.disable(logging.WARNING)
    random.seed(0)
    for name in [options.only] if options.only else parts:
        parts[name](targets, options.runs)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
