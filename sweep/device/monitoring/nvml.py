"""A GPU's health, from NVML. Where NVML or one of its queries is missing, the answer is None."""

import functools
import math
import os
import statistics
from pathlib import Path
from typing import Any

from sweep.model.columns import Row

POWER_LIMIT, IDLE = "SwPowerCap", "GpuIdle"
_CHOSEN_BY_THE_USER = ("ApplicationsClocksSetting", "UserDefinedClocks", "DisplayClockSetting")
_PROCESS_LISTS = ("Compute", "Graphics", "MPSCompute")
_LAST_WITH_INSTANT_POWER = (8, 0)  # the A100's compute capability
_POWER_WINDOW_US = 1_000_000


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
    except Exception:  # NVML's own errors, and those of a pynvml that is too old for the query
        return None


def _constant(name: str) -> int | None:
    return getattr(_library(), name, None)


@functools.cache
def _clock_reasons() -> dict[int, str]:
    """NVML's name for each bit that it knows."""
    prefix = "nvmlClocksThrottleReason"
    named = (
        (bit, name.removeprefix(prefix)) for name, bit in vars(_library()).items() if name.startswith(prefix)
    )
    return {bit: name for bit, name in named if bit.bit_count() == 1}


def driver_version() -> str | None:
    version: str | None = _ask("nvmlSystemGetDriverVersion")
    return version


def driver_cuda_major() -> int | None:
    """The newest CUDA that the driver can run."""
    version = _ask("nvmlSystemGetCudaDriverVersion")
    return version // 1000 if version else None


def _gpus() -> list[Any]:
    return [_ask("nvmlDeviceGetHandleByIndex", index) for index in range(_ask("nvmlDeviceGetCount") or 0)]


def gpu_names() -> list[str]:
    return [_ask("nvmlDeviceGetName", gpu) or "unknown" for gpu in _gpus()]


def _cuda_device_count() -> int:
    """For a machine whose driver has no NVML."""
    try:
        from cuda.bindings import driver

        driver.cuInit(0)
        return driver.cuDeviceGetCount()[1] or 0
    except (ImportError, RuntimeError):
        return 0


def visible_gpu_count() -> int:
    """Count the GPUs that this process may use. Device files count too, so that a broken driver is reported."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(_gpus()) or _cuda_device_count() or len(list(Path("/dev").glob("nvidia[0-9]*")))
    if listed is None or not count:
        return count
    named = [name for name in listed.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]
    return len(named) if listed.startswith("MIG") else min(count, len(named))


class GpuMonitor:
    def __init__(self, uuid: str) -> None:
        self._gpu = _ask("nvmlDeviceGetHandleByUUID", uuid)
        self._is_partitioned = bool((_ask("nvmlDeviceGetMigMode", self._gpu) or [0])[0])
        top_mhz = _ask("nvmlDeviceGetMaxClockInfo", self._gpu, _constant("NVML_CLOCK_SM"))
        self.top_clock_hz: float = top_mhz * 1e6 if top_mhz else math.inf
        self.own_processes = 1

    def other_processes(self) -> int | None:
        """Count the others on the GPU: by number, since in a container NVML reports the host's process ids."""
        compute, graphics, under_mps = (
            [process.pid for process in _ask(f"nvmlDeviceGet{kind}RunningProcesses", self._gpu) or ()]
            for kind in _PROCESS_LISTS
        )
        if self._is_partitioned or not (compute or under_mps):  # not even this process shows
            return None
        # Under MPS the server stands in the first list, and it is no neighbour.
        users = under_mps or compute
        return max(len(users) + len(set(graphics).difference(users)) - self.own_processes, 0)

    def admits_other_processes(self) -> bool:
        """Whether another process can open a context. In exclusive-process mode it can only do so through MPS."""
        is_default_mode = not _ask("nvmlDeviceGetComputeMode", self._gpu)
        return is_default_mode or bool(_ask("nvmlDeviceGetMPSComputeRunningProcesses", self._gpu))

    def _clock_mhz(self, which: str) -> int | None:
        megahertz: int | None = _ask("nvmlDeviceGetClockInfo", self._gpu, _constant(f"NVML_CLOCK_{which}"))
        return megahertz

    def sm_clock_hz(self) -> float | None:
        return None if (megahertz := self._clock_mhz("SM")) is None else megahertz * 1e6

    def slowdown_reasons(self) -> set[str] | None:
        """Why the clock is held down, but for a clock that the user set. It lags the clock by up to 0.15 s."""
        bits = _ask("nvmlDeviceGetCurrentClocksEventReasons", self._gpu)
        if bits is None:  # its name before driver 535
            bits = _ask("nvmlDeviceGetCurrentClocksThrottleReasons", self._gpu)
        if bits is None:
            return None
        each = (1 << place for place in range(bits.bit_length()) if bits >> place & 1)
        return {_clock_reasons().get(bit, hex(bit)) for bit in each}.difference(_CHOSEN_BY_THE_USER)

    def is_power_limited(self) -> bool:
        return POWER_LIMIT in (self.slowdown_reasons() or ())

    def energy_j(self) -> float | None:
        """The GPU's energy counter, which moves about every 0.1 s."""
        millijoules = _ask("nvmlDeviceGetTotalEnergyConsumption", self._gpu)
        return None if millijoules is None else millijoules / 1000

    def power_w(self) -> float | None:
        """The mean over the last second. NVML's own reading is that mean only on GPUs newer than the A100."""
        capability = _ask("nvmlDeviceGetCudaComputeCapability", self._gpu)
        if not capability or tuple(capability) <= _LAST_WITH_INSTANT_POWER:
            return self.sampled_power_w()
        milliwatts = _ask("nvmlDeviceGetPowerUsage", self._gpu)
        return None if milliwatts is None else milliwatts / 1000

    def sampled_power_w(self) -> float | None:
        """The mean of the last second of the power samples that the driver keeps, if they go back that far."""
        _, samples = _ask("nvmlDeviceGetSamples", self._gpu, _constant("NVML_TOTAL_POWER_SAMPLES"), 0) or (
            0,
            [],
        )
        milliwatts = {sample.timeStamp: sample.sampleValue.uiVal for sample in samples if sample.timeStamp}
        since = max(milliwatts, default=0) - _POWER_WINDOW_US
        if min(milliwatts, default=0) > since:
            return None
        return statistics.fmean(value for moment, value in milliwatts.items() if moment > since) / 1000

    def has_clocks_of(self, row: Row) -> bool:
        """Whether the clocks are known to be at least those of earlier `readings`."""
        now = self.readings()
        return all(
            (now[key] or 0) >= (row.get(key) or math.inf) for key in ("sm_clock_mhz", "memory_clock_mhz")
        )

    def readings(self) -> Row:
        return {
            "sm_clock_mhz": self._clock_mhz("SM"),
            "memory_clock_mhz": self._clock_mhz("MEM"),
            "temperature_c": _ask("nvmlDeviceGetTemperature", self._gpu, _constant("NVML_TEMPERATURE_GPU")),
        }
