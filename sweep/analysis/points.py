"""Pools the rows of repeats into points. Rows of different GPU models, timers or task sources are never pooled."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sweep.analysis import noise
from sweep.analysis.gpu_speeds import NO_OFFSETS, GpuOffsets
from sweep.analysis.rows import BASELINE, CPU, SPEEDUP, UNKNOWN_GPU, Rows
from sweep.model.identity import CONDITION_COLUMNS, ORIGIN_COLUMNS
from sweep.model.status import FAILED_STATUSES, Status
from sweep.results.tuned_problems import TunedProblem, is_play_off, is_retimed

# The columns that say how a measurement was requested, besides its task and axes.
REQUEST_COLUMNS = (*CONDITION_COLUMNS, BASELINE)
WORK_COLUMNS = ("bytes_processed", "items_processed", "sweep.flops")

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(slots=True, eq=False)
class PooledPoint:
    """One point on one GPU model, with its repeats pooled. It is `ok`, and has a time, only if no repeat failed."""

    task: str
    labels: dict[str, Any]  # the task, axes, conditions and origins that are not null
    status: str
    rows: Rows = field(repr=False)
    indices: list[int]  # of the rows that have this status
    ok: bool = field(init=False)
    failed: bool = field(init=False)
    time_s: float | None = field(init=False)

    def __post_init__(self) -> None:
        self.ok = self.status == Status.OK
        self.failed = self.status in FAILED_STATUSES
        self.time_s = self.pooled("median_s") if self.ok else None

    @property
    def work(self) -> tuple[int | None, ...]:
        """Return the bytes, items and flops that the task states for this point."""
        return tuple([self.rows[column][self.indices[0]] for column in WORK_COLUMNS])

    @property
    def gpu(self) -> str:
        return str(self.labels["device"])

    @property
    def gpu_uuids(self) -> list[str]:
        """Return the UUID of the GPU of each repeat."""
        return self.values("gpu_uuid")

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(code for codes in self.values("warnings") for code in codes))

    @property
    def verified(self) -> bool:
        return all(self.values("verified") or [False])

    @property
    def is_finalist(self) -> bool:
        """Return whether this point was timed in a search's play-off."""
        return is_play_off(self.labels.get("settings_variant"))

    @property
    def is_retimed(self) -> bool:
        """Return whether a search timed this setting a second time, in a play-off or against a baseline."""
        return is_retimed(self.labels.get("settings_variant"))

    @property
    def problems(self) -> list[TunedProblem]:
        """Return the tuned problems whose searches include this point."""
        return self.rows.problem_index.problems_of(self.indices[0])

    @property
    def is_searched(self) -> bool:
        return bool(self.problems)

    @property
    def is_failed_setting(self) -> bool:
        """Return whether the point failed only in a search, where failures are expected, and not in a grid."""
        index = self.rows.problem_index
        return self.failed and all(
            index.problems_of(i) and not index.is_grid_failure(i) for i in self.indices
        )

    @property
    def started_us(self) -> int:
        """Return when the point's last row started, in microseconds since 1970."""
        return max(self.values("started_at"), default=0)

    @property
    def is_own_baseline(self) -> bool:
        """Return whether this point is itself the baseline of the other points' speed-ups."""
        return (
            self.pooled(SPEEDUP) == 1
            and not self.values("sweep.speedup_low")
            and "unpaired" not in self.warnings
        )

    def key(self, names: Iterable[str]) -> tuple[Any, ...]:
        """Return the values of the named labels, with None for a missing one."""
        return tuple(map(self.labels.get, names))

    def first(self, column: str) -> Any:
        """Return a column's value in the point's first row."""
        return self.rows[column][self.indices[0]]

    def values(self, column: str) -> list[Any]:
        """Return a column's non-null values in the point's rows."""
        values = self.rows[column]
        return [values[index] for index in self.indices if values[index] is not None]

    def pooled(self, column: str) -> Any:
        """Return a column's value pooled over the repeats, or None if any repeat lacks it."""
        if len(self.indices) == 1:
            return self.rows[column][self.indices[0]]
        values = self.values(column)
        return pool_values(column, values) if len(values) == len(self.indices) else None

    def interval(self) -> tuple[float, float] | tuple[None, None]:
        """Return the range that covers the confidence intervals of all repeats. A single sample has none."""
        lows, highs = self.values("ci_low_s"), self.values("ci_high_s")
        if not self.ok or not lows or sum(self.rows.sample_counts[index] for index in self.indices) < 2:
            return None, None
        return min(lows), max(highs)

    def uncertainty(self, offsets: GpuOffsets | None = None) -> noise.Uncertainty | None:
        """Return the run-to-run variance of the point's time, or None if a time is zero and has no ratio.

        With `offsets`, the differences between the repeats' GPUs do not count as noise.
        """
        medians = self.values("median_s")
        if not self.time_s or min(medians) <= 0:
            return None
        rows = self.rows
        if offsets:
            medians = [rows["median_s"][i] / offsets.slowdown(rows["gpu_uuid"][i]) for i in self.indices]
        errors = [
            noise.sampling_error(
                rows["median_s"][i], rows["ci_low_s"][i], rows["ci_high_s"][i], rows.sample_counts[i]
            )
            for i in self.indices
        ]
        is_limited = "power_limited" in self.warnings
        floor = noise.noise_floor(self.time_s, self.labels.get("timer"), self.gpu == CPU, is_limited)
        return noise.uncertainty(medians, errors, floor)

    def speedup_uncertainty(self) -> noise.Uncertainty | None:
        """Return the variance of the point's speed-up, or None unless every repeat has an interval."""
        lows, highs = self.values("sweep.speedup_low"), self.values("sweep.speedup_high")
        if not (self.ok and self.pooled(SPEEDUP) and len(lows) == len(highs) == len(self.indices)):
            return None
        if min(lows) <= 0 or max(highs) == math.inf:
            return None
        return noise.uncertainty(self.values(SPEEDUP), list(map(noise.interval_error, lows, highs)), floor=0)

    def speedup_interval(self) -> tuple[float, float] | None:
        """Return the 95% interval of the speed-up: a single row's own, or that of the repeats' mean."""
        if (uncertainty := self.speedup_uncertainty()) is None:
            return None
        if len(self.indices) == 1:
            return self.first("sweep.speedup_low"), self.first("sweep.speedup_high")
        return noise.ratio_interval(self.pooled(SPEEDUP), [uncertainty], 1)


