"""Read the GPU's state from NVML. A reading is None if NVML or its query is missing."""

import functools
import math
import os
import statistics
from pathlib import Path
from typing import Any

from sweep.model.columns import Row

POWER_LIMIT, IDLE = "SwPowerCap", "GpuIdle"
_USER_SET_REASONS = ("ApplicationsClocksSetting", "UserDefinedClocks", "DisplayClockSetting")
_PROCESS_LISTS = ("Compute", "Graphics", "MPSCompute")
_LAST_WITH_INSTANT_POWER = (8, 0)  # the A100's compute capability
_POWER_WINDOW_US = 1_000_000


@functools.cache
def _library() -> Any:
    """Return the initialised pynvml module, or None if NVML is unavailable."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:
        return None
    return pynvml


def _query(name: str, *arguments: object) -> Any:
    """Call the named NVML function. Return None if it fails or any argument is None."""
    if (library := _library()) is None or None in arguments:
        return None
    try:
        return getattr(library, name)(*arguments)
    except Exception:  # NVML's own errors, and those of a pynvml that is too old for the query
        return None


def _constant(name: str) -> int | None:
    return getattr(_library(), name, None)


@functools.cache
def _clock_reasons() -> dict[int, str]:
    """Return NVML's name for each bit of its mask of throttle reasons."""
    prefix = "nvmlClocksThrottleReason"
    named = (
        (bit, name.removeprefix(prefix)) for name, bit in vars(_library()).items() if name.startswith(prefix)
    )
    return {bit: name for bit, name in named if bit.bit_count() == 1}


def driver_version() -> str | None:
    version: str | None = _query("nvmlSystemGetDriverVersion")
    return version


def driver_cuda_major() -> int | None:
    """Return the major version of the newest CUDA that the driver can run."""
    version = _query("nvmlSystemGetCudaDriverVersion")
    return version // 1000 if version else None


def _gpus() -> list[Any]:
    return [_query("nvmlDeviceGetHandleByIndex", index) for index in range(_query("nvmlDeviceGetCount") or 0)]


def gpu_names() -> list[str]:
    return [_query("nvmlDeviceGetName", gpu) or "unknown" for gpu in _gpus()]


def oldest_compute_capability() -> int | None:
    """Return the lowest compute capability of this machine's GPUs, as 70 for sm_70, or None if it is unknown."""
    found = [_query("nvmlDeviceGetCudaComputeCapability", gpu) for gpu in _gpus()]
    return min(10 * major + minor for major, minor in found) if found and all(found) else None


def _cuda_device_count() -> int:
    """Count the GPUs through the CUDA driver, for a machine without NVML."""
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
    """Reads one GPU's clocks, power, temperature and processes from NVML."""

    def __init__(self, uuid: str) -> None:
        self._gpu = _query("nvmlDeviceGetHandleByUUID", uuid)
        self._uses_mig = bool((_query("nvmlDeviceGetMigMode", self._gpu) or [0])[0])
        top_mhz = _query("nvmlDeviceGetMaxClockInfo", self._gpu, _constant("NVML_CLOCK_SM"))
        self.top_clock_hz: float = top_mhz * 1e6 if top_mhz else math.inf
        self.own_processes = 1

    def other_processes(self) -> int | None:
        """Return how many processes other than sweep's use the GPU, or None if that is unknown.

        It compares counts, not ids, since in a container NVML reports the host's process ids.
        """
        compute, graphics, under_mps = (
            [process.pid for process in _query(f"nvmlDeviceGet{kind}RunningProcesses", self._gpu) or ()]
            for kind in _PROCESS_LISTS
        )
        if self._uses_mig or not (compute or under_mps):  # NVML does not even list this process
            return None
        # Under MPS the first list holds the server, which must not be counted.
        users = under_mps or compute
        return max(len(users) + len(set(graphics).difference(users)) - self.own_processes, 0)

    def admits_other_processes(self) -> bool:
        """Return whether another process can open a context. In exclusive-process mode, that needs MPS."""
        is_default_mode = not _query("nvmlDeviceGetComputeMode", self._gpu)
        return is_default_mode or bool(_query("nvmlDeviceGetMPSComputeRunningProcesses", self._gpu))

    def _clock_mhz(self, which: str) -> int | None:
        megahertz: int | None = _query("nvmlDeviceGetClockInfo", self._gpu, _constant(f"NVML_CLOCK_{which}"))
        return megahertz

    def sm_clock_hz(self) -> float | None:
        return None if (megahertz := self._clock_mhz("SM")) is None else megahertz * 1e6

    def slowdown_reasons(self) -> set[str] | None:
        """Return NVML's throttle reasons, except clocks that the user set. They lag the clock by up to 0.15 s."""
        bits = _query("nvmlDeviceGetCurrentClocksEventReasons", self._gpu)
        if bits is None:  # its name before driver 535
            bits = _query("nvmlDeviceGetCurrentClocksThrottleReasons", self._gpu)
        if bits is None:
            return None
        each = (1 << index for index in range(bits.bit_length()) if bits >> index & 1)
        return {_clock_reasons().get(bit, hex(bit)) for bit in each}.difference(_USER_SET_REASONS)

    def is_power_limited(self) -> bool:
        return POWER_LIMIT in (self.slowdown_reasons() or ())

    def energy_j(self) -> float | None:
        """Return the GPU's energy counter, which is updated about every 0.1 s."""
        millijoules = _query("nvmlDeviceGetTotalEnergyConsumption", self._gpu)
        return None if millijoules is None else millijoules / 1000

    def power_w(self) -> float | None:
        """Return the mean power over the last second. NVML reports that mean only on GPUs newer than the A100."""
        capability = _query("nvmlDeviceGetCudaComputeCapability", self._gpu)
        if not capability or tuple(capability) <= _LAST_WITH_INSTANT_POWER:
            return self.sampled_power_w()
        milliwatts = _query("nvmlDeviceGetPowerUsage", self._gpu)
        return None if milliwatts is None else milliwatts / 1000

    def sampled_power_w(self) -> float | None:
        """Return the mean of the driver's power samples over the last second, or None if they cover less."""
        _, samples = _query("nvmlDeviceGetSamples", self._gpu, _constant("NVML_TOTAL_POWER_SAMPLES"), 0) or (
            0,
            [],
        )
        milliwatts = {sample.timeStamp: sample.sampleValue.uiVal for sample in samples if sample.timeStamp}
        since = max(milliwatts, default=0) - _POWER_WINDOW_US
        if min(milliwatts, default=0) > since:
            return None
        return statistics.fmean(value for timestamp, value in milliwatts.items() if timestamp > since) / 1000

    def has_clocks_of(self, row: Row) -> bool:
        """Return whether the SM and memory clocks are known to be at least as high as those in `row`."""
        now = self.readings()
        return all(
            (now[key] or 0) >= (row.get(key) or math.inf) for key in ("sm_clock_mhz", "memory_clock_mhz")
        )

    def readings(self) -> Row:
        """Return the current clocks and temperature as result columns."""
        return {
            "sm_clock_mhz": self._clock_mhz("SM"),
            "memory_clock_mhz": self._clock_mhz("MEM"),
            "temperature_c": _query("nvmlDeviceGetTemperature", self._gpu, _constant("NVML_TEMPERATURE_GPU")),
        }
