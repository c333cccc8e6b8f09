"""Detecting that data has changed, without keeping a copy of it."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from sweep.device.memory.arrays import ArrayView, is_array, is_jax_array, view_of
from sweep.measure.check.nested import find_leaves

SUMS = 509  # a prime, so that the rows of a matrix do not line up with them
FETCHED_BYTES = 1 << 16  # up to here, a copy to the host costs no more than a kernel
SAMPLED_BYTES = 1 << 20
FEW_SUMS = 5


class _ArrayChecksums(NamedTuple):
    """The checksums of one array, and its size in 8-byte words."""

    sums: Any  # neighbouring words add to different sums, which separates a few changes from many
    words: int


class Fingerprint:
    """A summary of the arrays, numbers and text in a value, which changes when they do.

    Without `is_thorough`, it reads only a megabyte, evenly spread, of a larger array on the host.
    """

    def __init__(self, value: Any, xp: Any, is_thorough: bool = True) -> None:
        self._parts: dict[tuple[Any, ...], Any] = {}
        for path, part in find_leaves(value, xp).items():
            if view := mutable_view(part, xp):
                self._parts[path] = _array_checksums(view, is_thorough)
            elif is_jax_array(part):
                self._parts[path] = id(part)
            elif not is_array(part, xp) and not isinstance(part, memoryview):
                self._parts[path] = part if part == part else "NaN"

    def first_change(self, earlier: "Fingerprint") -> tuple[Any, ...] | None:
        """Return the path of the first part that differs from `earlier`, or None."""
        for path in self._parts | earlier._parts:
            now, then = self._parts.get(path, ...), earlier._parts.get(path, ...)
            if type(now) is not type(then) or (
                _changed_sums(now, then) if isinstance(now, _ArrayChecksums) else now != then
            ):
                return path
        return None

    def is_rewritten(self, earlier: "Fingerprint") -> bool:
        """Return whether some array has changed in more than a few of its elements."""
        return any(
            _changed_sums(now, then) > min(FEW_SUMS, now.words // 2)
            for path, now in self._parts.items()
            if isinstance(now, _ArrayChecksums)
            and isinstance(then := earlier._parts.get(path), _ArrayChecksums)
        )


def views_in(value: Any, xp: Any) -> list[ArrayView]:
    """Return a view of each mutable array inside the value."""
    return [view for part in find_leaves(value, xp).values() if (view := mutable_view(part, xp))]


def mutable_view(part: Any, xp: Any) -> ArrayView | None:
    """Return a view of a mutable array, or None for anything else, such as a sparse tensor."""
    is_buffer = isinstance(part, bytearray | memoryview) and not isinstance(memoryview(part).obj, bytes)
    if (
        not (is_buffer or is_array(part, xp))
        or is_jax_array(part)
        or "sparse" in str(getattr(part, "layout", ""))
    ):
        return None
    try:
        return view_of(part, xp)
    except (TypeError, RuntimeError):
        return None


def _changed_sums(now: _ArrayChecksums, then: _ArrayChecksums) -> int:
    """Return how many checksums differ, which is all of them if the size has changed."""
    return (
        int(np.count_nonzero(now.sums != then.sums))
        if now.words == then.words and len(now.sums) == len(then.sums)
        else SUMS
    )


def _array_checksums(view: ArrayView, is_thorough: bool) -> _ArrayChecksums:
    view = view.without_broadcast()  # which may be far larger than its memory
    count = view.data.nbytes // 8
    if view.is_on_device and view.data.nbytes > FETCHED_BYTES:
        from sweep.device.memory import array_kernels

        return _ArrayChecksums(array_kernels.fingerprint(view.data), count)
    array = view.on_host()
    data = np.empty(0, np.uint8) if array.dtype.hasobject else array.ravel("K").view(np.uint8)
    whole = data.size - data.size % (8 * SUMS)
    rows, rest = data[:whole].view(np.uint64).reshape(-1, SUMS), data[whole:]
    sample = np.ascontiguousarray(rows[:: max(1, whole // SAMPLED_BYTES)])
    sums = np.zeros(SUMS + 1, np.uint64)
    sums.view(np.uint8)[: rest.size] = rest
    sums[:SUMS] += (rows if is_thorough else sample).sum(axis=0)
    sums[SUMS] = zlib.crc32(sample.reshape(-1).data)  # sums alone would miss some reorderings
    return _ArrayChecksums(sums, count)
