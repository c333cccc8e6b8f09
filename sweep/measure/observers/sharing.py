"""Whether another process is on the GPU."""

from sweep.clock import clock
from sweep.device.monitoring.nvml import GpuMonitor
from sweep.measure.observers.base import Observer
from sweep.measure.timers import Timer
from sweep.model.columns import Row
from sweep.model.warnings import warn

LOOK_EVERY_S = 0.1  # a CUDA process takes longer than this to start


class SharingObserver(Observer):
    subject = "the other processes on the GPU"
    failure_warning = "sharing_unknown"

    def __init__(self, monitor: GpuMonitor) -> None:
        self._monitor = monitor
        self._counts: set[int | None] = set()
        self._looked_at = 0.0

    def before(self, timer: Timer) -> None:
        self._look()

    def invalidates_sample(self, timer: Timer) -> bool:
        if clock.perf_counter() - self._looked_at >= LOOK_EVERY_S:
            self._look()
        return False

    def after(self, timer: Timer, row: Row) -> None:
        self._look()
        if any(self._counts):
            warn(row, "shared_gpu")
        elif None in self._counts:
            warn(row, "sharing_unknown")

    def _look(self) -> None:
        self._counts.add(self._monitor.other_processes())
        self._looked_at = clock.perf_counter()
