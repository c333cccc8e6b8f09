"""Wait out the slowdown that follows a large free.

For about 2.4 ms per GiB after any process frees memory, copies on the GPU are a sixth slower. No query
shows that, so a small copy is timed until it is as fast as before.
"""

import math
from typing import Any

import cupy
from cupy.cuda import runtime

from sweep.clock import clock

SLOWDOWN_RATIO = 1.06
MAX_WAIT_S_PER_GIB = 0.004


class FreeSlowdownProbe:
    """Detects the slowdown after a free by timing a device-to-device copy."""

    def __init__(self, stream: Any, l2_bytes: int, memory_bytes: int) -> None:
        self._stream = stream
        self._copy_bytes = max(l2_bytes, 2**24)
        self._buffer = cupy.cuda.Memory(2 * self._copy_bytes)
        self._start, self._end = cupy.cuda.Event(), cupy.cuda.Event()
        self._max_wait_s = MAX_WAIT_S_PER_GIB * memory_bytes / 2**30
        self._best_ms = min(self._copy_ms() for _ in range(3))

    def wait(self) -> None:
        """Repeat the copy until it is nearly as fast as its best time, or until the longest slowdown has passed."""
        deadline = clock.perf_counter() + self._max_wait_s
        best_now = math.inf
        while best_now > SLOWDOWN_RATIO * self._best_ms:
            best_now = min(best_now, self._copy_ms())
            if clock.perf_counter() > deadline:  # something else slows the GPU, and may go on doing so
                self._best_ms = best_now
        self._best_ms = min(self._best_ms, best_now)

    def _copy_ms(self) -> float:
        """Return the milliseconds that three copies take."""
        address = self._buffer.ptr

        def copy() -> None:
            runtime.memcpyAsync(
                address,
                address + self._copy_bytes,
                self._copy_bytes,
                runtime.memcpyDeviceToDevice,
                self._stream.ptr,
            )

        for _ in range(2):  # these give the host time to queue the rest
            copy()
        self._start.record(self._stream)
        for _ in range(3):
            copy()
        self._end.record(self._stream)
        self._end.synchronize()
        return float(cupy.cuda.get_elapsed_time(self._start, self._end))
