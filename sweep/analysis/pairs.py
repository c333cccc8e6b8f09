"""Points that were timed against a baseline, summed up."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from sweep.analysis import noise
from sweep.analysis.points import PooledPoint, group_by
from sweep.analysis.rows import BASELINE, SPEEDUP


@dataclass(frozen=True)
class MeanSpeedup:
    baseline: str
    points: list[PooledPoint]  # those with a speed-up, the lowest first
    without: int  # how many others were paired with this baseline and got none
    mean: float  # geometric
    interval: tuple[float, float] | None  # at 95%, for these very points


def paired(points: Iterable[PooledPoint]) -> list[PooledPoint]:
    """Those that were to be timed against the user's baseline, less the baseline's own rows."""
    return [p for p in points if BASELINE in p.labels and not p.is_own_baseline and not p.is_finalist]


def mean_speedups(points: Iterable[PooledPoint]) -> list[MeanSpeedup]:
    """One for each baseline over which a point has a speed-up."""
    means = []
    for baseline, members in group_by(paired(points), lambda point: point.labels[BASELINE]).items():
        if timed := sorted(
            (p for p in members if p.ok and p.pooled(SPEEDUP)), key=lambda p: p.pooled(SPEEDUP)
        ):
            mean = geometric_mean(point.pooled(SPEEDUP) for point in timed)
            means.append(
                MeanSpeedup(baseline, timed, len(members) - len(timed), mean, _interval(mean, timed))
            )
    return means


def _interval(mean: float, points: list[PooledPoint]) -> tuple[float, float] | None:
    intervals = [interval for point in points if (interval := point.speedup_interval())]
    if len(intervals) < len(points):
        return None
    if len(points) == 1:
        return intervals[0]
    variance = sum(noise.interval_error(*ends) ** 2 for ends in intervals) / len(points) ** 2
    return noise.ratio_interval(mean, [noise.Uncertainty(variance)], 1)
