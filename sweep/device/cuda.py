"""The GPU backend, which uses one GPU through CuPy."""

import ctypes
import functools
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import cupy
from cupy.cuda import runtime

from sweep.clock import clock
from sweep.device import cupy_internals, driver
from sweep.device.backend import Backend, Properties
from sweep.device.monitoring.nvml import GpuMonitor, driver_version
from sweep.device.monitoring.occupancy import SmLimits
from sweep.device.timing.cuda_graph import release_graph_memory
from sweep.device.timing.event_timer import EventTimer
from sweep.device.timing.free_slowdown import FreeSlowdownProbe
from sweep.device.timing.tracer import Tracer
from sweep.model.columns import Row

# After a power-limited kernel the clock has nearly recovered in 0.1 s, and fully in 0.4 s.
FULL_COOL_DOWN_S, BRIEF_COOL_DOWN_S = 0.6, 0.13


@functools.cache
def _timed_stream(index: int) -> Any:
    """Return the timed stream of the current GPU, `index`. It has only one, as frameworks cache memory by stream."""

    class Stream(cupy.cuda.Stream):  # type: ignore[misc]
        @property
        def _as_parameter_(self) -> ctypes.c_void_p:
            return ctypes.c_void_p(self.ptr)

    # A blocking stream: work sent to the default stream during a capture then raises instead of being missed.
    return Stream(non_blocking=False)


class CudaBackend(Backend):
    """The backend for one CUDA device, which must be the current one while the backend is open."""

    kind = "cuda"
    xp = cupy
    monitor: GpuMonitor
    resets_launch_gap = True

    def __init__(self, index: int = 0) -> None:
        self.index = index
        self._gpu = gpu = runtime.getDeviceProperties(index)
        memory_clock_hz = runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryClockRate, index) * 1e3
        # A GPU that shares the host's memory reports a clock and a bus that do not give its bandwidth.
        peak = 0.0 if gpu.get("integrated") else 2 * memory_clock_hz * gpu["memoryBusWidth"] / 8
        self.properties = Properties(
            name=gpu["name"].decode(),
            memory_bytes=gpu["totalGlobalMem"],
            sm_count=gpu["multiProcessorCount"],
            max_threads_per_sm=gpu["maxThreadsPerMultiProcessor"],
            l2_bytes=gpu["l2CacheSize"],
            clock_hz=runtime.deviceGetAttribute(runtime.cudaDevAttrClockRate, index) * 1e3,
            peak_bytes_per_second=peak,
            compute_capability=(gpu["major"], gpu["minor"]),
        )
        self.uuid = gpu_uuid(gpu["uuid"], index)
        self.monitor = GpuMonitor(self.uuid)
        self._is_limited_when_idle = False
        self._free_slowdown_probe: FreeSlowdownProbe | None = None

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
        self.stream = _timed_stream(self.index)
        self.stream.__enter__()  # after only use(), a task's `with stream:` would return to the default
        sizes = (self.properties.l2_bytes, self.properties.memory_bytes)
        if all(sizes) and not self._free_slowdown_probe:
            self._free_slowdown_probe = FreeSlowdownProbe(self.stream, *sizes)
        super().open()
        if event_timer := vars(self).get("event_timer"):  # the backend was open before
            event_timer.frameworks = self.frameworks

    def prepare_thread(self) -> None:
        runtime.setDevice(self.index)
        self.synchronize()  # which makes the context current for calls to the driver
        self.stream.__enter__()
        super().prepare_thread()

    def close(self) -> None:
        super().close()
        self.stream.__exit__(None, None, None)

    @cached_property
    def event_timer(self) -> EventTimer:  # type: ignore[override]
        gpu = self.properties
        return EventTimer(self.stream, gpu.sm_count * gpu.max_threads_per_sm, gpu.l2_bytes, self.frameworks)

    @cached_property
    def tracer(self) -> Tracer | None:  # type: ignore[override]
        """The CUPTI tracer, or None if cupti-python is not installed."""
        with suppress(ImportError):
            return Tracer()
        return None

    @cached_property
    def sm_limits(self) -> SmLimits:  # type: ignore[override]
        gpu = self._gpu
        return SmLimits(
            threads=gpu["maxThreadsPerMultiProcessor"],
            blocks=gpu["maxBlocksPerMultiProcessor"],
            registers=gpu["regsPerMultiprocessor"],
            shared_bytes=gpu["sharedMemPerMultiprocessor"],
            reserved_shared_bytes=gpu["reservedSharedMemPerBlock"],
            shared_unit=128 if gpu["major"] >= 8 else 256,
        )

    def synchronize(self) -> None:
        runtime.deviceSynchronize()

    def free_bytes(self) -> int:
        return int(runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())

    def untracked_bytes(self) -> int:
        free, total = runtime.memGetInfo()
        return int(total - free - cupy.get_default_memory_pool().total_bytes() - self.frameworks.live_bytes())

    def release_memory(self) -> None:
        if tracer := vars(self).get("tracer"):
            tracer.detach()
        super().release_memory()
        if cupy_internals.is_cufft_loaded():
            cupy.fft.config.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        release_graph_memory()

    def cool_down(self, fully: bool) -> None:
        """Wait until the power limit no longer lowers the clock. Without `fully`, wait only briefly."""
        deadline = clock.perf_counter() + (FULL_COOL_DOWN_S if fully else BRIEF_COOL_DOWN_S)
        while (is_limited := self.monitor.is_power_limited()) and not self._is_limited_when_idle:
            if clock.perf_counter() > deadline:
                self._is_limited_when_idle = fully  # do not wait for such a GPU again
                return
            clock.sleep(0.005)
        self._is_limited_when_idle &= is_limited

    def reset_gpu_state(self) -> None:
        if event_timer := vars(self).get("event_timer"):
            tracer = vars(self).get("tracer")
            # CUPTI also slows launches, which the probe would take for a longer gap.
            if (
                self.resets_launch_gap
                and event_timer.launch_gap_probe
                and not (tracer and tracer.is_attached)
            ):
                event_timer.launch_gap_probe.restore()
            event_timer.evict_persisting_lines()
        if self._free_slowdown_probe:
            self._free_slowdown_probe.wait()

    @contextmanager
    def nvtx_range(self, name: str) -> Iterator[None]:
        nvtx = getattr(cupy.cuda, "nvtx", None)  # not every build of CuPy has it
        if nvtx:
            nvtx.RangePush(name)
        try:
            yield
        finally:
            if nvtx:
                nvtx.RangePop()


def gpu_uuid(from_cupy: bytes, index: int = 0) -> str:
    """Format a device's UUID as NVML does.

    CuPy reads the 16 bytes as a C string, so a zero byte truncates them. The driver is then asked instead.
    """
    raw = from_cupy if len(from_cupy) >= 16 else driver.call("cuDeviceGetUuid", index).bytes
    return f"GPU-{uuid.UUID(bytes=raw[:16])}"
