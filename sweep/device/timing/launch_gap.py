"""Keeping the gap between launches as short as a new process has it.

Some things leave an H100 taking 0.18 us longer for every later launch: a large graph that is uploaded and never
launched is one. No query shows that, so a chain of empty kernels is timed. Only a switch to another context undoes it.
"""

from collections.abc import Callable
from contextlib import suppress

from sweep.device import driver

SLOW_ABOVE = 1.1
SAME_CLOCK_ABOVE = 0.97


class LaunchGapProbe:
    """Detects that the gap between launches has grown, and resets it."""

    def __init__(self, time_launches: Callable[[], float], read_clock_hz: Callable[[], float]) -> None:
        """`time_launches` returns the seconds that a fixed chain of empty kernels takes."""
        self._time_launches = time_launches
        self._read_clock_hz = read_clock_hz
        self._quickest_s = self._best_of_five()
        self._clock_hz = read_clock_hz()

    def restore(self) -> None:
        for _ in range(4):  # noise only adds time
            if (seconds := self._time_launches()) <= SLOW_ABOVE * self._quickest_s:
                self._quickest_s = min(self._quickest_s, seconds)
                return
        clock_hz = self._read_clock_hz()
        self._clock_hz = max(self._clock_hz, clock_hz)
        if clock_hz > SAME_CLOCK_ABOVE * self._clock_hz:
            _visit_another_context()
            self._quickest_s = self._best_of_five()  # if that was no cure, it is not tried again

    def _best_of_five(self) -> float:
        return min(self._time_launches() for _ in range(5))


def _visit_another_context() -> None:
    """Make a context and destroy it, which takes a few tenths of a second."""
    with suppress(RuntimeError):  # there may be no room for it
        driver.call("cuCtxDestroy", driver.call("cuCtxCreate", *driver.cuda_13_extra_arguments(), 0, 0))
