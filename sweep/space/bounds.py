"""This module uses interval arithmetic to bound a term's value over many blocks of settings at once.

Bounds may be too wide but never too narrow, so they only ever rule settings out.
"""

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sweep.model.point import Value
from sweep.space.terms import Operation, Term, Values

Interval = tuple[Any, Any]  # arrays, or numbers that hold for every block
# For each axis, where the blocks start among its values, and their width.
Blocks = Mapping[str, tuple[Any, int]]

_UNKNOWN: Interval = (-np.inf, np.inf)
_EXACT_BELOW = 2.0**53  # floats hold every integer below this exactly
_MAX_TABLE_LENGTH = 20_000


class Bounds:
    """An evaluator of terms over blocks of settings, where a block is a run of consecutive values on each axis."""

    def __init__(self, columns: Mapping[str, Sequence[Value]], fixed: Values) -> None:
        self._columns = columns
        self._fixed = fixed
        self._table = functools.cache(self._tabulate)
        self._block_table = functools.cache(self._tabulate_blocks)

    def may_hold(self, condition: Term, blocks: Blocks) -> Any:
        """Return, for each block, whether some setting in it might meet the condition."""
        with np.errstate(all="ignore"):
            return _truth(self._interval(condition, blocks))[1]

    def _interval(self, term: Term, blocks: Blocks) -> Interval:
        """Return a lower and an upper bound of the term for each block (a range of values on each axis)."""
        free = [name for name in term.names if name in self._columns]
        if not free:
            return _widen((number := _evaluate_or_nan(term, self._fixed), number))
        if len(free) == 1:
            column, (starts, width) = self._columns[free[0]], blocks[free[0]]
            if not isinstance(column, range) or len(column) <= _MAX_TABLE_LENGTH:
                lows, highs = self._block_table(term, free[0], width)
                return lows[starts // width], highs[starts // width]
            if term.operation is None:
                ends = starts, starts + np.minimum(width, len(column) - starts) - 1
                first, last = (column.start + column.step * end for end in ends)
                return _widen((first, last) if column.step > 0 else (last, first))
        if term.operation not in _RULES:
            return _UNKNOWN
        low, high = _RULES[term.operation](*(self._interval(part, blocks) for part in term.parts))
        return _widen((low, high)) if term.operation in _ARITHMETIC else (low * 1.0, high * 1.0)

    def _tabulate(self, term: Term, name: str) -> Interval:
        """Evaluate a term of one axis at each of its values. This works for text and shapes as well as numbers."""
        numbers = np.array(
            [_evaluate_or_nan(term, {**self._fixed, name: value}) for value in self._columns[name]]
        )
        return _widen((numbers, numbers))

    def _tabulate_blocks(self, term: Term, name: str, width: int) -> Interval:
        """Return the minimum and the maximum of a term of one axis in each block of `width` values."""
        lows, highs = self._table(term, name)
        starts = np.arange(0, len(lows), width)
        return np.minimum.reduceat(lows, starts), np.maximum.reduceat(highs, starts)


def _evaluate_or_nan(term: Term, values: Values) -> float:
    """Evaluate a term, returning NaN for an error or a non-number. The exact check reports any error later."""
    try:
        value = term.evaluate(values)
        return float(value) if isinstance(value, int | float) else np.nan
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return np.nan


def _widen(interval: Interval) -> Interval:
    """Widen the ends of an interval that are NaN, or so large that a float may have rounded them."""
    low, high = interval
    return (
        np.where(low > -_EXACT_BELOW, np.minimum(low, _EXACT_BELOW - 1), -np.inf),
        np.where(high < _EXACT_BELOW, np.maximum(high, 1 - _EXACT_BELOW), np.inf),
    )


def _truth(interval: Interval) -> Interval:
    """Return whether a value in the interval is always true, and whether it is possibly true."""
    low, high = interval
    return (low > 0) | (high < 0), (low != 0) | (high != 0)


def _not(interval: Interval) -> Interval:
    always, possibly = _truth(interval)
    return np.logical_not(possibly), np.logical_not(always)


def _reduce_ends(
    function: Callable[[Any, Any], Any], intervals: Sequence[Interval], *start: bool
) -> Interval:
    """Reduce the intervals' lower ends with a function, and their upper ends likewise."""
    lows, highs = ([interval[end] for interval in intervals] for end in (0, 1))
    return functools.reduce(function, lows, *start), functools.reduce(function, highs, *start)


def _corner_bounds(
    function: Callable[[Any, Any], Any], a: Interval, b: Interval, valid: Any = None
) -> Interval:
    """Bound a function of two intervals by its values at their ends. It must be monotonic wherever `valid`."""
    corners = [function(x, y) for x in a for y in b]
    low, high = functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners)
    return (low, high) if valid is None else (np.where(valid, low, -np.inf), np.where(valid, high, np.inf))


