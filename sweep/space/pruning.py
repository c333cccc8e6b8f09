"""This module finds the few settings of a huge product that may be valid, without visiting the others.

Each axis in turn is split into ever narrower blocks, and a block that cannot meet a condition is dropped. When
too many blocks remain, a random fraction of them is kept, so every setting has the same chance.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from sweep.model.point import Value
from sweep.space.bounds import Bounds
from sweep.space.terms import Term, Values, constant, operation_term

_SPLIT_FACTOR = 16  # the maximum number of blocks that one block is split into
_CHUNK_SIZE = 2**15
_QUICK_MAX_KEPT, _MAX_KEPT = 2**15, 2**18
_MAX_COMPLETE_POOL = 1_500_000


@dataclass(frozen=True)
class Pool:
    """The settings of a group of axes that survive pruning, or a random fraction of them."""

    rows: npt.NDArray[Any]  # settings that may be valid, as an index into each axis
    fraction: float  # the fraction of all such settings that `rows` holds
    peak_blocks: float  # an estimate of the most blocks that a complete pool would keep at once


class LinkedAxes:
    """A group of axes that conditions link to each other and to no other axis, and that is pruned as a unit."""

    def __init__(
        self, columns: Mapping[str, Sequence[Value]], conditions: Sequence[Term], fixed: Values
    ) -> None:
        self._conditions = [
            *conditions,
            *(d for c in conditions for d in _divisibility(c, columns, fixed)),
        ]
        self._bounds = Bounds(columns, fixed)
        self._lengths = {name: len(columns[name]) for name in _split_order(columns, conditions)}
        self.names = list(self._lengths)

    def pool(self, wanted: int) -> Pool:
        """Return the possibly valid settings: all of them, at least `wanted`, or what a bounded effort finds."""
        quick = self._quick_pool
        is_enough = len(quick.rows) >= wanted and quick.peak_blocks > _MAX_KEPT
        return quick if quick.fraction == 1 or is_enough else self._thorough_pool

    def complete_pool(self) -> Pool:
        """Return all possibly valid settings or, if there are too many, a fraction that estimates their number."""
        quick = self._quick_pool
        return quick if quick.fraction == 1 or quick.peak_blocks > _MAX_COMPLETE_POOL else self._thorough_pool

    @cached_property
    def _quick_pool(self) -> Pool:
        return self._prune(_QUICK_MAX_KEPT)

    @cached_property
    def _thorough_pool(self) -> Pool:
        can_be_complete = self._quick_pool.peak_blocks <= _MAX_COMPLETE_POOL
        return self._prune(2 * _MAX_COMPLETE_POOL if can_be_complete else _MAX_KEPT)

    def _prune(self, max_kept: int) -> Pool:
        """Split blocks down to single settings, keeping at most `max_kept` blocks at each step."""
        rng = np.random.default_rng(0)
        widths = dict(self._lengths)
        starts = np.zeros((1, len(widths)), np.min_scalar_type(max(widths.values())))
        fraction = peak_blocks = 1.0
        for column, name in enumerate(self.names):
            while widths[name] > 1:
                narrower = _power_below(widths[name])
                offsets = np.arange(0, widths[name], narrower)
                widths[name] = narrower
                kept = self._split_blocks(starts, name, offsets, widths)
                peak_blocks = max(peak_blocks, len(kept) / fraction)
                if len(kept) > max_kept:
                    fraction *= max_kept / len(kept)
                    kept = rng.choice(kept, max_kept, replace=False)
                starts = starts[kept // len(offsets)]
                starts[:, column] += offsets[kept % len(offsets)].astype(starts.dtype)
        return Pool(starts, fraction, peak_blocks)

    def _split_blocks(
        self, starts: npt.NDArray[Any], name: str, offsets: npt.NDArray[Any], widths: Mapping[str, int]
    ) -> npt.NDArray[Any]:
        """Split each block along one axis. Return the flat indices of the children that may hold a valid setting."""
        conditions = [condition for condition in self._conditions if name in condition.names]
        column, step = self.names.index(name), _CHUNK_SIZE // len(offsets)
        kept = [np.empty(0, np.int64)]
        for first in range(0, len(starts), step):
            # Rows are blocks and columns are their children, so only this axis's terms are computed per child.
            parents = starts[first : first + step, :, None].astype(np.int64)
            children = parents[:, column] + offsets
            survives = children < self._lengths[name]
            blocks = {
                other: (parents[:, index] if index < column else np.int64(0), widths[other])
                for index, other in enumerate(self.names)
            }
            blocks[name] = (np.where(survives, children, 0), widths[name])
            for condition in conditions:
                survives &= self._bounds.may_hold(condition, blocks)
            kept.append(np.flatnonzero(survives) + first * len(offsets))
        return np.concatenate(kept)


def group_linked_axes(
    columns: Mapping[str, Sequence[Value]], conditions: Sequence[Term], fixed: Values
) -> list[LinkedAxes]:
    """Group the axes that the conditions name, so that each group can be pruned alone."""
    groups: list[set[str]] = []
    for condition in conditions:
        if names := columns.keys() & condition.names:
            joined = names.union(*(group for group in groups if group & names))
            groups = [*(group for group in groups if not group & names), joined]
    return [
        LinkedAxes(
            {name: column for name, column in columns.items() if name in group},
            [condition for condition in conditions if condition.names & group],
            fixed,
        )
        for group in groups
    ]


def _divisibility(condition: Term, columns: Mapping[str, Sequence[Value]], fixed: Values) -> Iterator[Term]:
    """Derive from `a * b * c == n` or `n % (a * b * c) == 0` that each factor divides n.

    Interval bounds cannot show this, and it prunes far more blocks.
    """

    def factors(term: Term) -> list[Term]:
        return (
            [term, *(f for part in term.parts for f in factors(part))]
            if term.operation is ast.Mult
            else [term]
        )

    def is_integer(term: Term) -> bool:
        if term.operation:
            return term.operation is ast.Mult and all(map(is_integer, term.parts))
        values = next((columns[name] for name in term.names if name in columns), None) or [
            term.evaluate(fixed)
        ]
        return isinstance(values, range) or all(isinstance(value, int) for value in values)

    if condition.operation is ast.Eq:
        for product, total in (condition.parts, condition.parts[::-1]):
            if (
                product.operation is ast.Mod
                and not (total.operation or total.names)
                and total.evaluate({}) == 0
            ):
                total, product = product.parts
            if product.operation is ast.Mult and is_integer(product):
                for factor in factors(product)[1:]:
                    yield operation_term(ast.Eq, operation_term(ast.Mod, total, factor), constant(0))


def _split_order(columns: Mapping[str, Sequence[Value]], conditions: Sequence[Term]) -> list[str]:
    """Order the axes so that conditions are decided early, favouring the condition with the fewest axes left."""
    order: list[str] = []
    while len(order) < len(columns):
        remaining = ([name for name in columns if name in c.names and name not in order] for c in conditions)
        order.append(min(filter(None, remaining), key=len)[0])
    return order


def _power_below(width: int) -> int:
    """Return the largest power of `_SPLIT_FACTOR` that is below `width`."""
    power = 1
    while power * _SPLIT_FACTOR < width:
        power *= _SPLIT_FACTOR
    return power
