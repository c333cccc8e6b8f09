"""This module lists or samples the combinations of axis values that meet constraints, without expanding them all."""

import itertools
import logging
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from sweep.errors import UsageError
from sweep.model.point import Setting, Value
from sweep.space.bounds import Bounds
from sweep.space.pruning import LinkedAxes, Pool, group_linked_axes
from sweep.space.terms import Values
from sweep.space.where import Where, join_titles

MAX_POINTS = 1_000_000
_MAX_CHECKED = 2 * MAX_POINTS  # the maximum number of settings that are checked one by one
_PRUNE_ABOVE = 2000  # up to this many settings, checking each one is faster than pruning
_CHUNK_SIZE = 4096

log = logging.getLogger(__name__)


def too_many_points(count: int, qualifier: str = "") -> UsageError:
    """Build the error for a grid of more than MAX_POINTS points."""
    return UsageError(
        f"the grid has {qualifier}{count:,} points, over the limit of {MAX_POINTS:,}; sweep fewer values"
    )


def setting_values(columns: Mapping[str, Sequence[Value]], setting: Setting) -> dict[str, Value]:
    """Convert a setting's indices to a value for each axis."""
    return {name: column[index] for (name, column), index in zip(columns.items(), setting, strict=True)}


class Product:
    """The Cartesian product of some axes' values, restricted by constraints."""

    def __init__(
        self, columns: Mapping[str, Sequence[Value]], constraints: Sequence[Where], fixed: Values
    ) -> None:
        """`columns` holds each axis's values, and `fixed` the value of any other axis that a constraint names."""
        self._columns = columns
        self._constraints = constraints
        self._fixed = {**fixed, **{name: column[0] for name, column in columns.items() if len(column) == 1}}
        self._size = math.prod(map(len, columns.values()))
        self._has_warned = False
        self._few_valid: set[Setting] | None = None  # all valid settings, once a sample has found few

    def is_valid(self, setting: Setting) -> bool:
        values = self._fixed | setting_values(self._columns, setting)
        return all(constraint.is_satisfied(values) for constraint in self._constraints)

    def all_valid(self, rows_per_setting: int = 1) -> list[Setting]:
        """List the valid settings, with the last axis varying fastest. Raise UsageError if there are too many."""
        if not self._constraints and self._size * rows_per_setting > MAX_POINTS:
            raise too_many_points(self._size * rows_per_setting)
        if self._is_ruled_out:
            return []
        pools = [group.complete_pool() for group in self._groups]
        if any(pool.fraction == 1 and not len(pool.rows) for pool in pools):
            return []
        count, fraction = math.prod(self._lengths(pools)), math.prod(pool.fraction for pool in pools)
        if fraction < 1 or count > _MAX_CHECKED:
            raise self._too_large_error(pools, round(count / fraction) * rows_per_setting)
        if pools:
            settings: Iterator[Setting] = self._settings_at(pools, np.arange(count))
        else:
            settings = itertools.product(*(range(len(column)) for column in self._columns.values()))
        limit = MAX_POINTS // rows_per_setting
        valid = list(
            itertools.islice(filter(self.is_valid, settings) if self._constraints else settings, limit + 1)
        )
        if len(valid) > limit:
            raise too_many_points(count * rows_per_setting, "up to ")
        return sorted(valid)

    def sample(self, count: int, rng: random.Random) -> list[Setting]:
        """Draw up to `count` distinct valid settings uniformly. Fewer are returned only if no more can be found."""
        if self._is_ruled_out:
            return []
        pools = [group.pool(count) for group in self._groups]
        is_valid = self.is_valid if self._few_valid is None else self._few_valid.__contains__
        found = list(itertools.islice(filter(is_valid, self._shuffled_candidates(pools, rng)), count))
        is_partial = (
            any(pool.fraction < 1 for pool in pools) or math.prod(self._lengths(pools)) > _MAX_CHECKED
        )
        if len(found) < min(count, _PRUNE_ABOVE) and not is_partial:
            self._few_valid = set(found)
        if 0 < len(found) < count and is_partial and not self._has_warned:
            self._has_warned = True
            log.warning(
                "only %s of the settings that meet %s were found; give fewer candidates to have them all",
                f"{len(found):,}",
                join_titles(self._constraints),
            )
        return found

    def unmet_constraints(self) -> str:
        """Name the constraint that leaves no valid setting, or those that do so together."""
        needed = list(self._constraints)
        for constraint in reversed(self._constraints):
            others = [other for other in needed if other is not constraint]
            with suppress(UsageError):  # it guards one of the others
                if others and not Product(self._columns, others, self._fixed).sample(1, random.Random(0)):
                    needed = others
        return join_titles(needed)

    def _too_large_error(self, pools: Sequence[Pool], estimate: int) -> UsageError:
        """Build the error for a product that is too large to list, estimating its valid count from a sample."""
        tried = [
            self.is_valid(setting)
            for setting in itertools.islice(self._shuffled_candidates(pools, random.Random(0)), _PRUNE_ABOVE)
        ]
        if tried and (valid_count := estimate * sum(tried) // len(tried)) > MAX_POINTS:
            return too_many_points(valid_count, "about ")
        return UsageError(
            f"the grid has {self._size:,} settings, too many to find all that meet {join_titles(self._constraints)}; "
            "sweep fewer values, or search them with `sweep tune`"
        )

    @cached_property
    def _is_ruled_out(self) -> bool:
        """Return whether a condition fails on the fixed axes alone, or an axis has no value."""
        bounds = Bounds({}, self._fixed)
        on_fixed_axes = (
            c for where in self._constraints for c in where.conditions if c.names <= self._fixed.keys()
        )
        return not self._size or (
            self._size > _PRUNE_ABOVE and not all(bounds.may_hold(c, {}) for c in on_fixed_axes)
        )

    @cached_property
    def _groups(self) -> list[LinkedAxes]:
        """Group the axes that constraints link, for pruning. A small product is not pruned and has no groups."""
        varying = {name: column for name, column in self._columns.items() if len(column) > 1}
        conditions = [condition for where in self._constraints for condition in where.conditions]
        return group_linked_axes(varying, conditions, self._fixed) if self._size > _PRUNE_ABOVE else []

    @cached_property
    def _free_axes(self) -> list[str]:
        """List the axes that are in no pruned group."""
        return [name for name in self._columns if not any(name in group.names for group in self._groups)]

    def _lengths(self, pools: Sequence[Pool]) -> list[int]:
        """List the number of choices in each pool, and then on each free axis."""
        return [*(len(pool.rows) for pool in pools), *(len(self._columns[name]) for name in self._free_axes)]

    def _shuffled_candidates(self, pools: Sequence[Pool], rng: random.Random) -> Iterator[Setting]:
        """Yield possibly valid settings in random order, each once, up to the limit that can be checked."""
        generator, lengths = np.random.default_rng(rng.getrandbits(64)), self._lengths(pools)
        if math.prod(lengths) <= _MAX_CHECKED:
            yield from self._settings_at(pools, generator.permutation(math.prod(lengths)))
            return
        seen: set[Setting] = set()
        for _ in range(_MAX_CHECKED // _CHUNK_SIZE):
            choices = [generator.integers(length, size=_CHUNK_SIZE) for length in lengths]
            for setting in self._assemble(pools, choices, _CHUNK_SIZE):
                if setting not in seen:
                    seen.add(setting)
                    yield setting

    def _settings_at(self, pools: Sequence[Pool], numbers: Any) -> Iterator[Setting]:
        """Yield the settings at these flat indices into the product of the pools and the free axes."""
        for first in range(0, len(numbers), _CHUNK_SIZE):
            rest, choices = numbers[first : first + _CHUNK_SIZE], []
            for length in self._lengths(pools):
                rest, choice = np.divmod(rest, length)
                choices.append(choice)
            yield from self._assemble(pools, choices, len(rest))

    def _assemble(self, pools: Sequence[Pool], choices: Sequence[Any], count: int) -> Iterator[Setting]:
        """Build settings from the chosen rows of each pool and the chosen indices of each free axis."""
        indices = dict(zip(self._free_axes, choices[len(pools) :], strict=True))
        for group, pool, choice in zip(self._groups, pools, choices, strict=False):
            indices |= zip(group.names, pool.rows[choice].T, strict=True)
        if not indices:
            return iter([()] * count)
        return zip(*(indices[name].tolist() for name in self._columns), strict=True)
