"""The interface of an observer, and the group that calls a point's observers."""

from collections.abc import Callable, Sequence

from sweep.errors import one_line
from sweep.measure.timers import Timer
from sweep.model.columns import Row
from sweep.model.warnings import add_note, warn


class Observer:
    """Takes readings while a point is timed, and adds them to its row. One observer serves all the point's cases."""

    subject: str  # what it reads, for the message when that fails
    failure_warning: str | None = None

    def before(self, timer: Timer) -> None:
        """Take a reading before a case is sampled."""

    def invalidates_sample(self, timer: Timer) -> bool:
        """Take a reading after a sample, and return whether the sample should be retaken."""
        return False

    def after(self, timer: Timer, row: Row) -> None:
        """Add columns and warnings to the row, which has its times already. The case may be run further."""


class ObserverGroup:
    """Calls a point's observers. One that raises is not called again, and the row's message says so."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self._failures: dict[Observer, str] = {}

    def before(self, timer: Timer) -> None:
        for observer in self._observers:
            self._attempt(observer, observer.before, timer)

    def invalidates_sample(self, timer: Timer) -> bool:
        verdicts = [
            self._attempt(observer, observer.invalidates_sample, timer) for observer in self._observers
        ]
        return any(verdicts)

    def after(self, timer: Timer, row: Row) -> None:
        earlier_failures = len(self._failures)
        for observer in self._observers:
            self._attempt(observer, observer.after, timer, row)
        if len(self._failures) > earlier_failures:
            # A run may have stopped halfway. Another one completes the output, or raises if the case is at fault.
            timer.time_batch(1)
        for observer, cause in self._failures.items():
            add_note(row, f"{observer.subject} could not be read ({cause})")
            if observer.failure_warning:
                warn(row, observer.failure_warning)

    def _attempt(self, observer: Observer, method: Callable[..., object], *arguments: object) -> object:
        """Call an observer's method unless the observer has failed before, and record any exception."""
        if observer not in self._failures:
            try:
                return method(*arguments)
            except Exception as error:
                self._failures[observer] = f"{type(error).__name__}: {one_line(error)}"
        return None
