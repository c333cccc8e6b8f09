"""Computes the compute roofs of a roofline chart, and the Pareto front of time and energy."""

import math
from collections.abc import Iterable, Sequence

from sweep.analysis.points import PooledPoint, split
from sweep.analysis.quantities import is_compute_bound
from sweep.analysis.rows import ENERGY, FLOP_RATE


def arithmetic_intensity(point: PooledPoint) -> float | None:
    """Return the arithmetic intensity in FLOP per byte, or None unless the task states both."""
    size, _, flops = point.work
    return flops / size if flops and size and point.pooled(FLOP_RATE) else None


def compute_roofs(points: Sequence[PooledPoint]) -> list[PooledPoint]:
    """Return the point with the highest FLOP rate for each dtype, unless that point may be memory-bound."""
    fastest = (max(group, key=lambda point: point.pooled(FLOP_RATE)) for group in split(points, ["dtype"]))
    return [point for point in fastest if is_compute_bound(point)]


def pareto_front(points: Iterable[PooledPoint]) -> list[PooledPoint]:
    """Return the points that no other point beats in both time and energy, the fastest first."""
    front, min_energy = [], math.inf
    for point in sorted(points, key=lambda point: (point.time_s, point.pooled(ENERGY))):
        if point.pooled(ENERGY) < min_energy:
            front.append(point)
            min_energy = point.pooled(ENERGY)
    return front
