"""From rows to what the search understands: settings and their costs."""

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
    """The column to minimise. A metric's name is known only once a row has it."""

    def __init__(self, word: str | None) -> None:
        self.word = word or TIME
        self._key: str | None = None if word else TIME
        self._rows_without = 0
        if self.word in COLUMNS_BY_KEY:  # no metric can have this name, so a bad choice is refused at once
            column_key(self.word, ())

    @property
    def key(self) -> str:
        return self._key or self.word

    @property
    def is_time(self) -> bool:
        return self._key == TIME

    def cost(self, row: Row) -> float:
        """Infinite for a row that is not ok, or has no such number."""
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
        """Stop a search whose first rows give it nothing to minimise."""
        self._rows_without += row["status"] == Status.OK and self.cost(row) == math.inf
        if self._key is None and self._rows_without >= MAX_ROWS_WITHOUT_A_VALUE:
            remedy = "set energy.time=1s" if self._key_in(row) == ENERGY else "choose another column"
            raise UsageError(f"tune.by={self.word} holds no number in the first rows; {remedy}")

    def _key_in(self, row: Row) -> str:
        return column_key(self.word, [name for name in row if name not in COLUMNS_BY_KEY])


class SettingReader:
    """Finds a row's setting. It goes by the values' text, as a column of mixed kinds is stored as text."""

    def __init__(self, space: Space) -> None:
        self._candidates = space.candidates
        self._found: dict[tuple[str, str], int] = {}

    def setting(self, row: Row) -> Setting | None:
        """None when a value is no candidate."""
        setting = tuple(self._index(name, row.get(name)) for name in self._candidates)
        return None if -1 in setting else setting

    def _index(self, name: str, value: Any) -> int:
        key = (name, as_text(value))
        if key not in self._found:
            values = self._candidates[name]
            places: Iterable[int] = range(len(values))
            if isinstance(value, int | float) and isinstance(values[-1], int | float):  # it may be very long
                places = [bisect.bisect_left(values, value, hi=len(values) - 1, key=_size)]
            self._found[key] = next((place for place in places if as_text(values[place]) == key[1]), -1)
        return self._found[key]


def _size(value: Any) -> Any:
    return -math.inf if value is None else value
