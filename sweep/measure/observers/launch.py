"""Observing what it takes to issue one run: the host's time, and GPU memory."""

from contextlib import AbstractContextManager, nullcontext

from sweep.measure.observers.base import Observer
from sweep.measure.timers import SelfTimer, Timer, TraceTimer
from sweep.model.columns import Row

MAX_RUNS, BUDGET_S = 8, 1e-3
MAX_RUN_S = 0.5  # a longer run is not repeated for these readings


class LaunchObserver(Observer):
    """Adds `launch_s` and `peak_memory_bytes`. The capture of a graph gives both; without one, they take more runs."""

    subject = "the launch time and the peak memory"

    def after(self, timer: Timer, row: Row) -> None:
        if replay := timer.replay:
            row |= {"launch_s": replay.launch_s, "peak_memory_bytes": replay.peak_memory_bytes}
        elif not isinstance(timer, SelfTimer) and row["median_s"] <= MAX_RUN_S:
            from sweep.device.memory.peak_memory import PeakMemory, allocates_from_pool

            peak = PeakMemory(timer.backend.frameworks)
            launch_s = _time_launch(timer, peak)
            if allocates_from_pool() and not timer.wait:  # JAX has an allocator of its own
                row["peak_memory_bytes"] = peak.bytes
            if not isinstance(timer, TraceTimer):  # CUPTI slows every launch
                for _ in range(min(int(BUDGET_S / row["median_s"]), MAX_RUNS)):
                    launch_s = min(launch_s, _time_launch(timer, nullcontext()))
                row["launch_s"] = launch_s


def _time_launch(timer: Timer, around_run: AbstractContextManager[object]) -> float:
    """Do one run, and return the seconds until `run` returned."""
    timer.returned = None
    timer.reset()
    with around_run:
        began = timer.clock()
        timer.returned = timer.case.run()
        seconds = timer.clock() - began
    if timer.wait:
        timer.wait(timer.returned)
    timer.backend.synchronize()
    return seconds
