"""The edges of what was reached: the roofs of a roofline, and the front of time against energy."""

import math
from collections.abc import Iterable, Sequence

from sweep.analysis.points import PooledPoint, split
from sweep.analysis.quantities import is_arithmetic_bound
from sweep.analysis.rows import ENERGY, FLOP_RATE


def intensity(point: PooledPoint) -> float | None:
    """Operations for each byte moved, if the task states both."""
    size, _, flops = point.work
    return flops / size if flops and size and point.pooled(FLOP_RATE) else None


def arithmetic_roofs(points: Sequence[PooledPoint]) -> list[PooledPoint]:
    """For each dtype, the point with the highest FLOP rate, unless memory may be what limits that point."""
    fastest = (max(group, key=lambda point: point.pooled(FLOP_RATE)) for group in split(points, ["dtype"]))
    return [point for point in fastest if is_arithmetic_bound(point)]


def pareto_front(points: Iterable[PooledPoint]) -> list[PooledPoint]:
    """The points that no other beats in both time and energy, the fastest first."""
    front, least = [], math.inf
    for point in sorted(points, key=lambda point: (point.time_s, point.pooled(ENERGY))):
        if point.pooled(ENERGY) < least:
            front.append(point)
            least = point.pooled(ENERGY)
    return front
