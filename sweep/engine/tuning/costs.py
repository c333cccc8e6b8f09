"""Converting rows to the settings and costs that the search works with."""

import bisect
import math
from collections.abc import Iterable
from typing import Any

from sweep.analysis.rows import ENERGY, TIME, as_number, column_key
from sweep.errors import UsageError
from sweep.model.columns import COLUMNS_BY_KEY, Row
from sweep.model.point import Setting
from sweep.model.status import Status
from sweep.model.units import as_text
from sweep.space.space import Space

MAX_ROWS_WITHOUT_A_VALUE = 3


class Objective:
    """The column that the search minimises. A metric's key is resolved from the first row that has it."""

    def __init__(self, word: str | None) -> None:
        self.word = word or TIME
        self._key: str | None = None if word else TIME
        self._rows_without_value = 0
        if self.word in COLUMNS_BY_KEY:  # no metric can have this name, so a bad choice is refused at once
            column_key(self.word, ())

    @property
    def key(self) -> str:
        return self._key or self.word

    @property
    def is_time(self) -> bool:
        return self._key == TIME

    def cost(self, row: Row) -> float:
        """Return the row's value of the objective, or infinity if the row is not ok or has no such number."""
        if row["status"] != Status.OK:
            return math.inf
        try:
            key = self._key or self._key_in(row)
        except UsageError:
            return math.inf
        if (value := as_number(row.get(key))) is None:
            return math.inf
        self._key = key
        return float(value)

    def check(self, row: Row) -> None:
        """Raise UsageError if the first few ok rows have no number for the objective."""
        self._rows_without_value += row["status"] == Status.OK and self.cost(row) == math.inf
        if self._key is None and self._rows_without_value >= MAX_ROWS_WITHOUT_A_VALUE:
            remedy = "set energy.time=1s" if self._key_in(row) == ENERGY else "choose another column"
            raise UsageError(f"tune.by={self.word} holds no number in the first rows; {remedy}")

    def _key_in(self, row: Row) -> str:
        return column_key(self.word, [name for name in row if name not in COLUMNS_BY_KEY])


class SettingReader:
    """Finds a row's setting. Values are compared as text, since a column of mixed types is stored as text."""

    def __init__(self, space: Space) -> None:
        self._candidates = space.candidates
        self._found: dict[tuple[str, str], int] = {}

    def setting(self, row: Row) -> Setting | None:
        """Return the row's setting, or None if one of its values is not a candidate."""
        setting = tuple(self._index(name, row.get(name)) for name in self._candidates)
        return None if -1 in setting else setting

    def _index(self, name: str, value: Any) -> int:
        """Return the index of a value among an axis's candidates, or -1."""
        key = (name, as_text(value))
        if key not in self._found:
            values = self._candidates[name]
            indices: Iterable[int] = range(len(values))
            if isinstance(value, int | float) and isinstance(values[-1], int | float):  # the list may be long
                indices = [bisect.bisect_left(values, value, hi=len(values) - 1, key=_sort_key)]
            self._found[key] = next((index for index in indices if as_text(values[index]) == key[1]), -1)
        return self._found[key]


def _sort_key(value: Any) -> Any:
    return -math.inf if value is None else value
