"""Measure the most GPU memory that a piece of code has allocated at once."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import cupy

from sweep.device.frameworks.registry import LoadedFrameworks


class PeakMemory(cupy.cuda.MemoryHook):  # type: ignore[misc]
    """After its `with` block, `bytes` holds the sum of the peaks in CuPy's pools and in each framework's.

    It is None if one of them is unknown. Memory that was allocated before the block does not count.
    """

    name = "sweep"

    def __init__(self, frameworks: LoadedFrameworks) -> None:
        self.bytes: int | None = None
        self._frameworks = frameworks
        self._read_frameworks: Callable[[], int | None] = lambda: None
        self._allocated = self._peak = 0

    def __enter__(self) -> Self:
        with suppress(KeyError, RuntimeError):  # an allocator that keeps no such statistics
            self._read_frameworks = self._frameworks.track_peak_memory()
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if not any(error) and (in_frameworks := self._read_frameworks()) is not None:
            self.bytes = self._peak + in_frameworks

    def malloc_postprocess(self, mem_size: int, mem_ptr: int, **_: int) -> None:
        if mem_ptr:
            self._allocated += mem_size
            self._peak = max(self._peak, self._allocated)

    def free_postprocess(self, mem_size: int, **_: int) -> None:
        self._allocated -= mem_size


def allocates_from_pool() -> bool:
    """Return whether CuPy's allocator is a memory pool, since no other one reports to a hook."""
    return isinstance(getattr(cupy.cuda.get_allocator(), "__self__", None), cupy.cuda.MemoryPool)
