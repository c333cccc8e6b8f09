"""A space holds the settings of a problem's tuning axes that a search may try."""

import bisect
import random
from collections.abc import Mapping, Sequence
from typing import Any

from sweep.errors import UsageError
from sweep.model.point import Setting, Value
from sweep.space.product import Product, setting_values
from sweep.space.terms import Values
from sweep.space.where import Where


class Space:
    """The valid settings of a problem's tuning axes. A setting is a tuple of indices into the candidates."""

    def __init__(
        self,
        candidates: Mapping[str, Sequence[Value]],
        constraints: Sequence[Where] = (),
        fixed: Values | None = None,
        default: Values | None = None,
    ) -> None:
        """Build the space from the candidates, plus the default if it is valid. `fixed` has the other axes.

        A default that is not a candidate, such as threads=0 for "choose for me", is added as that one setting
        only.
        """
        given = {name: _ascending(values) for name, values in candidates.items()}
        self._product = Product(given, constraints, fixed or {})
        self._definition = given, [(where.task, where.text) for where in constraints]
        self.candidates = dict(given)
        self.default: Setting | None = None
        self._added_at: list[int | None] = [None] * len(given)
        if default is not None and _is_valid_default({**(fixed or {}), **default}, constraints):
            found = [_find_index(values, default[name]) for name, values in given.items()]
            self.default = tuple(index for index, _ in found)
            self._added_at = [None if is_present else index for index, is_present in found]
            for (name, values), index in zip(given.items(), self._added_at, strict=True):
                if index is not None:
                    self.candidates[name] = _inserted(values, index, default[name])
        self._has_added = any(index is not None for index in self._added_at)

    def values(self, setting: Setting) -> dict[str, Value]:
        """Convert a setting's indices to a value for each tuning axis."""
        return setting_values(self.candidates, setting)

    def is_valid(self, setting: Setting) -> bool:
        if not self._has_added:
            return self._product.is_valid(setting)
        if any(index == added for index, added in zip(setting, self._added_at, strict=True)):
            return setting == self.default
        return self._product.is_valid(self._shifted(setting, -1))

    def sample(self, count: int, rng: random.Random) -> list[Setting]:
        """Draw up to `count` distinct valid settings, almost uniformly. Fewer are returned if no more are found."""
        settings = self._product.sample(count, rng)
        if self._has_added:
            settings = [self._shifted(setting, 1) for setting in settings]
        if self.default is not None and len(settings) < count and self.default not in settings:
            settings.append(self.default)
        return settings

    def is_empty(self) -> bool:
        return self.default is None and not self._product.sample(1, random.Random(0))

    def has_same_settings(self, other: "Space") -> bool:
        """Return whether both spaces have the same candidates and constraints."""
        return self._definition == other._definition

    def unmet_constraints(self) -> str:
        """Name the constraints that leave the space empty."""
        return self._product.unmet_constraints()

    def _shifted(self, setting: Setting, step: int) -> Setting:
        """Convert indices from the product's to the candidates' (step 1) or back (-1), skipping added defaults."""
        return tuple(
            index + step * (added is not None and index >= added)
            for index, added in zip(setting, self._added_at, strict=True)
        )


class _RangeWithExtraValue(Sequence[Value]):
    """A range with one value inserted, which is never expanded into a list."""

    def __init__(self, values: range, position: int, added: Value) -> None:
        self._values, self._position, self._added = values, position, added

    def __len__(self) -> int:
        return len(self._values) + 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[one] for one in index]
        return self._added if index == self._position else self._values[index - (index > self._position)]


def _is_valid_default(default: Values, constraints: Sequence[Where]) -> bool:
    try:
        return all(where.is_satisfied(default) for where in constraints)
    except UsageError:  # a constraint written for the candidates may divide by a default of 0
        return False


def _inserted(values: Sequence[Value], position: int, added: Value) -> Sequence[Value]:
    if isinstance(values, range):
        return _RangeWithExtraValue(values, position, added)
    return [*values[:position], added, *values[position:]]


def _sort_key(value: Value) -> float:
    """Sort null first, then numbers by size, then text in its original order."""
    return float("-inf") if value is None else float("inf") if isinstance(value, str) else value


def _ascending(values: Sequence[Value]) -> Sequence[Value]:
    if isinstance(values, range):
        return values if values.step > 0 else values[::-1]
    return sorted(values, key=_sort_key)


def _find_index(values: Sequence[Value], value: Value) -> tuple[int, bool]:
    """Return a value's index among ascending values, or where to insert it, and whether it is present."""
    if (value is not None or not isinstance(values, range)) and value in values:
        return values.index(value), True
    return bisect.bisect(values, _sort_key(value), key=_sort_key), False
