"""What the harness needs from the hardware. This base is the CPU; `cuda.py` has the GPU."""

import platform
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.device.frameworks.registry import LoadedFrameworks
from sweep.device.monitoring.nvml import GpuMonitor
from sweep.model.columns import Row

if TYPE_CHECKING:
    from sweep.device.monitoring.occupancy import SmLimits
    from sweep.device.timing.event_timer import EventTimer
    from sweep.device.timing.tracer import Tracer


@dataclass(frozen=True)
class Properties:
    """Of the GPU. On `device=cpu`, all but the name and the memory are zero."""

    name: str
    memory_bytes: int
    sm_count: int = 0
    max_threads_per_sm: int = 0
    l2_bytes: int = 0
    clock_hz: float = 0.0
    peak_bytes_per_second: float = 0.0
    compute_capability: tuple[int, int] = (0, 0)


class Backend:
    kind = "cpu"
    xp: Any = np
    stream: Any = None
    event_timer: "EventTimer | None" = None
    tracer: "Tracer | None" = None
    sm_limits: "SmLimits | None" = None
    monitor: GpuMonitor | None = None

    def __init__(self) -> None:
        import psutil

        self._host_memory = psutil.virtual_memory
        self.properties = Properties(platform.machine(), self._host_memory().total)

    def identity(self) -> Row:
        """The columns that say which hardware and software this is."""
        return {"device": self.kind}

    def open(self) -> None:
        """Take up the hardware. Until then the backend only describes it."""
        self.frameworks = LoadedFrameworks(self.stream)

    def close(self) -> None:
        """Leave the process as `open` found it."""
        self.frameworks.close()

    def synchronize(self) -> None:
        """Wait for all work, on every stream."""

    def free_bytes(self) -> int:
        return self._host_memory().available

    def untracked_bytes(self) -> int:
        """The device memory in use that no live array of CuPy's or a framework's accounts for."""
        return 0

    def release_memory(self) -> None:
        """Give back what no array holds."""
        self.frameworks.release_memory()

    def cool_down(self, fully: bool) -> None:
        """Wait until the power limit lets go of the clock, or nearly so."""

    def reset_gpu_state(self) -> None:
        """Undo what earlier work left in the cache and the scheduler, and wait until its frees no longer slow it."""

    def nvtx_range(self, name: str) -> AbstractContextManager[object]:
        """A range of work that a profiler can pick by its name."""
        return nullcontext()
