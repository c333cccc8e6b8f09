"""Ask the driver which allocations some addresses lie in, and copy such memory to other addresses."""

import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import cupy

from sweep.device import driver

# A copy lies a multiple of this from its original, so that moving a pointer leaves its low half as it is. In a
# struct, a 32-bit number followed by uninitialised padding can look like a pointer, and must keep its value.
COPY_DISTANCE = 2**32
PAGE_BYTES = 2 * 2**20
_ADDRESSES = range(2**32, 2**57)


class Allocation(NamedTuple):
    """A block of GPU memory as the driver knows it. A framework's pool may keep several arrays in one."""

    start: int
    end: int
    serial: int  # higher for a later allocation


def allocations_at(words: Iterable[int]) -> set[Allocation]:
    """Return the allocations that these 64-bit words point into. Words that are no GPU address are ignored."""
    found: set[Allocation] = set()
    last = None
    for word in sorted({word for word in words if word in _ADDRESSES}):
        if not (last and word < last.end) and (last := _allocation_at(word)):
            found.add(last)
    return found


def next_serial() -> int:
    """Return a serial number above that of every existing allocation, and below that of every later one."""
    memory = cupy.cuda.Memory(1)
    (allocation,) = allocations_at([memory.ptr])
    return allocation.serial


def _allocation_at(address: int) -> Allocation | None:
    cuda = driver.bindings()
    names = ("MEMORY_TYPE", "BUFFER_ID", "RANGE_START_ADDR", "RANGE_SIZE")
    attributes = [getattr(cuda.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}") for name in names]
    values = driver.optional("cuPointerGetAttributes", len(attributes), attributes, address)
    if (
        not values
        or values[0] != cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE
        or not (mapping := _mapping(address))
    ):
        return None
    # An allocator that maps memory itself, like PyTorch's expandable segments, lets an array span mappings.
    serial, reserved_start, reserved_bytes = map(int, values[1:])
    start, end = mapping
    while start > reserved_start and (mapping := _mapping(start - 1)):
        start = mapping[0]
    while end < reserved_start + reserved_bytes and (mapping := _mapping(end)):
        end = mapping[1]
    if start != address:  # each mapping has a number of its own
        serial = int(driver.call("cuPointerGetAttributes", 1, attributes[1:2], start)[0])
    return Allocation(start, end, serial)


def _mapping(address: int) -> tuple[int, int] | None:
    """Return the start and the end of the mapped memory at this address, or None if there is none."""
    found = driver.optional("cuMemGetAddressRange", address)
    return (int(found[0]), int(found[0]) + found[1]) if found else None


class Region(NamedTuple):
    """Allocations in neighbouring pages. They are copied together, so a pointer just outside one stays valid."""

    allocations: tuple[Allocation, ...]

    @property
    def start(self) -> int:
        return self.allocations[0].start // PAGE_BYTES * PAGE_BYTES

    @property
    def end(self) -> int:
        return -(-self.allocations[-1].end // PAGE_BYTES) * PAGE_BYTES

    @property
    def size(self) -> int:
        return self.end - self.start


def regions_of(allocations: Iterable[Allocation]) -> list[Region]:
    regions: list[Region] = []
    for allocation in sorted(allocations):
        region = Region((allocation,))
        if regions and region.start <= regions[-1].end:
            region = Region((*regions.pop().allocations, allocation))
        regions.append(region)
    return regions


class RegionCopy:
    """New memory for a region's allocations, `shift` bytes from them. Raises RuntimeError if there is too little."""

    def __init__(self, region: Region) -> None:
        self.region = region
        cuda, size, offset = driver.bindings(), region.size, region.start % COPY_DISTANCE
        properties, access = cuda.CUmemAllocationProp(), cuda.CUmemAccessDesc()
        properties.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (properties.location, access.location):
            location.type, location.id = (
                cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE,
                cupy.cuda.runtime.getDevice(),
            )
        undo = ExitStack()
        weakref.finalize(self, undo.close).atexit = False
        reserved = int(driver.call("cuMemAddressReserve", offset + size, COPY_DISTANCE, 0, 0))
        undo.callback(driver.optional, "cuMemAddressFree", reserved, offset + size)
        handle = driver.call("cuMemCreate", size, properties, 0)
        undo.callback(driver.optional, "cuMemRelease", handle)
        start = reserved + offset
        driver.call("cuMemMap", start, size, 0, handle, 0)
        undo.callback(driver.optional, "cuMemUnmap", start, size)
        undo.callback(driver.optional, "cuCtxSynchronize")  # unlike cuMemFree, unmapping does not wait
        driver.call("cuMemSetAccess", start, size, [access], 1)
        self.shift = start - region.start

    def fill(self, stream: Any) -> None:
        """Copy what the allocations hold now."""
        for start, end, _ in self.region.allocations:
            driver.call("cuMemcpyDtoDAsync", start + self.shift, start, end - start, stream.ptr)