def pool_values(column: str, values: Sequence[Any]) -> Any:
    """Reduce a column's values over the repeats to one value. Text or booleans that differ give "varies".

    A column of minima or maxima keeps its extreme. Otherwise positive numbers get the geometric mean, which
    keeps rate x time equal to the work, and other numbers the arithmetic mean.
    """
    if len(set(values)) == 1:
        return values[0]
    if any(isinstance(value, str | bool) for value in values):
        return "varies"
    if column.endswith(("_min", "_max", ".max_error")):  # a metric such as cycles_min stays an extreme
        return min(values) if column.endswith("_min") else max(values)
    if not all(value > 0 for value in values):
        return sum(values) / len(values)
    return math.exp(sum(map(math.log, values)) / len(values))


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def split(points: Iterable[PooledPoint], names: Sequence[str]) -> list[list[PooledPoint]]:
    """Split points into groups that have the same values for the named labels."""
    return list(group_by(points, lambda point: point.key(names)).values())


def by_task(points: Iterable[PooledPoint]) -> dict[str, list[PooledPoint]]:
    return group_by(points, lambda point: point.task)


def distinct(points: Iterable[PooledPoint], name: str) -> list[Any]:
    """Return the distinct values of one label, in order of first appearance."""
    return list(dict.fromkeys([point.labels.get(name) for point in points]))


def varies(points: Sequence[PooledPoint], name: str) -> bool:
    """Return whether a label has more than one value among the points."""
    first = points[0].labels.get(name)
    return any(point.labels.get(name) != first for point in points)


