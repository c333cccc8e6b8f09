"""The kernels in a run, and the facts of the main one."""

from collections import Counter

from sweep.device.occupancy import KernelLaunch
from sweep.measure.observers.base import Observer
from sweep.measure.timers import Timer
from sweep.model.columns import Row


class Kernels(Observer):
    def __init__(self) -> None:
        self._launches: list[KernelLaunch] | None = None

    @property
    def main(self) -> KernelLaunch | None:
        """The longest launch of the kernel that takes the most time."""
        seconds: Counter[str] = Counter()
        for launch in self._launches or ():
            seconds[launch.name] += launch.seconds  # type: ignore[assignment]
        return max(
            self._launches or (), key=lambda launch: (seconds[launch.name], launch.seconds), default=None
        )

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
