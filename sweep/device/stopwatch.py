"""The CUDA means of timing: events behind a gate, graphs, the L2 flush and the clock probe."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from sweep.device import libcuda
from sweep.device.backend import Properties

_SOURCE = Path(__file__).with_suffix(".cu").read_text()
_OPENED, _EXPIRED, _CYCLES, _NANOSECONDS = range(4)
_FILLING_THREADS = 512  # divides every card's threads per SM
_CLOCK_SPAN_NS = 10_000


class Recording:
    """`count` calls of a function as a CUDA graph."""

    def __init__(self, stream: Any, pool: Any, run: Callable[[], Any], count: int) -> None:
        self._stream = stream
        # The graph goes on using what `run` allocated and freed, so nothing else may draw on that pool.
        self._pool = pool
        with cupy.cuda.using_allocator(pool.malloc):
            stream.begin_capture()
            try:
                for _ in range(count):
                    self.returned = run()
            except BaseException:
                with suppress(Exception):
                    stream.end_capture()
                raise
            self._graph = stream.end_capture()
        self.nodes = libcuda.graph_node_count(self._graph.graph)
        self._graph.upload(stream)

    def replay(self) -> None:
        self._graph.launch(self._stream)


class Stopwatch:
    def __init__(self, stream: Any, properties: Properties) -> None:
        self._stream = stream
        self._properties = properties
        module = cupy.RawModule(code=_SOURCE)
        self._gate = module.get_function("gate")
        self._read_clock = module.get_function("read_clock")
        memory = cupy.cuda.alloc_pinned_memory(4 * 8)
        self._signals = np.frombuffer(memory, np.int64, 4)
        self._signals[:] = 0
        self._signals_address = np.uint64(memory.ptr)
        self._relay = cupy.zeros(1, np.int64)
        self._ticket = 0
        self._start, self._end = cupy.cuda.Event(), cupy.cuda.Event()
        # A kernel's first launch loads it, which waits for the card and so must not happen behind the gate.
        self.time_queued(lambda: None, 1.0)
        self.clock_hz()

    def time_queued(self, enqueue: Callable[[], object], limit_s: float) -> float:
        """Device seconds for what `enqueue` launches. The stream is held meanwhile, up to `limit_s`."""
        with self._held(limit_s):
            self._start.record(self._stream)
            enqueue()
            self._end.record(self._stream)
        self._end.synchronize()
        return float(cupy.cuda.get_elapsed_time(self._start, self._end)) / 1e3

    def new_pool(self) -> Any:
        return cupy.cuda.MemoryPool()

    def record(self, run: Callable[[], Any], count: int, pool: Any) -> Recording:
        """Raises whatever CUDA or `run` raises when `run` cannot be captured."""
        return Recording(self._stream, pool, run, count)

    def time_uncaptured(self, run: Callable[[], Any], count: int, pool: Any, limit_s: float) -> float:
        """Host seconds until the card is idle, for the part of `count` runs that a capture lets through.

        The gate fills every SM, so kernels on other streams pile up behind it instead of hiding in the
        time that the host takes to launch them. A `run` that waits for them gives `limit_s`.
        """
        blocks = self._properties.sm_count * (self._properties.max_threads_per_sm // _FILLING_THREADS)
        runtime.deviceSynchronize()
        with self._held(limit_s, blocks, _FILLING_THREADS), cupy.cuda.using_allocator(pool.malloc):
            runtime.streamBeginCapture(self._stream.ptr, runtime.streamCaptureModeRelaxed)
            try:
                for _ in range(count):
                    run()
            finally:
                graph = runtime.streamEndCapture(self._stream.ptr)
        opened = time.perf_counter()
        runtime.deviceSynchronize()
        seconds = time.perf_counter() - opened
        runtime.graphDestroy(graph)
        return limit_s if self._signals[_EXPIRED] == self._ticket else seconds

    def flush_l2(self) -> None:
        self._l2_sized.memset_async(0, self._properties.l2_bytes, self._stream)

    def clock_hz(self) -> float:
        """The SM clock as it is now."""
        arguments = (self._signals_address, np.int64(_CLOCK_SPAN_NS))
        self._read_clock((1,), (1,), arguments, stream=self._stream)
        self._stream.synchronize()
        return float(self._signals[_CYCLES] / self._signals[_NANOSECONDS] * 1e9)

    @cached_property
    def _l2_sized(self) -> Any:
        # Outside the pool, where it could pin a larger block that it was cut from.
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(self._properties.l2_bytes), 0)

    @contextmanager
    def _held(self, limit_s: float, blocks: int = 1, threads: int = 1) -> Iterator[None]:
        self._ticket += 1
        arguments = (self._signals_address, self._relay, np.int64(self._ticket), np.int64(limit_s * 1e9))
        self._gate((blocks,), (threads,), arguments, stream=self._stream)
        try:
            yield
        finally:
            self._signals[_OPENED] = self._ticket
