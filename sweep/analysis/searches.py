"""Describes the course of a search, and estimates how much each tuned axis matters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from sweep.analysis.best import Ranking
from sweep.analysis.points import PooledPoint, group_by


@dataclass(frozen=True)
class AxisImportance:
    """How much one tuned axis affects the objective of a search."""

    axis: str
    explained: float  # the share of the variance of the logarithm that this axis alone accounts for
    next_ratio: float | None  # the best score with another value than the winner's, over the best of all


def trials(ranking: Ranking) -> list[PooledPoint]:
    """Return a search's points in the order tried, without the play-off.

    A setting that failed later is represented by that failure.
    """
    failures = {point.key(ranking.over): point for point in ranking.points if point.failed}
    tried = sorted((p for p in ranking.points if not p.is_retimed), key=lambda point: point.started_us)
    return [failures.get(point.key(ranking.over), point) for point in tried]


def score(ranking: Ranking, point: PooledPoint) -> float:
    """Return the point's value of the objective, or 0 unless it is positive and finite, as a logarithm needs."""
    value = point.pooled(ranking.by) if point.ok else None
    return value if isinstance(value, int | float) and 0 < value < math.inf else 0


def axis_importances(rankings: Sequence[Ranking]) -> list[AxisImportance]:
    """Return each tuned axis's importance, averaged over one task's problems, the most important first."""
    timed = [(ranking, [point for point in trials(ranking) if score(ranking, point)]) for ranking in rankings]
    found = []
    for axis in rankings[0].over:
        effects = [_axis_effect(r, points, axis) for r, points in timed if points and axis in r.varied_axes]
        if effects:
            ratios = [ratio for _, ratio in effects if ratio]
            explained = fmean(share for share, _ in effects)
            found.append(AxisImportance(axis, explained, geometric_mean(ratios) if ratios else None))
    return sorted(found, key=lambda importance: -importance.explained)


def _axis_effect(ranking: Ranking, points: list[PooledPoint], axis: str) -> tuple[float, float | None]:
    """Return the share of variance that `axis` explains, and the best score ratio without the winner's value.

    The share is omega squared, which does not grow just because an axis has many values.
    """
    groups = group_by(points, lambda point: point.labels.get(axis))
    logs = {value: [math.log(score(ranking, point)) for point in group] for value, group in groups.items()}
    total = _sum_of_squares([time for times in logs.values() for time in times])
    within = sum(map(_sum_of_squares, logs.values()))
    error = within / max(len(points) - len(groups), 1)
    share = (total - within - (len(groups) - 1) * error) / (total + error) if total else 0
    chosen = ranking.ranked[0].labels.get(axis)
    alternatives = [min(times) for value, times in logs.items() if value != chosen]
    ratio = math.exp(min(alternatives) - min(map(min, logs.values()))) if alternatives else None
    return max(share, 0), ratio


def _sum_of_squares(values: list[float]) -> float:
    """Return the sum of squared deviations from the mean."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)
