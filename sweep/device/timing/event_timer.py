"""Time GPU work with CUDA events, capture graphs, flush the L2 cache and read the SM clock."""

import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from sweep.clock import clock
from sweep.device import cupy_internals, driver
from sweep.device.frameworks.base import GraphMemory
from sweep.device.frameworks.registry import LoadedFrameworks
from sweep.device.monitoring.occupancy import Launches
from sweep.device.timing.cuda_graph import CudaGraph, GraphEdit
from sweep.device.timing.launch_gap import LaunchGapProbe
from sweep.device.timing.node_times import NodeTimer

_SOURCE = Path(__file__).with_suffix(".cu").read_text()
_UNBLOCKED, _TIMED_OUT, _CYCLES, _NANOSECONDS = range(4)
_BLOCK_THREADS = 512  # divides every GPU's threads per SM
_CLOCK_SPAN_NS = 10_000
_LAUNCH_GAP_KERNELS = 50
_CLEANING_L2_SIZES = 2  # L2 does not always evict its oldest line
_PROFILER_VARIABLES = ("CUDA_INJECTION", "NV_NSIGHT_INJECTION", "NV_SANITIZER_INJECTION")


class EventTimer:
    """Times launches with CUDA events, while a kernel blocks the stream until all of them are queued.

    `unavailable_reason` says why that cannot work in this process, or is None.
    """

    def __init__(self, stream: Any, gpu_threads: int, l2_bytes: int, frameworks: LoadedFrameworks) -> None:
        self._stream = stream
        self._gpu_threads = gpu_threads
        self._l2_bytes = l2_bytes
        self.frameworks = frameworks
        module = cupy.RawModule(code=_SOURCE)
        self._block_kernel = module.get_function("block_stream")
        self._read_clock = module.get_function("read_clock")
        self._eviction_kernels = [module.get_function(name) for name in ("pin_lines", "unpin_lines")]
        self._write_time = module.get_function("write_time")
        self._read_lines = module.get_function("read_lines")
        memory = cupy.cuda.alloc_pinned_memory(4 * 8)
        self._signals = np.frombuffer(memory, np.int64, 4)
        self._signals[:] = 0
        self._signals_address = np.uint64(memory.ptr)
        self._device_flag = cupy.zeros(1, np.int64)
        self._sequence = 0
        self._start, self._end = cupy.cuda.Event(), cupy.cuda.Event()
        # A kernel's first launch loads it, which waits for the GPU and so must not happen on a blocked stream.
        self.time_queued(lambda: None, 0.01)
        self.clock_hz()
        self.unavailable_reason = self._find_unavailable_reason()
        self.launch_gap_probe = None
        if not self.unavailable_reason:
            launch_empty = partial(module.get_function("empty"), (1,), (1,), (), stream=stream)
            launch_empty()
            self._chain = self.capture(launch_empty, _LAUNCH_GAP_KERNELS, nullcontext)
            self.launch_gap_probe = LaunchGapProbe(
                partial(self.time_queued, self._chain.replay, 0.05), self.clock_hz
            )
            self.submission_s = self._time_submission(launch_empty)

    def _time_submission(self, launch: Callable[[], object]) -> float:
        """Return how much longer the host takes for a launch than for its capture in a graph."""

        def time_launch() -> float:
            times = []
            for _ in range(_LAUNCH_GAP_KERNELS):
                began = clock.perf_counter()
                launch()
                times.append(clock.perf_counter() - began)
            return statistics.median(times)

        launched_s = time_launch()
        self._stream.begin_capture()
        try:
            return max(launched_s - time_launch(), 0.0)
        finally:
            runtime.graphDestroy(runtime.streamEndCapture(self._stream.ptr))

    def _find_unavailable_reason(self) -> str | None:
        """Return why timing on a blocked stream cannot work in this process, or None if it can."""
        try:
            driver.bindings()
        except RuntimeError as error:
            return str(error)
        if any(name.startswith(_PROFILER_VARIABLES) for name in os.environ):
            return "a profiler or a sanitizer is attached, which slows every launch"
        for _ in range(3):
            self.time_queued(lambda: None, 0.05)
            if self._signals[_TIMED_OUT] != self._sequence:
                return None
        return "every launch waits for the GPU, as under CUDA_LAUNCH_BLOCKING=1"

    def time_queued(self, enqueue: Callable[[], object], limit_s: float) -> float:
        """Return the GPU seconds of what `enqueue` launches. The stream is blocked meanwhile, up to `limit_s`."""
        with self._block_stream(limit_s):
            self._start.record(self._stream)
            enqueue()
            self._end.record(self._stream)
        self._end.synchronize()
        return float(cupy.cuda.get_elapsed_time(self._start, self._end)) / 1e3

    def time_kernels(self, graph: CudaGraph) -> Launches:
        """Run the graph once, and describe each kernel launch with the time that it takes there."""
        empty_s, overhead_s = self._empty_kernel_and_overhead_s
        return [
            launch and launch._replace(seconds=max((launch.seconds or 0.0) - overhead_s, empty_s))
            for launch in graph.time_kernels(self._node_timer)
        ]

    @cached_property
    def _node_timer(self) -> NodeTimer:
        self._write_time((1,), (1,), (cupy.empty_like(self._device_flag),), stream=self._stream)  # loads it
        function = cupy_internals.function_handle(self._write_time)
        return NodeTimer(self._stream.ptr, function, partial(self.time_queued, limit_s=0.05))

    @cached_property
    def _empty_kernel_and_overhead_s(self) -> tuple[float, float]:
        """The time of an empty kernel in a graph, and the time that `NodeTimer` adds to each node."""
        empty_s = min(self.time_queued(self._chain.replay, 0.05) for _ in range(3)) / _LAUNCH_GAP_KERNELS
        launches = self._chain.time_kernels(self._node_timer)
        times = [launch.seconds for launch in launches if launch and launch.seconds]
        return empty_s, statistics.fmean(times or [empty_s]) - empty_s

    def graph_memory(self) -> GraphMemory:
        """Create the memory pools that one case's graphs allocate from, in CuPy and in each framework."""
        pool, framework_memory = cupy.cuda.MemoryPool(), self.frameworks.graph_memory()

        @contextmanager
        def use() -> Iterator[None]:
            with cupy.cuda.using_allocator(pool.malloc), framework_memory():
                yield

        return use

    def capture(
        self, run: Callable[[], Any], count: int, memory: GraphMemory, edit: GraphEdit | None = None
    ) -> CudaGraph:
        """Capture `count` runs as a CUDA graph. If that fails, raise the error of CUDA or of `run`."""
        return CudaGraph(self._stream, memory, run, count, edit)

    def time_uncaptured(
        self, run: Callable[[], Any], count: int, memory: GraphMemory, limit_s: float
    ) -> float:
        """Return the host seconds that the GPU needs for the work of `count` runs that a capture misses.

        The blocking kernel fills every SM, so kernels on other streams queue behind it instead of running
        while the host launches them. If `run` waits for them, the result is `limit_s`.
        """
        blocks = self._gpu_threads // _BLOCK_THREADS
        runtime.deviceSynchronize()
        with self._block_stream(limit_s, blocks, _BLOCK_THREADS), memory():
            runtime.streamBeginCapture(self._stream.ptr, runtime.streamCaptureModeRelaxed)
            try:
                for _ in range(count):
                    run()
            finally:
                graph = runtime.streamEndCapture(self._stream.ptr)
        unblocked_at = clock.perf_counter()
        runtime.deviceSynchronize()
        seconds = clock.perf_counter() - unblocked_at
        runtime.graphDestroy(graph)
        return limit_s if self._signals[_TIMED_OUT] == self._sequence else seconds

    def evict_persisting_lines(self) -> None:
        """Evict the L2 lines that were loaded with an evict-last policy.

        cuCtxResetPersistingL2Cache is not used, since eight calls of it lengthen the gap between launches.
        """
        if self.unavailable_reason:
            return
        grid = (self._gpu_threads // _BLOCK_THREADS,)
        arguments = (np.uint64(self._flush_buffer.ptr), np.int64(self._l2_bytes // 16))
        for kernel in self._eviction_kernels:
            kernel(grid, (_BLOCK_THREADS,), arguments, stream=self._stream)

    def flush_l2(self) -> None:
        """Clear the L2 cache by overwriting a buffer of its size."""
        self.evict_persisting_lines()
        self._flush_buffer.memset_async(0, self._l2_bytes, self._stream)

    def clean_l2(self) -> None:
        """Clear the L2 cache by reading a larger buffer, so that later work has no dirty lines to write back."""
        self.evict_persisting_lines()
        arguments = (np.uint64(self._zeros.ptr), np.int64(self._zeros.mem.size // 16))
        self._read_lines(
            (self._gpu_threads // _BLOCK_THREADS,), (_BLOCK_THREADS,), arguments, stream=self._stream
        )

    def clock_hz(self) -> float:
        """Measure the current SM clock with a short kernel."""
        arguments = (self._signals_address, np.int64(_CLOCK_SPAN_NS))
        self._read_clock((1,), (1,), arguments, stream=self._stream)
        self._stream.synchronize()
        return float(self._signals[_CYCLES] / self._signals[_NANOSECONDS] * 1e9)

    @cached_property
    def _flush_buffer(self) -> Any:
        """A device buffer of the size of the L2 cache."""
        # It is allocated outside the pool, where it could keep a larger block from being freed.
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(self._l2_bytes), 0)

    @cached_property
    def _zeros(self) -> Any:
        """The device buffer that `clean_l2` reads."""
        zeros = cupy.cuda.MemoryPointer(cupy.cuda.Memory(_CLEANING_L2_SIZES * self._l2_bytes), 0)
        zeros.memset_async(0, zeros.mem.size, self._stream)
        return zeros

    @contextmanager
    def _block_stream(self, limit_s: float, blocks: int = 1, threads: int = 1) -> Iterator[None]:
        """Block the stream with a spinning kernel until the `with` block ends or `limit_s` has passed."""
        self._sequence += 1
        arguments = (
            self._signals_address,
            self._device_flag,
            np.int64(self._sequence),
            np.int64(limit_s * 1e9),
        )
        self._block_kernel((blocks,), (threads,), arguments, stream=self._stream)
        try:
            yield
        finally:
            self._signals[_UNBLOCKED] = self._sequence
