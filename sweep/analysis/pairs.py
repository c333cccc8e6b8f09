"""Points that were timed against a baseline, summed up."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from sweep.analysis import noise
from sweep.analysis.best import rank_as_tuned
from sweep.analysis.points import PooledPoint, by_task, split
from sweep.analysis.rows import BASELINE, SPEEDUP

_MAX_RIVALS = 4


@dataclass(frozen=True)
class MeanSpeedup:
    baseline: str
    points: list[PooledPoint]  # those with a speed-up, the lowest first
    without: int  # how many others were paired with this baseline and got none
    mean: float  # geometric
    interval: tuple[float, float] | None  # at 95%, for these very points

    def by_alternative(self) -> list["MeanSpeedup"]:
        """The mean for each value of `differing`, where a few rivals each met the baseline several times."""
        groups = split(self.points, self.differing)
        is_telling = 1 < len(groups) <= _MAX_RIVALS and len(groups) < len(self.points)
        return [_mean(group) for group in reversed(groups)] if is_telling else []

    @property
    def differing(self) -> list[str]:
        """The axes by which the baseline differs."""
        return [word.partition("=")[0] for word in self.baseline.split()]


def paired(points: Iterable[PooledPoint]) -> list[PooledPoint]:
    """Those that were to be timed against the user's baseline, less the baseline's own rows.

    A search that was continued may hold the pairs of earlier winners, and those are left out too.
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
    """One for each baseline and GPU model on which a point has a speed-up."""
    groups = split(paired(points), [BASELINE, "device"])
    return [_mean(members) for members in groups if any(map(_speedup, members))]


def _speedup(point: PooledPoint) -> float:
    return (point.ok and point.pooled(SPEEDUP)) or 0


def _mean(points: list[PooledPoint]) -> MeanSpeedup:
    timed = sorted(filter(_speedup, points), key=_speedup)
    mean = geometric_mean(map(_speedup, timed))
    return MeanSpeedup(
        timed[0].labels[BASELINE], timed, len(points) - len(timed), mean, _interval(mean, timed)
    )


def _interval(mean: float, points: list[PooledPoint]) -> tuple[float, float] | None:
    intervals = [interval for point in points if (interval := point.speedup_interval())]
    if len(intervals) < len(points):
        return None
    if len(points) == 1:
        return intervals[0]
    variance = sum(noise.interval_error(*ends) ** 2 for ends in intervals) / len(points) ** 2
    return noise.ratio_interval(mean, [noise.Uncertainty(variance)], 1)
