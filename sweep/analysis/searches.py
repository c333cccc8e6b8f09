"""Describes the course of a search, and estimates the effect of each tuned axis and of its values."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from sweep.analysis.points import PooledPoint, group_by
from sweep.analysis.ranking import Ranking
from sweep.model.autotune import CONFIG, KERNEL

_CONFIG_WORD = re.compile(r"(\w+)=(\S+)")


@dataclass(frozen=True)
class AxisEffect:
    """How one tuned axis affects the objective, over one or more problems."""

    axis: str
    kernel: str | None  # the `triton.autotune` kernel whose parameter it is
    explained: float  # the share of the variance of the logarithm that this axis alone accounts for
    medians: dict[Any, float]  # each value's median score, the lowest first
    is_relative: bool  # with several problems, each score is divided by its problem's lowest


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


def parameters(point: PooledPoint, over: Sequence[str]) -> dict[str, Any]:
    """Return a point's values of the axes `over`, by name.

    If `triton.config` is among them, return the parameters of that config instead.
    """
    if CONFIG not in over:
        return dict(zip(over, point.key(over), strict=True))
    words = _CONFIG_WORD.findall(point.labels.get(CONFIG, ""))
    return {name: int(value) if value.isdecimal() else value for name, value in words}


def axis_effects(rankings: Sequence[Ranking]) -> list[AxisEffect]:
    """Return the effect of each axis that varies in one task's rankings, the most important first."""
    kernels = group_by(rankings, lambda ranking: ranking.points[0].labels.get(KERNEL))
    effects = [effect for kernel, own in kernels.items() for effect in _effects(own, kernel)]
    return sorted(effects, key=lambda effect: -effect.explained)


def _effects(rankings: Sequence[Ranking], kernel: str | None) -> Iterator[AxisEffect]:
    shares, pooled = defaultdict(list), defaultdict[str, dict[Any, list[float]]](dict)
    for ranking in rankings:
        scores = {point: value for point in trials(ranking) if (value := score(ranking, point))}
        unit = min(scores.values(), default=1) if len(rankings) > 1 else 1
        logs = defaultdict[str, dict[Any, list[float]]](dict)
        for point, value in scores.items():
            for axis, chosen in parameters(point, ranking.over).items():
                logs[axis].setdefault(chosen, []).append(math.log(value / unit))
        for axis, by_value in logs.items():
            if len(by_value) > 1:
                shares[axis].append(_explained(list(by_value.values())))
                for chosen, values in by_value.items():
                    pooled[axis].setdefault(chosen, []).extend(values)
    for axis, by_value in pooled.items():
        medians = {chosen: math.exp(median(values)) for chosen, values in by_value.items()}
        ordered = dict(sorted(medians.items(), key=lambda item: item[1]))
        yield AxisEffect(axis, kernel, fmean(shares[axis]), ordered, is_relative=len(rankings) > 1)


def _explained(groups: list[list[float]]) -> float:
    """Return the share of variance between the groups: omega squared, which many groups do not inflate."""
    values = [value for group in groups for value in group]
    total, within = _sum_of_squares(values), sum(map(_sum_of_squares, groups))
    error = within / max(len(values) - len(groups), 1)
    return max((total - within - (len(groups) - 1) * error) / (total + error), 0) if total else 0


def _sum_of_squares(values: list[float]) -> float:
    """Return the sum of squared deviations from the mean."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)
