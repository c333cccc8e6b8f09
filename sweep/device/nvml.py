"""A card's health, from NVML. Where NVML or one of its queries is missing, the answer is left out."""

import functools
import os
from pathlib import Path
from typing import Any

from sweep.device import libcuda
from sweep.model.columns import Row

_IDLE = 0x01
# Power cap, hardware slowdown, software and hardware thermal slowdown, power brake.
_HELD_BACK = 0x04 | 0x08 | 0x20 | 0x40 | 0x80
_SM_CLOCK, _MEMORY_CLOCK, _DIE_SENSOR = 1, 2, 0


@functools.cache
def _library() -> Any:
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:
        return None
    return pynvml


def _ask(query: str, *arguments: object) -> Any:
    if (library := _library()) is None or None in arguments:
        return None
    try:
        return getattr(library, query)(*arguments)
    except library.NVMLError:
        return None


def driver_version() -> str | None:
    version: str | None = _ask("nvmlSystemGetDriverVersion")
    return version


def driver_cuda_major() -> int | None:
    """The newest CUDA that the driver can run."""
    version = _ask("nvmlSystemGetCudaDriverVersion")
    return version // 1000 if version else None


def gpu_names() -> list[str]:
    indices = range(_ask("nvmlDeviceGetCount") or 0)
    return [_ask("nvmlDeviceGetName", _ask("nvmlDeviceGetHandleByIndex", i)) or "unknown" for i in indices]


def visible_gpu_count() -> int:
    """Device files count too, so that a card with a broken driver is reported rather than passed over."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(gpu_names()) or libcuda.device_count() or len(list(Path("/dev").glob("nvidia[0-9]*")))
    if listed is None or not count:
        return count
    named = [name for name in listed.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]
    return len(named) if listed.startswith("MIG") else min(count, len(named))


class CardMonitor:
    def __init__(self, uuid: str) -> None:
        self._card = _ask("nvmlDeviceGetHandleByUUID", uuid)

    def process_count(self) -> int:
        return len(_ask("nvmlDeviceGetComputeRunningProcesses", self._card) or ())

    def sm_clock_hz(self) -> float | None:
        megahertz = _ask("nvmlDeviceGetClockInfo", self._card, _SM_CLOCK)
        return None if megahertz is None else megahertz * 1e6

    def is_held_back(self, counting_idleness: bool) -> bool:
        """False for a clock that the user fixed low; True when NVML cannot say."""
        reasons = _ask("nvmlDeviceGetCurrentClocksEventReasons", self._card)
        return reasons is None or bool(reasons & (_HELD_BACK | _IDLE * counting_idleness))

    def readings(self) -> Row:
        milliwatts = _ask("nvmlDeviceGetPowerUsage", self._card)
        return {
            "sm_clock_mhz": _ask("nvmlDeviceGetClockInfo", self._card, _SM_CLOCK),
            "memory_clock_mhz": _ask("nvmlDeviceGetClockInfo", self._card, _MEMORY_CLOCK),
            "temperature_c": _ask("nvmlDeviceGetTemperature", self._card, _DIE_SENSOR),
            "power_w": None if milliwatts is None else milliwatts / 1000,
        }