def gpu_offsets(points: Sequence[PooledPoint]) -> GpuOffsets:
    """Return the offsets by which to correct the times of one task's points before comparing them."""
    gpus = {gpu for point in points for gpu in point.gpu_uuids}
    return points[0].rows.gpu_speeds.offsets(points[0].task, gpus) if len(gpus) > 1 else NO_OFFSETS


def fastest(points: Sequence[PooledPoint]) -> PooledPoint:
    """Return the point with the lowest time, after the correction for its GPUs."""
    offsets = gpu_offsets(points)
    return min(points, key=lambda point: (point.time_s or 0) / offsets.mean_slowdown(point.gpu_uuids))


def count_combinations(points: Iterable[PooledPoint], names: Sequence[str]) -> int:
    """Return how many distinct combinations of the named labels the points have."""
    return len({point.key(names) for point in points})


def dimensions(points: Sequence[PooledPoint]) -> list[str]:
    """Return the labels that vary among these points and are enough to distinguish them."""
    names = [name for name in ("task", *points[0].rows.axes, *REQUEST_COLUMNS) if varies(points, name)]
    origins = [name for name in ORIGIN_COLUMNS if varies(points, name)]
    distinguished = count_combinations(points, names) if origins else 0
    for name in origins:
        if (
            distinguished < len(points)
            and (more := count_combinations(points, [*names, name])) > distinguished
        ):
            names.append(name)
            distinguished = more
    return names


def fixed_labels(points: Sequence[PooledPoint]) -> list[str]:
    """Return the axes and conditions, other than the GPU, that have one value on all these points."""
    names = (name for name in (*points[0].rows.axes, *CONDITION_COLUMNS) if name != "device")
    return [name for name in names if name in points[0].labels and not varies(points, name)]


def pool(rows: Rows, *, across_runs: bool = False) -> list[PooledPoint]:
    """Pool a table's rows into points, in table order. With `across_runs`, rows of several runs count as repeats."""
    names = ["task", *rows.axes, *REQUEST_COLUMNS, *([] if across_runs else ["run"])]
    repeats: dict[tuple[Any, ...], list[int]] = {}
    for index, identity in enumerate(zip(*(rows[name] for name in names), strict=True)):
        if identity in repeats:
            repeats[identity].append(index)
        else:
            repeats[identity] = [index]
    names += ["device", "source_hash", "timer"]  # a point's `device` is its GPU's name
    points = []
    for identity, indices in repeats.items():
        for origin, alike in _split_repeats(rows, indices).items():
            pairs = zip(names, identity + origin, strict=True)
            points.append(
                _pool_repeats(rows, {name: value for name, value in pairs if value is not None}, alike)
            )
    return points


def _split_repeats(rows: Rows, indices: list[int]) -> dict[tuple[Any, ...], list[int]]:
    """Group rows by GPU, task source and timer. A row without a time joins every group that it may belong to."""
    gpus, status, sources, timers = rows.gpus, rows["status"], rows["source_hash"], rows["timer"]
    if len(indices) == 1 and status[only := indices[0]] == Status.OK:  # by far the commonest case
        return {(gpus[only], sources[only], timers[only]): indices}
    timed = (index for index in indices if status[index] == Status.OK)
    groups: dict[tuple[Any, ...], list[int]] = group_by(timed, lambda i: (gpus[i], sources[i], timers[i]))
    for index in (index for index in indices if status[index] != Status.OK):
        gpu, source = gpus[index], sources[index]
        candidates = [key for key in groups if gpu in (key[0], UNKNOWN_GPU) and source in (key[1], None)]
        for key in candidates or [(gpu, source, None)]:
            groups.setdefault(key, []).append(index)
    return groups


def _pool_repeats(rows: Rows, labels: dict[str, Any], indices: list[int]) -> PooledPoint:
    """Build a point from its repeats. A failure outranks ok, and only the rows with the chosen status are kept."""
    statuses = rows["status"]
    status = statuses[indices[0]]
    if len(indices) > 1:
        seen = {statuses[index] for index in indices}
        status = next((word for word in (*FAILED_STATUSES, Status.OK) if word in seen), status)
        indices = [index for index in indices if statuses[index] == status]
    return PooledPoint(labels["task"], labels, status, rows, indices)
