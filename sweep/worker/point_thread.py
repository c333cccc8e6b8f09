"""A thread on which the code of one point runs.

PyTorch keeps the cuDNN plan that a convolution's shape got first, whatever `cudnn.benchmark` says later, and has no
way to clear those plans. But each thread has its own, so a point on a new thread starts with none.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sweep.device.backend import Backend

T = TypeVar("T")


class PointThread:
    """Calls functions on a new thread, while the caller waits."""

    def __init__(self, backend: Backend) -> None:
        self._executor = ThreadPoolExecutor(1, "sweep-point")
        self._variables = contextvars.copy_context()  # such as Triton's allocator
        self._thread: threading.Thread | None = None
        self._thread = self.call(threading.current_thread)
        self.call(backend.prepare_thread)

    def call(self, function: Callable[[], T]) -> T:
        """Return the function's result, or raise its exception."""
        if threading.current_thread() is self._thread:
            return function()
        errors: list[BaseException] = []

        def attempt() -> list[T]:
            try:
                return [self._variables.run(function)]
            except BaseException as error:  # raised below, so that its traceback lacks the executor's frames
                errors.append(error)
                return []

        if results := self._executor.submit(attempt).result():
            return results[0]
        raise errors.pop()

    def close(self) -> None:
        self._executor.shutdown()
