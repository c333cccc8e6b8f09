"""What the harness needs from the hardware. This base is the CPU; `cuda.py` has the GPU."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.api.case import Skip
from sweep.model.columns import Row

if TYPE_CHECKING:
    from sweep.device.stopwatch import Stopwatch


@dataclass(frozen=True)
class Properties:
    """Of the card. On `device=cpu`, all but the name and the memory are zero."""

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
    stopwatch: "Stopwatch | None" = None

    def __init__(self) -> None:
        import psutil

        self._host_memory = psutil.virtual_memory
        self.properties = Properties(platform.machine(), self._host_memory().total)

    def identity(self) -> Row:
        """The columns that say which hardware and software this is."""
        return {"device": self.kind}

    def open(self) -> None:
        """Take up the hardware. Until then the backend only describes it."""

    def synchronize(self) -> None:
        """Wait for all work, on every stream."""

    def free_bytes(self) -> int:
        return self._host_memory().available

    def release_memory(self) -> None:
        """Give back what no array holds."""

    def compile(self, source: str, name: str, options: Sequence[str]) -> Any:
        raise Skip("it needs a CUDA kernel, and device=cpu has none")

    def is_shared(self) -> bool:
        return False

    def is_throttled(self, by_probe: bool) -> bool:
        return False

    def readings(self) -> Row:
        """Clocks, temperature and power, as far as they can be read."""
        return {}
