"""Summarises the speed-ups of points that were timed against a baseline."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from sweep.analysis import noise
from sweep.analysis.best import rank_as_tuned
from sweep.analysis.points import PooledPoint, by_task, split
from sweep.analysis.rows import BASELINE, SPEEDUP

_MAX_ALTERNATIVES = 4


@dataclass(frozen=True)
class MeanSpeedup:
    """The geometric mean speed-up of several points over one baseline."""

    baseline: str
    points: list[PooledPoint]  # those with a speed-up, the lowest first
    without: int  # how many others were paired with this baseline and got none
    mean: float  # geometric
    interval: tuple[float, float] | None  # at 95%; it covers only these points

    def by_alternative(self) -> list["MeanSpeedup"]:
        """Return a mean for each alternative to the baseline, such as each `impl`.

        The list is empty unless there are a few alternatives and some of them have several points.
        """
        groups = split(self.points, self.differing)
        is_informative = 1 < len(groups) <= _MAX_ALTERNATIVES and len(groups) < len(self.points)
        return [_mean_speedup(group) for group in reversed(groups)] if is_informative else []

    @property
    def differing(self) -> list[str]:
        """Return the axes in which the baseline differs from the points."""
        return [word.partition("=")[0] for word in self.baseline.split()]


def paired_points(points: Iterable[PooledPoint]) -> list[PooledPoint]:
    """Return the points that the user asked to time against a baseline, without the baseline's own points.

    A continued search may also hold the pairs of earlier winners, which are left out.
    """
    found = []
    for members in by_task(points).values():
        pairs = [p for p in members if BASELINE in p.labels and not p.is_own_baseline and not p.is_finalist]
        if any(point.is_retimed for point in pairs):
            current = {ranking.winning_pair() for ranking in rank_as_tuned(members)}
            pairs = [point for point in pairs if point in current or not point.is_retimed]
        found += pairs
    return found


def mean_speedups(points: Iterable[PooledPoint]) -> list[MeanSpeedup]:
    """Return the mean speed-up for each baseline and GPU model that has at least one speed-up."""
    measured = (point for point in paired_points(points) if "reused" not in point.warnings)
    groups = split(measured, [BASELINE, "device"])
    return [_mean_speedup(members) for members in groups if any(map(_speedup, members))]


def _speedup(point: PooledPoint) -> float:
    """Return the point's speed-up, or 0 if it has none."""
    return (point.ok and point.pooled(SPEEDUP)) or 0


def _mean_speedup(points: list[PooledPoint]) -> MeanSpeedup:
    timed = sorted(filter(_speedup, points), key=_speedup)
    mean = geometric_mean(map(_speedup, timed))
    return MeanSpeedup(
        timed[0].labels[BASELINE], timed, len(points) - len(timed), mean, _mean_interval(mean, timed)
    )


def _mean_interval(mean: float, points: list[PooledPoint]) -> tuple[float, float] | None:
    """Return the 95% interval of the points' mean speed-up, or None if any point lacks an interval."""
    intervals = [interval for point in points if (interval := point.speedup_interval())]
    if len(intervals) < len(points):
        return None
    return noise.mean_interval(mean, intervals) if len(points) > 1 else intervals[0]
