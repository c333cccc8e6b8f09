"""Observing whether another process uses the GPU."""

from sweep.clock import clock
from sweep.device.monitoring.nvml import GpuMonitor
from sweep.measure.observers.base import Observer
from sweep.measure.timers import Timer
from sweep.model.columns import Row
from sweep.model.warnings import warn

POLL_INTERVAL_S = 0.1  # a CUDA process takes longer than this to start


class SharingObserver(Observer):
    """Warns if another process used the GPU during the timing, or if that could not be determined."""

    subject = "the other processes on the GPU"
    failure_warning = "sharing_unknown"

    def __init__(self, monitor: GpuMonitor) -> None:
        self._monitor = monitor
        self._counts: set[int | None] = set()
        self._polled_at = 0.0

    def before(self, timer: Timer) -> None:
        self._count_processes()

    def invalidates_sample(self, timer: Timer) -> bool:
        if clock.perf_counter() - self._polled_at >= POLL_INTERVAL_S:
            self._count_processes()
        return False

    def after(self, timer: Timer, row: Row) -> None:
        self._count_processes()
        if any(self._counts):
            warn(row, "shared_gpu")
        elif None in self._counts:
            warn(row, "sharing_unknown")

    def _count_processes(self) -> None:
        self._counts.add(self._monitor.other_processes())
        self._polled_at = clock.perf_counter()
