"""Keep the gap between launches as short as it is in a new process.

Some operations, such as uploading a large graph and never launching it, add 0.18 us to every later launch on
an H100. No query shows that, so a chain of empty kernels is timed. Only a switch to another context undoes it.
"""

from collections.abc import Callable
from contextlib import suppress

from sweep.device import driver

SLOWDOWN_RATIO = 1.1
SAME_CLOCK_RATIO = 0.97


class LaunchGapProbe:
    """Detects that the gap between launches has grown, and resets it."""

    def __init__(self, time_launches: Callable[[], float], read_clock_hz: Callable[[], float]) -> None:
        """`time_launches` returns the seconds that a fixed chain of empty kernels takes."""
        self._time_launches = time_launches
        self._read_clock_hz = read_clock_hz
        self._best_s = self._best_of_five()
        self._clock_hz = read_clock_hz()

    def restore(self) -> None:
        """Reset the gap between launches if it has grown, by creating and destroying a CUDA context.

        Nothing is done if a lower clock explains the slower launches.
        """
        for _ in range(4):  # noise only adds time
            if (seconds := self._time_launches()) <= SLOWDOWN_RATIO * self._best_s:
                self._best_s = min(self._best_s, seconds)
                return
        clock_hz = self._read_clock_hz()
        self._clock_hz = max(self._clock_hz, clock_hz)
        if clock_hz > SAME_CLOCK_RATIO * self._clock_hz:
            _switch_context()
            self._best_s = self._best_of_five()  # so that a switch that did not help is not repeated

    def _best_of_five(self) -> float:
        return min(self._time_launches() for _ in range(5))


def _switch_context() -> None:
    """Create a CUDA context and destroy it, which takes a few tenths of a second."""
    with suppress(RuntimeError):  # there may be too little memory for it
        gpu = driver.call("cuCtxGetDevice")
        driver.call("cuCtxDestroy", driver.call("cuCtxCreate", *driver.cuda_13_extra_arguments(), 0, gpu))
