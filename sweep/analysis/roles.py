"""Guessing, for the page, what each axis is for and which quantity to draw."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweep.analysis.points import PooledPoint, dimensions, distinct, group_by, split, varies
from sweep.model import units

_SIZE_NAMES = ("n", "total", "chunk", "size", "length")
# These choose the problem, so no value of theirs is better than another.
_PROBLEM_NAMES = ("dtype", "op", "fn", "input", "mode", "program")
# The rate of a few scalars says nothing that their time does not.
_LEAST_WORK_FOR_A_RATE = 1024


@dataclass(frozen=True)
class Measure:
    column: str
    name: str
    units: units.Units
    is_rate: bool = False

    def of(self, point: PooledPoint) -> float:
        return float(point.pooled(self.column))

    def interval(self, point: PooledPoint) -> tuple[float, float]:
        """The time's interval, carried over to this quantity."""
        value, (low_s, high_s) = self.of(point), point.interval()
        if not point.time_s or low_s is None or high_s is None:
            return value, value
        low, high = low_s / point.time_s, high_s / point.time_s
        if not self.is_rate:
            return value * low, value * high
        # A time's interval that reaches zero puts no upper limit on the rate.
        return value / high, value / max(low, 0.1)


BANDWIDTH = Measure("bytes_per_second", "bandwidth", units.BYTE_RATES, is_rate=True)
THROUGHPUT = Measure("items_per_second", "throughput", units.ITEM_RATES, is_rate=True)
LATENCY = Measure("cycles_mean", "latency", units.CYCLES)
TIME = Measure("median_s", "time", units.SECONDS)


@dataclass(frozen=True)
class Roles:
    varying: list[str]
    sizes: list[str]  # the one with the most values first
    tuning: list[str]  # change how the work is done, and not what it is

    def among(self, points: Sequence[PooledPoint]) -> "Roles":
        """Without the labels on which these points agree."""
        lists = (self.varying, self.sizes, self.tuning)
        return Roles(*([name for name in names if varies(points, name)] for names in lists))


def is_numeric(points: Sequence[PooledPoint], name: str) -> bool:
    return all(type(value) in (int, float) and abs(value) < 1e300 for value in distinct(points, name))


def changes_work(points: Sequence[PooledPoint], axis: str, varying: Sequence[str]) -> bool:
    """Whether points that differ only in `axis` process different amounts."""
    neighbours = split(points, [name for name in varying if name != axis])
    return any(len({point.work for point in group}) > 1 for group in neighbours if len(group) > 1)


def roles(points: Sequence[PooledPoint]) -> Roles:
    """For points of one task."""
    varying = dimensions(points)
    timed = [point for point in points if point.ok]
    sizes, tuning = [], []
    for axis in (name for name in points[0].rows.axes if name in varying):
        if axis.casefold() in _PROBLEM_NAMES:
            continue
        if axis.casefold() not in _SIZE_NAMES and not changes_work(timed, axis, varying):
            tuning.append(axis)
        elif is_numeric(points, axis):
            sizes.append(axis)
    return Roles(varying, sorted(sizes, key=lambda axis: -len(distinct(points, axis))), tuning)


def by_measure(points: Sequence[PooledPoint]) -> dict[Measure, list[PooledPoint]]:
    """One task's ok points, by the most telling quantity that each has."""

    def worth_a_rate(work: str) -> bool:
        return any((point.first(work) or 0) >= _LEAST_WORK_FOR_A_RATE for point in points)

    rates = ((BANDWIDTH, "bytes_processed"), (THROUGHPUT, "items_processed"))
    candidates = [measure for measure, work in rates if worth_a_rate(work)]
    has_cycles = bool(points) and LATENCY.column in points[0].rows.metrics

    def choose(point: PooledPoint) -> Measure:
        if (
            has_cycles
            and type(cycles := point.pooled(LATENCY.column)) in (int, float)
            and 0 <= cycles < 1e300
        ):
            return LATENCY
        return next((measure for measure in candidates if point.pooled(measure.column)), TIME)

    return group_by(points, choose)
