"""The one GPU that Ray made visible to this process, through CuPy."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cupy
from cupy.cuda import runtime

from sweep.device import libcuda
from sweep.device.backend import Backend, Properties
from sweep.device.nvml import CardMonitor, driver_version
from sweep.device.stopwatch import Stopwatch
from sweep.model.columns import Row

# Boost clocks wander above this share of the card's rated clock without anything being wrong.
THROTTLED_BELOW = 0.75


class CudaBackend(Backend):
    kind = "cuda"
    xp = cupy

    def __init__(self) -> None:
        card = runtime.getDeviceProperties(0)
        memory_clock_hz = runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryClockRate, 0) * 1e3
        self.properties = Properties(
            name=card["name"].decode(),
            memory_bytes=card["totalGlobalMem"],
            sm_count=card["multiProcessorCount"],
            max_threads_per_sm=card["maxThreadsPerMultiProcessor"],
            l2_bytes=card["l2CacheSize"],
            clock_hz=runtime.deviceGetAttribute(runtime.cudaDevAttrClockRate, 0) * 1e3,
            peak_bytes_per_second=2 * memory_clock_hz * card["memoryBusWidth"] / 8,
            compute_capability=(card["major"], card["minor"]),
        )
        self.uuid = libcuda.device_uuid(card["uuid"])
        self._monitor = CardMonitor(self.uuid)

    def identity(self) -> Row:
        major, minor = divmod(runtime.runtimeGetVersion() // 10, 100)
        return {
            "device": self.kind,
            "gpu_name": self.properties.name,
            "gpu_uuid": self.uuid,
            "peak_bytes_per_second": self.properties.peak_bytes_per_second or None,
            "l2_bytes": self.properties.l2_bytes,
            "driver_version": driver_version(),
            "cuda_version": f"{major}.{minor}",
            "cupy_version": cupy.__version__,
        }

    def open(self) -> None:
        # A blocking stream: work sent to the default stream during a capture is then an error, not a loss.
        self._stream = cupy.cuda.Stream(non_blocking=False)
        self._stream.__enter__()  # after a mere use(), a task's `with stream:` would return to the default

    @cached_property
    def stopwatch(self) -> Stopwatch:  # type: ignore[override]
        return Stopwatch(self._stream, self.properties)

    def synchronize(self) -> None:
        runtime.deviceSynchronize()

    def free_bytes(self) -> int:
        return int(runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())

    def release_memory(self) -> None:
        self._stream.use()  # the last task may have left a stream of its own current
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()

    def compile(self, source: str, name: str, options: Sequence[str]) -> Any:
        if "<" in name or "::" in name:
            return cupy.RawModule(code=source, options=tuple(options), name_expressions=[name]).get_function(
                name
            )
        kernel = cupy.RawKernel(source, name, tuple(options))
        kernel.compile()
        return kernel

    def is_shared(self) -> bool:
        # Counted, not matched by process id: inside a container NVML reports the host's ids.
        return self._monitor.process_count() > 1

    def is_throttled(self, by_probe: bool) -> bool:
        """The probe is a kernel, cheap enough for every sample. Without it, an idle card's clock is no fault."""
        clock_hz = self.stopwatch.clock_hz() if by_probe else self._monitor.sm_clock_hz()
        is_slow = clock_hz is not None and clock_hz < THROTTLED_BELOW * self.properties.clock_hz
        return is_slow and self._monitor.is_held_back(counting_idleness=by_probe)

    def readings(self) -> Row:
        return self._monitor.readings()
