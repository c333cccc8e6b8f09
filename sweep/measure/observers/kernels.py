"""Observing the kernels that a run launches."""

from collections import defaultdict

from sweep.device.monitoring.occupancy import KernelLaunch, Launches
from sweep.measure.observers.base import Observer
from sweep.measure.timers import Timer
from sweep.model.columns import Row


class KernelObserver(Observer):
    """Adds the number of kernels in a run to the row, and the resources and occupancy of the main one."""

    subject = "the kernel facts"

    def __init__(self) -> None:
        self._launches: Launches | None = None

    @property
    def main(self) -> KernelLaunch | None:
        """The longest launch of the kernel that takes the most time, or None if that is not known."""
        launches = list(filter(None, self._launches or ()))
        if not launches or len(launches) < len(self._launches or ()):
            return None
        if any(launch.seconds is None for launch in launches):
            return launches[0] if len(set(launches)) == 1 else None
        by_kernel = defaultdict(list)
        for launch in launches:  # without names, launches with the same resources count as one kernel
            by_kernel[launch.name or launch._replace(seconds=None)].append(launch)
        slowest = max(by_kernel.values(), key=lambda group: sum(map(_seconds, group)))
        return max(slowest, key=_seconds)

    def before(self, timer: Timer) -> None:
        if self._launches is None:
            self._launches = timer.kernels()

    def after(self, timer: Timer, row: Row) -> None:
        if self._launches is not None:
            row["kernel_count"] = len(self._launches)
        if (main := self.main) and (limits := timer.backend.sm_limits):
            row |= {
                "kernel_name": main.name,
                "registers": main.registers,
                "local_bytes": main.local_bytes,
                "shared_bytes": main.shared_bytes,
                "occupancy": limits.occupancy(main),
                "sm_fraction": min(main.blocks / timer.backend.properties.sm_count, 1.0),
            }


def _seconds(launch: KernelLaunch) -> float:
    return launch.seconds or 0.0