def _remainder(a: Interval, b: Interval) -> Interval:
    """Bound `a % b`."""
    low_quotient, high_quotient = _corner_bounds(np.floor_divide, a, b)
    does_not_wrap = (low_quotient == high_quotient) & ((b[0] == b[1]) | (low_quotient == 0))
    low = np.where(does_not_wrap, np.mod(a[0], b[1]), 0)
    high = np.where(does_not_wrap, np.mod(a[1], b[0]), b[1])
    return np.where(b[0] > 0, low, -np.inf), np.where(b[0] > 0, high, np.inf)


def _power(a: Interval, b: Interval) -> Interval:
    low, high = _corner_bounds(np.power, a, b, a[0] > 0)
    return low * (1 - 1e-12), high * (1 + 1e-12)  # NumPy's last digit need not be Python's


def _exp2(b: Interval) -> Interval:
    return tuple(np.ldexp(1.0, np.clip(end, -2000, 2000).astype(np.int32)) for end in b)


def _equal(a: Interval, b: Interval) -> Interval:
    return (a[1] <= b[0]) & (b[1] <= a[0]), (a[0] <= b[1]) & (b[0] <= a[1])


_ARITHMETIC: dict[Operation | None, Callable[..., Interval]] = {
    ast.Add: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    ast.Sub: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    ast.Mult: lambda a, b: _corner_bounds(np.multiply, a, b),
    ast.Div: lambda a, b: _corner_bounds(np.divide, a, b, _truth(b)[0]),
    ast.FloorDiv: lambda a, b: _corner_bounds(np.floor_divide, a, b, _truth(b)[0]),
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.LShift: lambda a, b: _corner_bounds(np.multiply, a, _exp2(b)),
    ast.RShift: lambda a, b: _corner_bounds(np.floor_divide, a, _exp2(b)),
}
_RULES: dict[Operation | None, Callable[..., Interval]] = {
    **_ARITHMETIC,
    ast.USub: lambda a: (-a[1], -a[0]),
    ast.Not: _not,
    ast.And: lambda *parts: _reduce_ends(np.logical_and, [_truth(part) for part in parts], True),
    ast.Or: lambda *parts: _reduce_ends(np.logical_or, [_truth(part) for part in parts], False),
    ast.Eq: _equal,
    ast.NotEq: lambda a, b: _not(_equal(a, b)),
    ast.Lt: lambda a, b: (a[1] < b[0], a[0] < b[1]),
    ast.LtE: lambda a, b: (a[1] <= b[0], a[0] <= b[1]),
    ast.Gt: lambda a, b: (a[0] > b[1], a[1] > b[0]),
    ast.GtE: lambda a, b: (a[0] >= b[1], a[1] >= b[0]),
    "min": lambda *parts: _reduce_ends(np.minimum, parts),
    "max": lambda *parts: _reduce_ends(np.maximum, parts),
    "abs": lambda a: (np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])),
}
