"""Finding the few settings of a huge product that may be valid, without visiting the rest.

One axis after another is cut into ever narrower blocks, and a block that cannot meet a condition is dropped.
When too many blocks remain, a random share of them goes on, which leaves each setting the same chance.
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

_CUTS = 16  # blocks that one is cut into
_BLOCKS_AT_ONCE = 2**15
_KEPT_AT_FIRST, _MAX_KEPT = 2**15, 2**18
_MAX_FOR_A_WHOLE_POOL = 1_500_000


@dataclass(frozen=True)
class Pool:
    rows: npt.NDArray[Any]  # settings that may be valid, as an index into each axis
    share: float  # of all such settings
    most_blocks: float  # that a whole pool would have to keep at once, as an estimate


class LinkedAxes:
    """Axes that conditions tie to each other and to no other axis."""

    def __init__(
        self, columns: Mapping[str, Sequence[Value]], conditions: Sequence[Term], fixed: Values
    ) -> None:
        self._conditions = [*conditions, *(d for c in conditions for d in _divisions(c, columns, fixed))]
        self._bounds = Bounds(columns, fixed)
        self._lengths = {name: len(columns[name]) for name in _cutting_order(columns, conditions)}
        self.names = list(self._lengths)

    def pool(self, wanted: int) -> Pool:
        """Find all the settings that may be valid, or `wanted` of them, or what a bounded effort gives."""
        quick = self._quick_pool
        is_enough = len(quick.rows) >= wanted and quick.most_blocks > _MAX_KEPT
        return quick if quick.share == 1 or is_enough else self._thorough_pool

    def whole_pool(self) -> Pool:
        """Find all the settings that may be valid. Where that is out of reach, a share of them shows how many."""
        quick = self._quick_pool
        return quick if quick.share == 1 or quick.most_blocks > _MAX_FOR_A_WHOLE_POOL else self._thorough_pool

    @cached_property
    def _quick_pool(self) -> Pool:
        return self._prune(_KEPT_AT_FIRST)

    @cached_property
    def _thorough_pool(self) -> Pool:
        is_in_reach = self._quick_pool.most_blocks <= _MAX_FOR_A_WHOLE_POOL
        return self._prune(2 * _MAX_FOR_A_WHOLE_POOL if is_in_reach else _MAX_KEPT)

    def _prune(self, most_kept: int) -> Pool:
        rng = np.random.default_rng(0)
        widths = dict(self._lengths)
        starts = np.zeros((1, len(widths)), np.min_scalar_type(max(widths.values())))
        share = most_blocks = 1.0
        for place, name in enumerate(self.names):
            while widths[name] > 1:
                narrower = _power_below(widths[name])
                offsets = np.arange(0, widths[name], narrower)
                widths[name] = narrower
                kept = self._surviving_cuts(starts, name, offsets, widths)
                most_blocks = max(most_blocks, len(kept) / share)
                if len(kept) > most_kept:
                    share *= most_kept / len(kept)
                    kept = rng.choice(kept, most_kept, replace=False)
                starts = starts[kept // len(offsets)]
                starts[:, place] += offsets[kept % len(offsets)].astype(starts.dtype)
        return Pool(starts, share, most_blocks)

    def _surviving_cuts(
        self, starts: npt.NDArray[Any], name: str, offsets: npt.NDArray[Any], widths: Mapping[str, int]
    ) -> npt.NDArray[Any]:
        """Cut each block along one axis. The cuts that may hold a valid setting come back numbered in order."""
        conditions = [condition for condition in self._conditions if name in condition.names]
        place, step = self.names.index(name), _BLOCKS_AT_ONCE // len(offsets)
        kept = [np.empty(0, np.int64)]
        for first in range(0, len(starts), step):
            # A row for each block and a column for each cut, so that only this axis's terms are computed for each.
            parents = starts[first : first + step, :, None].astype(np.int64)
            cuts = parents[:, place] + offsets
            survives = cuts < self._lengths[name]
            blocks = {
                other: (parents[:, index] if index < place else np.int64(0), widths[other])
                for index, other in enumerate(self.names)
            }
            blocks[name] = (np.where(survives, cuts, 0), widths[name])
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


def _divisions(condition: Term, columns: Mapping[str, Sequence[Value]], fixed: Values) -> Iterator[Term]:
    """Derive from `a * b * c == n` or `n % (a * b * c) == 0` that each factor divides n, which no bound shows."""

    def factors(term: Term) -> list[Term]:
        return (
            [term, *(f for part in term.parts for f in factors(part))]
            if term.operation is ast.Mult
            else [term]
        )

    def is_whole(term: Term) -> bool:
        if term.operation:
            return term.operation is ast.Mult and all(map(is_whole, term.parts))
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
            if product.operation is ast.Mult and is_whole(product):
                for factor in factors(product)[1:]:
                    yield operation_term(ast.Eq, operation_term(ast.Mod, total, factor), constant(0))


def _cutting_order(columns: Mapping[str, Sequence[Value]], conditions: Sequence[Term]) -> list[str]:
    """Order the axes so that conditions are settled early: next come those of the one that lacks the fewest."""
    order: list[str] = []
    while len(order) < len(columns):
        lacking = ([name for name in columns if name in c.names and name not in order] for c in conditions)
        order.append(min(filter(None, lacking), key=len)[0])
    return order


def _power_below(width: int) -> int:
    power = 1
    while power * _CUTS < width:
        power *= _CUTS
    return power
