"""Make captured runs use copies of their data, by moving the pointers in the arguments of their nodes."""

from collections.abc import Iterable, Sequence
from typing import Any

import cupy
import numpy as np

from sweep.device import driver
from sweep.device.memory.allocations import Allocation, Region, RegionCopy, allocations_at, regions_of
from sweep.device.memory.arrays import ArrayView
from sweep.device.timing.graph_nodes import Layout, NodeArguments

_TABLE_BYTES = 512  # the smallest block of CuPy's and PyTorch's pools
_MIN_LOW_HALF = 2**24  # a word with less may be a pair of 32-bit indices


class DataCopy:
    """A copy of the allocations that a run's arguments point into.

    Allocations from the serial number `first_temporary` on were made by `run` itself. They are not copied, since
    a program's allocator also gives every run the same memory.
    """

    def __init__(self, stream: Any, first_temporary: int) -> None:
        self._stream = stream
        self._first_temporary = first_temporary
        self._copies: dict[Region, RegionCopy] = {}
        self._temporaries: set[Allocation] = set()
        # The pointers of the last moved run, each with the bytes up to the end of its allocation.
        self._pointers: list[tuple[int, int]] = []

    def move(self, nodes: Sequence[int]) -> None:
        """Point the nodes of one run to this copy. Raise RuntimeError if that cannot be done."""
        layouts: dict[int, Layout] = {}
        arguments = [NodeArguments(node, layouts) for node in nodes]
        given = {word for node in arguments for word in node.words.tolist()}
        allocations = allocations_at(given)
        temporaries = {one for one in allocations if one.serial >= self._first_temporary}
        self._temporaries |= temporaries
        regions = regions_of(allocations - temporaries)
        for region in set(regions) - set(self._copies):
            self._copies[region] = RegionCopy(region)
            self._copies[region].fill(self._stream)
        self._pointers = [
            (word + self._shift(word, regions, temporaries), end - word)
            for start, end, _ in allocations
            for word in given
            if start <= word < end
        ]
        for node in arguments:
            words = node.words.tolist()
            moved = [word + self._shift(word, regions, temporaries) for word in words]
            if moved != words:
                node.words[:] = moved
                node.store()

    def fill(self) -> None:
        """Copy what the original allocations hold now."""
        for copy in self._copies.values():
            copy.fill(self._stream)

    def copy_back(self, view: ArrayView) -> None:
        """Overwrite an array with its copy, if it has one."""
        array = view.data
        if shift := self._shift(view.address, self._copies, self._temporaries):
            memory = cupy.cuda.UnownedMemory(view.address + shift, array.nbytes, self, array.device.id)
            array[...] = cupy.ndarray(
                array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0), array.strides
            )

    def holds_addresses(self) -> bool:
        """Return whether an argument of the last run points to the address of data that is not a copy.

        Call it after that run, which may write a table or a TMA descriptor from its own arguments.
        """
        stored: list[int] = []
        for address, room in self._pointers:
            words = np.zeros(min(room, _TABLE_BYTES) // 8, np.uint64)
            driver.optional("cuMemcpyDtoH", words.ctypes.data, address, words.nbytes)
            stored += words[(words % 16 == 0) & (words % 2**32 >= _MIN_LOW_HALF)].tolist()
        return any(one.serial < self._first_temporary for one in allocations_at(stored))

    def _shift(self, word: int, regions: Iterable[Region], temporaries: Iterable[Allocation]) -> int:
        """Return how far a word must move. A pointer to the end of a region moves with the region."""
        for region in regions:
            if region.start <= word <= region.end:
                is_temporary = any(one.start <= word < one.end for one in temporaries)
                return 0 if is_temporary else self._copies[region].shift
        return 0
