"""Waiting out the slow spell after a free.

For about 2.4 ms a GiB after memory is freed, whoever freed it, copies on the GPU are a sixth slower. No query
shows that, so a small copy is timed until it is as quick as it has been.
"""

import math
from typing import Any

import cupy
from cupy.cuda import runtime

from sweep.clock import clock

SLOW_ABOVE = 1.06
LONGEST_S_PER_GIB = 0.004


class FreeSlowdownProbe:
    def __init__(self, stream: Any, l2_bytes: int, memory_bytes: int) -> None:
        self._stream = stream
        self._half = max(l2_bytes, 2**24)
        self._buffer = cupy.cuda.Memory(2 * self._half)
        self._start, self._end = cupy.cuda.Event(), cupy.cuda.Event()
        self._longest_s = LONGEST_S_PER_GIB * memory_bytes / 2**30
        self._quickest_ms = min(self._copy_ms() for _ in range(3))

    def wait(self) -> None:
        deadline = clock.perf_counter() + self._longest_s
        quickest_now = math.inf
        while quickest_now > SLOW_ABOVE * self._quickest_ms:
            quickest_now = min(quickest_now, self._copy_ms())
            if clock.perf_counter() > deadline:  # something else slows the GPU, and may go on doing so
                self._quickest_ms = quickest_now
        self._quickest_ms = min(self._quickest_ms, quickest_now)

    def _copy_ms(self) -> float:
        address = self._buffer.ptr

        def copy() -> None:
            runtime.memcpyAsync(
                address, address + self._half, self._half, runtime.memcpyDeviceToDevice, self._stream.ptr
            )

        for _ in range(2):  # these give the host time to queue the rest
            copy()
        self._start.record(self._stream)
        for _ in range(3):
            copy()
        self._end.record(self._stream)
        self._end.synchronize()
        return float(cupy.cuda.get_elapsed_time(self._start, self._end))
