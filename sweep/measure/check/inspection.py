"""Everything that is checked about one case, from its set-up to its row."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sweep.api.case import Case
from sweep.device.backend import Backend
from sweep.device.cache import InputCache
from sweep.measure.check.outputs import Checker
from sweep.model.columns import Row


class Inspection:
    """Its checks raise WrongOutputError. `when` completes their message, as in "before timing"."""

    def __init__(self, backend: Backend, cache: InputCache, verify: str) -> None:
        self._backend = backend
        self._cache = cache
        self._verify = verify
        self._checker: Checker | None = None

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Surround the call of the task's function. Several inspections may be alive at once."""
        yield

    def watch(self, case: Case) -> None:
        """Take note of the case, before its first run."""
        if self._verify != "off" and case.expected is not None:
            self._checker = Checker(case, self._backend)

    @property
    def checks_output(self) -> bool:
        return self._checker is not None

    def spoil(self, returned: Any) -> None:
        """Overwrite the output, given what the last run returned, so that only real work can pass."""
        if self._checker:
            self._checker.spoil(returned)

    def check_output(self, returned: Any, when: str) -> None:
        if self._checker:
            self._checker.check(returned, when)

    def check_surroundings(self, when: str) -> None:
        """Check what `run` must leave alone. Called after the first run and after the last."""

    def describe(self, row: Row) -> None:
        """Add the check's columns and warnings to an `ok` row."""
        row["verified"] = bool(self._checker and self._checker.sees_the_run)
