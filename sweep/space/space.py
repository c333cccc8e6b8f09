"""The settings of a problem's tuning axes that a search may try."""

import bisect
import random
from collections.abc import Mapping, Sequence
from typing import Any

from sweep.errors import UsageError
from sweep.model.point import Setting, Value
from sweep.space.product import Product
from sweep.space.terms import Values
from sweep.space.where import Where


class Space:
    def __init__(
        self,
        candidates: Mapping[str, Sequence[Value]],
        constraints: Sequence[Where] = (),
        fixed: Values | None = None,
        default: Values | None = None,
    ) -> None:
        """Span the candidates, and the default if it is valid. `fixed` has the problem's other axes.

        A default that is no candidate, such as threads=0 for "choose for me", joins as that one setting.
        """
        given = {name: _ascending(values) for name, values in candidates.items()}
        self._product = Product(given, constraints, fixed or {})
        self._definition = given, [where.title for where in constraints]
        self.candidates = dict(given)
        self.default: Setting | None = None
        self._added_at: list[int | None] = [None] * len(given)
        if default is not None and _meets({**(fixed or {}), **default}, constraints):
            places = [_place(values, default[name]) for name, values in given.items()]
            self.default = tuple(index for index, _ in places)
            self._added_at = [None if is_there else index for index, is_there in places]
            for (name, values), index in zip(given.items(), self._added_at, strict=True):
                if index is not None:
                    self.candidates[name] = _inserted(values, index, default[name])
        self._has_added = any(index is not None for index in self._added_at)

    def values(self, setting: Setting) -> dict[str, Value]:
        return {
            name: values[index]
            for (name, values), index in zip(self.candidates.items(), setting, strict=True)
        }

    def is_valid(self, setting: Setting) -> bool:
        if not self._has_added:
            return self._product.is_valid(setting)
        if any(index == added for index, added in zip(setting, self._added_at, strict=True)):
            return setting == self.default
        return self._product.is_valid(self._shifted(setting, -1))

    def sample(self, count: int, rng: random.Random) -> list[Setting]:
        """Draw distinct valid settings, near uniformly. Fewer than `count` are all that a bounded effort finds."""
        settings = self._product.sample(count, rng)
        if self._has_added:
            settings = [self._shifted(setting, 1) for setting in settings]
        if self.default is not None and len(settings) < count and self.default not in settings:
            settings.append(self.default)
        return settings

    def is_empty(self) -> bool:
        return self.default is None and not self._product.sample(1, random.Random(0))

    def has_same_settings(self, other: "Space") -> bool:
        return self._definition == other._definition

    def unmet_constraints(self) -> str:
        """Name the constraints that make it empty."""
        return self._product.unmet_constraints()

    def _shifted(self, setting: Setting, step: int) -> Setting:
        """Move indices past the default's added values, from the product's to the candidates' or back."""
        return tuple(
            index + step * (added is not None and index >= added)
            for index, added in zip(setting, self._added_at, strict=True)
        )


class _RangeWithOneMore(Sequence[Value]):
    def __init__(self, values: range, place: int, added: Value) -> None:
        self._values, self._place, self._added = values, place, added

    def __len__(self) -> int:
        return len(self._values) + 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[one] for one in index]
        return self._added if index == self._place else self._values[index - (index > self._place)]


def _meets(default: Values, constraints: Sequence[Where]) -> bool:
    try:
        return all(where.is_satisfied(default) for where in constraints)
    except UsageError:  # they may be written for the candidates alone, and divide by a default of 0
        return False


def _inserted(values: Sequence[Value], place: int, added: Value) -> Sequence[Value]:
    if isinstance(values, range):
        return _RangeWithOneMore(values, place, added)
    return [*values[:place], added, *values[place:]]


def _order(value: Value) -> float:
    """Rank a value: null first, then numbers by size. Words all rank last, and so keep their order."""
    return float("-inf") if value is None else float("inf") if isinstance(value, str) else value


def _ascending(values: Sequence[Value]) -> Sequence[Value]:
    if isinstance(values, range):
        return values if values.step > 0 else values[::-1]
    return sorted(values, key=_order)


def _place(values: Sequence[Value], value: Value) -> tuple[int, bool]:
    """Find where a value is among ascending ones, or where it belongs, and say whether it is there."""
    if (value is not None or not isinstance(values, range)) and value in values:
        return values.index(value), True
    return bisect.bisect(values, _order(value), key=_order), False
