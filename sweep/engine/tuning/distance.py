"""The distance between two problems. Sizes and shapes are compared on a log scale."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from sweep.api.dtypes import dtype_name
from sweep.model.numbers import read_float
from sweep.model.units import as_text

_SHAPE = re.compile(r"\d+(x\d+)+")
SHAPE_TYPES = (tuple, list, np.ndarray)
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


def value_distance(value: Any, stored: Any, exact: Collection[int] = ()) -> float:
    """Return the squared distance between two axis values, or infinity if one cannot replace the other.

    The extents at the indices `exact` must be equal.
    """
    if _canonical_text(value) == _canonical_text(stored):
        return 0.0
    # A shape of one extent is stored as a number's text, which only a shape may be near to.
    tuned = parse_sizes(stored) if isinstance(value, SHAPE_TYPES) else sizes_of(stored)
    wanted = parse_sizes(value)
    if not (tuned and wanted and len(tuned) == len(wanted)) or any(tuned[i] != wanted[i] for i in exact):
        return math.inf
    return squared_distance(tuned, wanted)


def _canonical_text(value: Any) -> str:
    """Return a value as comparable text, with one spelling for the dtypes of NumPy, JAX and PyTorch."""
    with suppress(ValueError, TypeError):
        is_numpy = isinstance(value, type | np.dtype)
        return dtype_name(value if is_numpy else str(value).removeprefix("torch."))
    return as_text(value).strip().casefold()


def parse_sizes(value: Any) -> tuple[float, ...] | None:
    """Parse a number or a shape, such as `4Ki` or `8x8`, into a tuple. Return None for any other value."""
    is_shape = isinstance(value, SHAPE_TYPES)
    parts = value if is_shape else re.split(r"[x×]", str(value), flags=re.IGNORECASE)  # noqa: RUF001
    try:
        return tuple(map(read_float, parts))
    except ValueError:
        return None
