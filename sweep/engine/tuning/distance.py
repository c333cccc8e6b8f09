"""The distance between two problems. Sizes and shapes are compared on a log scale."""

import math
import re

_SHAPE = re.compile(r"\d+(x\d+)+")
ACROSS_ZERO = 50.0  # more than the logarithm of any ratio of real sizes


def sizes_of(stored: object) -> tuple[float, ...] | None:
    """Return a stored number or the extents of a stored shape as a tuple, or None for any other value."""
    if isinstance(stored, int | float) and not isinstance(stored, bool):
        return (stored,)
    if isinstance(stored, str) and _SHAPE.fullmatch(stored):
        return tuple(map(int, stored.split("x")))
    return None


def squared_distance(one: tuple[float, ...], other: tuple[float, ...]) -> float:
    """Return the squared Euclidean distance between two tuples of sizes, on a log scale."""
    return sum(_log_distance(a, b) ** 2 for a, b in zip(one, other, strict=True))


def _log_distance(one: float, other: float) -> float:
    if one == other:
        return 0.0
    if one * other > 0:
        return math.log(abs(one)) - math.log(abs(other))
    return ACROSS_ZERO + math.log1p(abs(one - other))
