"""Measuring the energy of one run with the GPU's energy counter."""

import math
import threading
from collections.abc import Callable

import numpy as np

from sweep.clock import clock
from sweep.measure.observers.base import Observer
from sweep.measure.timers import Timer
from sweep.model.columns import Row
from sweep.model.warnings import warn

BATCH_S = 0.01
RAMP_S = 0.15  # the first tick still includes earlier work
MAX_TICK_S = 1.0
POLL_S = 0.001


class EnergyObserver(Observer):
    """Measures the energy of one run by running the case again after its timing.

    The counter changes only every 0.1 s, so the runs are counted between those ticks.
    """

    subject = "the energy"
    failure_warning = "no_energy"

    def __init__(self, read_joules: Callable[[], float | None], seconds: float) -> None:
        self._read_joules = read_joules
        self._seconds = seconds
        self._ticks: list[tuple[float, float]] = []  # when the counter changed, and its new value

    def after(self, timer: Timer, row: Row) -> None:
        if self._read_joules() is not None:
            row["energy_j"] = self._joules_per_run(timer.back_to_back())
            timer.time_batch(1)  # another graph may have used the memory of this timer's result
        if row.get("energy_j") is None:
            warn(row, "no_energy")

    def _joules_per_run(self, timer: Timer) -> float | None:
        """Run the case back to back and return the joules per run, or None if the counter ticked too rarely."""
        batch = math.ceil(BATCH_S / max(timer.time_batch(1).spent_s, 1e-6))
        timer.time_batch(batch)  # may build a graph
        done = threading.Event()
        # A query takes 2 ms, for which the GPU would idle if this thread made it.
        poller = threading.Thread(target=self._poll_counter, args=(done,), name="sweep-energy")
        ends = [clock.perf_counter()]
        poller.start()
        try:
            while not self._is_long_enough() and ends[-1] - ends[0] < self._seconds + 2 * MAX_TICK_S:
                timer.time_batch(batch)
                ends.append(clock.perf_counter())
        finally:
            done.set()
            poller.join()
        ticks = [tick for tick in self._ticks if tick[0] <= ends[-1]]
        if len(ticks) < 2:
            return None
        (first_at, first), (last_at, last) = ticks[0], ticks[-1]
        runs_before, runs_after = np.interp([first_at, last_at], ends, batch * np.arange(len(ends)))
        return float((last - first) / (runs_after - runs_before))

    def _is_long_enough(self) -> bool:
        return len(self._ticks) > 1 and self._ticks[-1][0] - self._ticks[0][0] >= 0.98 * self._seconds

    def _poll_counter(self, done: threading.Event) -> None:
        """Record each change of the energy counter until `done` is set."""
        done.wait(RAMP_S)
        last = self._read_joules()
        while not done.wait(POLL_S):
            if (joules := self._read_joules()) != last and joules is not None:
                self._ticks.append((clock.perf_counter(), last := joules))
