"""Detect out-of-bounds writes with guard bytes on both sides of each CuPy array that a task allocates."""

import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cupy
import numpy as np

GUARD_BYTES = 4096  # a multiple of every alignment that CuPy promises
_PAGE, _MIN_PAGE_ALIGNED_BYTES = 2 * 2**20, 16 * 2**20
# Consecutive allocations get different patterns, or a copy that overruns both its arrays would go unnoticed.
# As floats the patterns are small, so that adding to one changes it.
_PATTERNS = itertools.cycle(range(0xA1, 0xC0))


class Overrun(NamedTuple):
    """A write outside an array, found in its guard bytes."""

    address: int  # of the array
    size: int
    side: str
    distance: int  # to the farthest byte


class _GuardedAllocation:
    """One allocation with guard bytes on both sides. It lives as long as the arrays in it."""

    def __init__(self, allocate: Any, size: int) -> None:
        front = _PAGE if size >= _MIN_PAGE_ALIGNED_BYTES else GUARD_BYTES
        self.start, self.size, self._pattern = (
            allocate(front + size + GUARD_BYTES) + front,
            size,
            next(_PATTERNS),
        )
        # Fill it with NaN or -1, since what an earlier point left here may be the right answer.
        self.start.memset_async(0xFF, size)
        self.write_guards()

    def write_guards(self) -> None:
        """Fill both guards with this allocation's pattern."""
        for guard in (self.start - GUARD_BYTES, self.start + self.size):
            guard.memset_async(self._pattern, GUARD_BYTES)
        cupy.cuda.get_current_stream().synchronize()  # the task may go on to use another stream

    def overrun(self) -> Overrun | None:
        """Return the write that changed one of the guards, or None if both are intact."""
        found = np.empty(GUARD_BYTES, np.uint8)
        for side, guard, outwards in (
            ("past the end", self.start + self.size, 1),
            ("before the start", self.start - GUARD_BYTES, -1),
        ):
            guard.copy_to_host(found.ctypes.data, GUARD_BYTES)
            if (changed := np.flatnonzero(found[::outwards] != self._pattern)).size:
                _overwritten.add(self)
                return Overrun(self.start.ptr, self.size, side, int(changed[-1]) + 1)
        return None


_by_address: "weakref.WeakValueDictionary[int, _GuardedAllocation]" = weakref.WeakValueDictionary()
_overwritten: "weakref.WeakSet[_GuardedAllocation]" = weakref.WeakSet()


class Guards:
    """The guarded allocations of one case."""

    def __init__(self) -> None:
        self._allocations: weakref.WeakValueDictionary[int, _GuardedAllocation] = (
            weakref.WeakValueDictionary()
        )
        self._is_guarding = False

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Add guards to what is allocated inside the block, unless the task has its own allocator."""
        while _overwritten:
            _overwritten.pop().write_guards()
        earlier, allocate = cupy.cuda.get_allocator(), self._allocate
        if getattr(earlier, "__self__", None) is cupy.get_default_memory_pool():
            cupy.cuda.set_allocator(allocate)  # inside using_allocator, a task could not set its own
        self._is_guarding = True
        try:
            yield
        finally:
            self._is_guarding = False
            if cupy.cuda.get_allocator() is allocate:
                cupy.cuda.set_allocator(earlier)

    def watch(self, arrays: Iterable[Any]) -> None:
        """Also check these arrays, if another point allocated them with guards."""
        for array in arrays:
            if guarded := _by_address.get(array.data.mem.ptr):
                self._allocations[guarded.start.ptr] = guarded

    def addresses(self) -> set[int]:
        """Return the start address of each guarded array."""
        return set(self._allocations)

    def overrun(self) -> Overrun | None:
        """Return the first out-of-bounds write found in any of the guards, or None."""
        return next(filter(None, (guarded.overrun() for guarded in list(self._allocations.values()))), None)

    def _allocate(self, size: int) -> Any:
        """Allocate with guards where that is possible, and otherwise without."""
        allocate = cupy.get_default_memory_pool().malloc
        if not size or not self._is_guarding or cupy.cuda.get_current_stream().is_capturing():
            return allocate(size)
        try:
            guarded = _GuardedAllocation(allocate, size)
        except MemoryError:  # retry without guards, so that they neither cause the error nor count in it
            guarded = None
        if guarded is None:
            return allocate(size)
        start = guarded.start
        self._allocations[start.ptr] = _by_address[start.ptr] = guarded
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start.ptr, size, guarded, start.device_id), 0)
