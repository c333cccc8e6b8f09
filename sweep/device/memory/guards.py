"""Marked bytes on both sides of the CuPy arrays that a task allocates, which show a write outside them."""

import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cupy
import numpy as np

GUARD_BYTES = 4096  # a multiple of every alignment that CuPy promises
_PAGE, _STARTS_A_PAGE_FROM = 2 * 2**20, 16 * 2**20
# Neighbours differ, or a copy that overruns both its arrays would hide. As floats these are small, so that
# adding to one changes it.
_MARKS = itertools.cycle(range(0xA1, 0xC0))


class Overrun(NamedTuple):
    address: int  # of the array
    size: int
    side: str
    distance: int  # to the farthest byte


class _Guarded:
    """One allocation. It lives as long as the arrays in it."""

    def __init__(self, allocate: Any, size: int) -> None:
        front = _PAGE if size >= _STARTS_A_PAGE_FROM else GUARD_BYTES
        self.start, self.size, self._mark = allocate(front + size + GUARD_BYTES) + front, size, next(_MARKS)
        # NaN, or -1, in place of what an earlier point left here, which may be the right answer.
        self.start.memset_async(0xFF, size)
        self.mark()

    def mark(self) -> None:
        for guard in (self.start - GUARD_BYTES, self.start + self.size):
            guard.memset_async(self._mark, GUARD_BYTES)
        cupy.cuda.get_current_stream().synchronize()  # the task may go on to use another stream

    def overrun(self) -> Overrun | None:
        found = np.empty(GUARD_BYTES, np.uint8)
        for side, guard, outwards in (
            ("past the end", self.start + self.size, 1),
            ("before the start", self.start - GUARD_BYTES, -1),
        ):
            guard.copy_to_host(found.ctypes.data, GUARD_BYTES)
            if (changed := np.flatnonzero(found[::outwards] != self._mark)).size:
                _broken.add(self)
                return Overrun(self.start.ptr, self.size, side, int(changed[-1]) + 1)
        return None


_by_address: "weakref.WeakValueDictionary[int, _Guarded]" = weakref.WeakValueDictionary()
_broken: "weakref.WeakSet[_Guarded]" = weakref.WeakSet()


class Guards:
    """Those of one case."""

    def __init__(self) -> None:
        self._own: weakref.WeakValueDictionary[int, _Guarded] = weakref.WeakValueDictionary()
        self._is_placing = False

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Guard what is allocated meanwhile, unless the task has an allocator of its own."""
        while _broken:
            _broken.pop().mark()
        earlier, allocate = cupy.cuda.get_allocator(), self._allocate
        if getattr(earlier, "__self__", None) is cupy.get_default_memory_pool():
            cupy.cuda.set_allocator(allocate)  # inside using_allocator, a task could not set its own
        self._is_placing = True
        try:
            yield
        finally:
            self._is_placing = False
            if cupy.cuda.get_allocator() is allocate:
                cupy.cuda.set_allocator(earlier)

    def watch(self, arrays: Iterable[Any]) -> None:
        """Watch these arrays too, if they got guards in another point."""
        for array in arrays:
            if guarded := _by_address.get(array.data.mem.ptr):
                self._own[guarded.start.ptr] = guarded

    def addresses(self) -> set[int]:
        return set(self._own)

    def overrun(self) -> Overrun | None:
        return next(filter(None, (guarded.overrun() for guarded in list(self._own.values()))), None)

    def _allocate(self, size: int) -> Any:
        allocate = cupy.get_default_memory_pool().malloc
        if not size or not self._is_placing or cupy.cuda.get_current_stream().is_capturing():
            return allocate(size)
        try:
            guarded = _Guarded(allocate, size)
        except MemoryError:  # the guards must not be what does not fit, nor be counted in the message
            guarded = None
        if guarded is None:
            return allocate(size)
        start = guarded.start
        self._own[start.ptr] = _by_address[start.ptr] = guarded
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start.ptr, size, guarded, start.device_id), 0)
