"""Observing the kernels that a run launches."""

from collections import defaultdict

from sweep.device.monitoring.occupancy import KernelLaunch, Launches
from sweep.measure.observers.base import Observer
from sweep.measure.timers import Timer
from sweep.model.columns import Row


class KernelObserver(Observer):
    """Adds the kernels of a run and their times to the row, and the resources and occupancy of the main one."""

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
            row |= _names_and_times(self._launches)
        if (main := self.main) and (limits := timer.backend.sm_limits):
            row |= {
                "kernel_name": main.name,
                "registers": main.registers,
                "local_bytes": main.local_bytes,
                "shared_bytes": main.shared_bytes,
                "occupancy": limits.occupancy(main),
                "sm_fraction": min(main.blocks / timer.backend.properties.sm_count, 1.0),
            }


def _names_and_times(launches: Launches) -> Row:
    """Return the distinct kernels with the total time of each, as far as all launches have a name and a time."""
    totals: dict[str, float] = defaultdict(float)
    for launch in launches:
        if not launch or not launch.name:
            return {}
        totals[launch.name] += _seconds(launch)
    names = sorted(totals, key=lambda name: -totals[name])
    if all(launch and launch.seconds is not None for launch in launches):
        return {"kernel_names": names, "kernel_times_s": [totals[name] for name in names]}
    return {"kernel_names": names} if len(names) == 1 else {}  # the order of several is unknown


def _seconds(launch: KernelLaunch) -> float:
    return launch.seconds or 0.0
