"""The CUDA means of timing: events behind a gate, graphs, the L2 flush and the clock probe."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from sweep.clock import clock
from sweep.device import driver
from sweep.device.frameworks.base import GraphMemory
from sweep.device.frameworks.registry import LoadedFrameworks
from sweep.device.timing.cuda_graph import CudaGraph
from sweep.device.timing.launch_gap import LaunchGapProbe

_SOURCE = Path(__file__).with_suffix(".cu").read_text()
_OPENED, _EXPIRED, _CYCLES, _NANOSECONDS = range(4)
_FILLING_THREADS = 512  # divides every GPU's threads per SM
_CLOCK_SPAN_NS = 10_000
_LAUNCH_GAP_KERNELS = 50
_SET_BY_TOOLS = ("CUDA_INJECTION", "NV_NSIGHT_INJECTION", "NV_SANITIZER_INJECTION")


class EventTimer:
    def __init__(self, stream: Any, gpu_threads: int, l2_bytes: int, frameworks: LoadedFrameworks) -> None:
        self._stream = stream
        self._gpu_threads = gpu_threads
        self._l2_bytes = l2_bytes
        self._frameworks = frameworks
        module = cupy.RawModule(code=_SOURCE)
        self._block_kernel = module.get_function("gate")
        self._read_clock = module.get_function("read_clock")
        self._evicting = [module.get_function(name) for name in ("pin_lines", "unpin_lines")]
        memory = cupy.cuda.alloc_pinned_memory(4 * 8)
        self._signals = np.frombuffer(memory, np.int64, 4)
        self._signals[:] = 0
        self._signals_address = np.uint64(memory.ptr)
        self._relay = cupy.zeros(1, np.int64)
        self._ticket = 0
        self._start, self._end = cupy.cuda.Event(), cupy.cuda.Event()
        # A kernel's first launch loads it, which waits for the GPU and so must not happen behind the gate.
        self.time_queued(lambda: None, 0.01)
        self.clock_hz()
        self.unavailable_reason = self._find_obstacle()
        self.launch_gap_probe = None
        if not self.unavailable_reason:
            launch_empty = partial(module.get_function("empty"), (1,), (1,), (), stream=stream)
            launch_empty()
            chain = self.capture(launch_empty, _LAUNCH_GAP_KERNELS, nullcontext)
            self.launch_gap_probe = LaunchGapProbe(
                partial(self.time_queued, chain.replay, 0.05), self.clock_hz
            )

    def _find_obstacle(self) -> str | None:
        """Say why events behind the gate cannot time anything in this process, if they cannot."""
        try:
            driver.bindings()
        except RuntimeError as error:
            return str(error)
        if any(name.startswith(_SET_BY_TOOLS) for name in os.environ):
            return "a profiler or a sanitizer is attached, which slows every launch"
        for _ in range(3):
            self.time_queued(lambda: None, 0.05)
            if self._signals[_EXPIRED] != self._ticket:
                return None
        return "every launch waits for the GPU, as under CUDA_LAUNCH_BLOCKING=1"

    def time_queued(self, enqueue: Callable[[], object], limit_s: float) -> float:
        """Device seconds for what `enqueue` launches. The stream is held meanwhile, up to `limit_s`."""
        with self._block_stream(limit_s):
            self._start.record(self._stream)
            enqueue()
            self._end.record(self._stream)
        self._end.synchronize()
        return float(cupy.cuda.get_elapsed_time(self._start, self._end)) / 1e3

    def graph_memory(self) -> GraphMemory:
        """Make the memory for one case's graphs to allocate from."""
        pool, of_frameworks = cupy.cuda.MemoryPool(), self._frameworks.graph_memory()

        @contextmanager
        def use() -> Iterator[None]:
            with cupy.cuda.using_allocator(pool.malloc), of_frameworks():
                yield

        return use

    def capture(self, run: Callable[[], Any], count: int, memory: GraphMemory) -> CudaGraph:
        """Capture `count` runs. Raises whatever CUDA or `run` raises when that cannot be done."""
        return CudaGraph(self._stream, memory, run, count)

    def time_uncaptured(
        self, run: Callable[[], Any], count: int, memory: GraphMemory, limit_s: float
    ) -> float:
        """Host seconds until the GPU is idle, for the part of `count` runs that a capture lets through.

        The gate fills every SM, so kernels on other streams pile up behind it instead of hiding in the
        time that the host takes to launch them. A `run` that waits for them gives `limit_s`.
        """
        blocks = self._gpu_threads // _FILLING_THREADS
        runtime.deviceSynchronize()
        with self._block_stream(limit_s, blocks, _FILLING_THREADS), memory():
            runtime.streamBeginCapture(self._stream.ptr, runtime.streamCaptureModeRelaxed)
            try:
                for _ in range(count):
                    run()
            finally:
                graph = runtime.streamEndCapture(self._stream.ptr)
        opened = clock.perf_counter()
        runtime.deviceSynchronize()
        seconds = clock.perf_counter() - opened
        runtime.graphDestroy(graph)
        return limit_s if self._signals[_EXPIRED] == self._ticket else seconds

    def evict_persisting_lines(self) -> None:
        """Push out of L2 what was loaded with an evict-last policy.

        Not by cuCtxResetPersistingL2Cache: eight calls of that lengthen the gap between launches.
        """
        if self.unavailable_reason:
            return
        grid = (self._gpu_threads // _FILLING_THREADS,)
        arguments = (np.uint64(self._l2_sized.ptr), np.int64(self._l2_bytes // 16))
        for kernel in self._evicting:
            kernel(grid, (_FILLING_THREADS,), arguments, stream=self._stream)

    def flush_l2(self) -> None:
        self.evict_persisting_lines()
        self._l2_sized.memset_async(0, self._l2_bytes, self._stream)

    def clock_hz(self) -> float:
        """The SM clock as it is now."""
        arguments = (self._signals_address, np.int64(_CLOCK_SPAN_NS))
        self._read_clock((1,), (1,), arguments, stream=self._stream)
        self._stream.synchronize()
        return float(self._signals[_CYCLES] / self._signals[_NANOSECONDS] * 1e9)

    @cached_property
    def _l2_sized(self) -> Any:
        # Outside the pool, where it could pin a larger block that it was cut from.
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(self._l2_bytes), 0)

    @contextmanager
    def _block_stream(self, limit_s: float, blocks: int = 1, threads: int = 1) -> Iterator[None]:
        self._ticket += 1
        arguments = (self._signals_address, self._relay, np.int64(self._ticket), np.int64(limit_s * 1e9))
        self._block_kernel((blocks,), (threads,), arguments, stream=self._stream)
        try:
            yield
        finally:
            self._signals[_OPENED] = self._ticket
