"""How far apart two problems are. Sizes and shapes are on a log scale; other values are equal or not."""

import math
import re

_SHAPE = re.compile(r"\d+(x\d+)+")
ACROSS_ZERO = 50.0  # more than the logarithm of any ratio of real sizes


def sizes_of(stored: object) -> tuple[float, ...] | None:
    """A stored number, or the parts of a stored shape. None for any other value."""
    if isinstance(stored, int | float) and not isinstance(stored, bool):
        return (stored,)
    if isinstance(stored, str) and _SHAPE.fullmatch(stored):
        return tuple(map(int, stored.split("x")))
    return None


def squared_distance(one: tuple[float, ...], other: tuple[float, ...]) -> float:
    return sum(_gap(a, b) ** 2 for a, b in zip(one, other, strict=True))


def _gap(one: float, other: float) -> float:
    if one == other:
        return 0.0
    if one * other > 0:
        return math.log(abs(one)) - math.log(abs(other))
    return ACROSS_ZERO + math.log1p(abs(one - other))
