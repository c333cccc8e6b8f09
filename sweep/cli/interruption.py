"""This module turns Ctrl-C and SIGTERM into a single KeyboardInterrupt."""

import signal
from types import FrameType

from sweep.clock import clock

# Signals often come in pairs, from the terminal and a wrapper. The second must not interrupt the saving of rows.
GRACE_S = 5.0


class Interruption:
    """A context in which SIGINT and SIGTERM raise KeyboardInterrupt, at most once in `GRACE_S` seconds."""

    def __init__(self) -> None:
        self.signal_number: int = signal.SIGINT
        self._raised_at: float | None = None

    def __enter__(self) -> "Interruption":
        self._previous_handlers = {
            number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)
        }
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._raised_at is None or clock.monotonic() - self._raised_at > GRACE_S:
            self.signal_number, self._raised_at = number, clock.monotonic()
            raise KeyboardInterrupt
