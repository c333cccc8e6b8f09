"""The product of some axes' values under constraints, listed or sampled without being expanded."""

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
from sweep.space.where import Where

MAX_POINTS = 1_000_000
_MAX_CHECKED = 2 * MAX_POINTS  # settings tried one by one
_FEW = 2000  # settings, which are checked sooner than pruned
_DRAWN_AT_ONCE = 4096

log = logging.getLogger(__name__)


def too_many_points(count: int, qualifier: str = "") -> UsageError:
    return UsageError(
        f"the grid has {qualifier}{count:,} points, over the limit of {MAX_POINTS:,}; sweep fewer values"
    )


class Product:
    def __init__(
        self, columns: Mapping[str, Sequence[Value]], constraints: Sequence[Where], fixed: Values
    ) -> None:
        """Span the `columns`. `fixed` has the values of any other axes that the constraints name."""
        self._columns = columns
        self._constraints = constraints
        self._fixed = {**fixed, **{name: column[0] for name, column in columns.items() if len(column) == 1}}
        self._size = math.prod(map(len, columns.values()))
        self._has_warned = False

    def values(self, setting: Setting) -> dict[str, Value]:
        return {
            name: column[index] for (name, column), index in zip(self._columns.items(), setting, strict=True)
        }

    def is_valid(self, setting: Setting) -> bool:
        values = self._fixed | self.values(setting)
        return all(constraint.is_satisfied(values) for constraint in self._constraints)

    def all_valid(self, points_each: int = 1) -> list[Setting]:
        """List the valid settings, the last axis varying fastest. Refuses more than a grid may hold."""
        if not self._constraints and self._size * points_each > MAX_POINTS:
            raise too_many_points(self._size * points_each)
        if self._is_ruled_out:
            return []
        pools = [group.whole_pool() for group in self._groups]
        if any(pool.share == 1 and not len(pool.rows) for pool in pools):
            return []
        count, share = math.prod(self._lengths(pools)), math.prod(pool.share for pool in pools)
        if share < 1 or count > _MAX_CHECKED:
            raise self._out_of_reach(pools, round(count / share) * points_each)
        if pools:
            settings: Iterator[Setting] = self._numbered(pools, np.arange(count))
        else:
            settings = itertools.product(*(range(len(column)) for column in self._columns.values()))
        most = MAX_POINTS // points_each
        valid = list(
            itertools.islice(filter(self.is_valid, settings) if self._constraints else settings, most + 1)
        )
        if len(valid) > most:
            raise too_many_points(count * points_each, "up to ")
        return sorted(valid)

    def sample(self, count: int, rng: random.Random) -> list[Setting]:
        """Draw distinct valid settings, all equally likely. Fewer than `count` are all that can be found."""
        if self._is_ruled_out:
            return []
        pools = [group.pool(count) for group in self._groups]
        found = list(itertools.islice(filter(self.is_valid, self._drawn(pools, rng)), count))
        is_partial = any(pool.share < 1 for pool in pools) or math.prod(self._lengths(pools)) > _MAX_CHECKED
        if 0 < len(found) < count and is_partial and not self._has_warned:
            self._has_warned = True
            log.warning(
                "only %s of the settings that meet %s were found; give fewer candidates to have them all",
                f"{len(found):,}",
                _titles(self._constraints),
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
        return _titles(needed)

    def _out_of_reach(self, pools: Sequence[Pool], estimate: int) -> UsageError:
        tried = [
            self.is_valid(setting) for setting in itertools.islice(self._drawn(pools, random.Random(0)), _FEW)
        ]
        if tried and (left := estimate * sum(tried) // len(tried)) > MAX_POINTS:
            return too_many_points(left, "about ")
        return UsageError(
            f"the grid has {self._size:,} settings, too many to find all that meet {_titles(self._constraints)}; "
            "sweep fewer values, or search them with `sweep tune`"
        )

    @cached_property
    def _is_ruled_out(self) -> bool:
        """Whether a condition fails on the fixed axes alone, or an axis has no value."""
        bounds = Bounds({}, self._fixed)
        settled = (
            c for where in self._constraints for c in where.conditions if c.names <= self._fixed.keys()
        )
        return not self._size or (self._size > _FEW and not all(bounds.may_hold(c, {}) for c in settled))

    @cached_property
    def _groups(self) -> list[LinkedAxes]:
        varying = {name: column for name, column in self._columns.items() if len(column) > 1}
        conditions = [condition for where in self._constraints for condition in where.conditions]
        return group_linked_axes(varying, conditions, self._fixed) if self._size > _FEW else []

    @cached_property
    def _untied(self) -> list[str]:
        return [name for name in self._columns if not any(name in group.names for group in self._groups)]

    def _lengths(self, pools: Sequence[Pool]) -> list[int]:
        """Count the choices within each pool, and then within each untied axis."""
        return [*(len(pool.rows) for pool in pools), *(len(self._columns[name]) for name in self._untied)]

    def _drawn(self, pools: Sequence[Pool], rng: random.Random) -> Iterator[Setting]:
        """Give the settings that may be valid in a random order, each once, and no more than can be checked."""
        generator, lengths = np.random.default_rng(rng.getrandbits(64)), self._lengths(pools)
        if math.prod(lengths) <= _MAX_CHECKED:
            yield from self._numbered(pools, generator.permutation(math.prod(lengths)))
            return
        seen: set[Setting] = set()
        for _ in range(_MAX_CHECKED // _DRAWN_AT_ONCE):
            choices = [generator.integers(length, size=_DRAWN_AT_ONCE) for length in lengths]
            for setting in self._chosen(pools, choices, _DRAWN_AT_ONCE):
                if setting not in seen:
                    seen.add(setting)
                    yield setting

    def _numbered(self, pools: Sequence[Pool], numbers: Any) -> Iterator[Setting]:
        for first in range(0, len(numbers), _DRAWN_AT_ONCE):
            rest, choices = numbers[first : first + _DRAWN_AT_ONCE], []
            for length in self._lengths(pools):
                rest, choice = np.divmod(rest, length)
                choices.append(choice)
            yield from self._chosen(pools, choices, len(rest))

    def _chosen(self, pools: Sequence[Pool], choices: Sequence[Any], count: int) -> Iterator[Setting]:
        indices = dict(zip(self._untied, choices[len(pools) :], strict=True))
        for group, pool, choice in zip(self._groups, pools, choices, strict=False):
            indices |= zip(group.names, pool.rows[choice].T, strict=True)
        if not indices:
            return iter([()] * count)
        return zip(*(indices[name].tolist() for name in self._columns), strict=True)


def _titles(constraints: Sequence[Where]) -> str:
    return " together with ".join(constraint.title for constraint in constraints)
