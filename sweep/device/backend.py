"""The interface to the hardware, with its CPU implementation. `cuda.py` has the GPU one."""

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
    """The GPU's specifications. On `device=cpu`, all but the name and the memory are zero."""

    name: str
    memory_bytes: int
    sm_count: int = 0
    max_threads_per_sm: int = 0
    l2_bytes: int = 0
    clock_hz: float = 0.0
    peak_bytes_per_second: float = 0.0
    compute_capability: tuple[int, int] = (0, 0)


class Backend:
    """The hardware operations that measuring needs. This base class implements them for the CPU."""

    kind = "cpu"
    xp: Any = np
    stream: Any = None
    event_timer: "EventTimer | None" = None
    tracer: "Tracer | None" = None
    sm_limits: "SmLimits | None" = None
    monitor: GpuMonitor | None = None
    keeps_caches = False  # whether the process is the user's, whose caches must stay as they are

    def __init__(self) -> None:
        import psutil

        self._host_memory = psutil.virtual_memory
        self.properties = Properties(platform.machine(), self._host_memory().total)

    def identity(self) -> Row:
        """Return the result columns that identify the hardware and the software versions."""
        return {"device": self.kind}

    def open(self) -> None:
        """Prepare the device for running work. Before this call, the backend can only describe it."""
        self.frameworks = LoadedFrameworks(self.stream, self.keeps_caches)

    def prepare_thread(self) -> None:
        """Prepare the current thread, which is not the one that called `open`, for running work until it ends."""
        self.frameworks.prepare_thread()

    def close(self) -> None:
        """Undo what `open` did to this process."""
        self.frameworks.close()

    def synchronize(self) -> None:
        """Wait for all work, on every stream."""

    def free_bytes(self) -> int:
        return self._host_memory().available

    def untracked_bytes(self) -> int:
        """Return the device memory in use that neither CuPy's pool nor a framework accounts for."""
        return 0

    def release_memory(self) -> None:
        """Free the cached memory that no array uses."""
        self.frameworks.release_memory()

    def cool_down(self, fully: bool) -> None:
        """Wait until the power limit no longer throttles the clock. Without `fully`, wait only briefly."""

    def reset_gpu_state(self) -> None:
        """Evict persisting L2 lines, reset the launch gap, and wait out the slowdown after a large free."""

    def nvtx_range(self, name: str) -> AbstractContextManager[object]:
        """Mark the enclosed work with a named NVTX range, which a profiler can select."""
        return nullcontext()
