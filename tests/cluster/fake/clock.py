"""Simulated time, which replaces `sweep.clock` while a fake cluster is connected."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest import mock

from sweep.clock import clock

CLOCK_READ_S = 1e-6  # so that a loop which only watches the clock ends


class FakeClock:
    """A clock that sleeps in no real time. `seconds` counts from its creation."""

    def __init__(self):
        self.seconds = 0.0
        self._created = datetime.now(UTC)

    def sleep(self, seconds):
        self.seconds += seconds

    def _read(self):
        self.seconds += CLOCK_READ_S
        return self.seconds

    def _now(self):
        return self._created + timedelta(seconds=self.seconds)

    def installed(self):
        """Return a context in which the product reads and sleeps by this clock."""
        return mock.patch.multiple(
            clock, monotonic=self._read, perf_counter=self._read, sleep=self.sleep, now=self._now
        )

    @contextmanager
    def in_parallel(self):
        """Rewind the clock after the block, whose work takes place in another simulated process."""
        began = self.seconds
        try:
            yield
        finally:
            self.seconds = began
