"""A file-like writer into device memory, through pinned staging buffers."""

from typing import Any

import numpy as np


class _HostBuffer:
    """A staging buffer for `device=cpu`, where the destination is a NumPy array."""

    def __init__(self, destination: Any, size: int) -> None:
        self._destination = destination
        self.memory = memoryview(bytearray(size))

    def send(self, offset: int, size: int) -> None:
        self.send_direct(offset, self.memory[:size])

    def send_direct(self, offset: int, data: memoryview) -> None:
        self._destination[offset : offset + len(data)] = data

    def wait(self) -> None:
        """Do nothing, because host copies are synchronous."""


class _PinnedBuffer:
    """A staging buffer in pinned host memory, which is copied to the device asynchronously."""

    def __init__(self, destination: Any, size: int, cupy: Any) -> None:
        self._runtime = cupy.cuda.runtime
        self._destination = destination.data.ptr
        self._stream = cupy.cuda.get_current_stream()
        self._sent = cupy.cuda.Event(disable_timing=True)
        self._pinned = cupy.cuda.alloc_pinned_memory(max(size, 1))
        self.memory = np.frombuffer(self._pinned, np.uint8, size).data

    def send(self, offset: int, size: int) -> None:
        """Start copying the buffer's first `size` bytes to `offset` in the destination."""
        kind = self._runtime.memcpyHostToDevice
        self._runtime.memcpyAsync(self._destination + offset, self._pinned.ptr, size, kind, self._stream.ptr)
        self._sent.record(self._stream)

    def send_direct(self, offset: int, data: memoryview) -> None:
        """Copy `data` to the device after the staged copies, and return when `data` can be reused."""
        address = np.frombuffer(data, np.uint8).ctypes.data
        self._runtime.memcpy(self._destination + offset, address, len(data), self._runtime.memcpyHostToDevice)

    def wait(self) -> None:
        """Wait until the last copy has finished, so that the buffer can be filled again."""
        self._sent.synchronize()


class Staging:
    """A writer's staging memory. With `overlap` it has two halves: one is filled while the other is copied.

    Two whole buffers would lose more in the CPU's cache than the overlap gains.
    Pinning memory is slow, so this is created separately from the writers that use it.
    """

    def __init__(self, xp: Any, destination: Any, buffer_bytes: int, overlap: bool) -> None:
        self.capacity: int = destination.nbytes
        self.buffer_bytes = buffer_bytes
        self.destination = destination  # the buffers hold only its address
        count = 2 if overlap else 1
        size = -(-buffer_bytes // count)
        self.buffers = [
            _HostBuffer(destination, size) if xp is np else _PinnedBuffer(destination, size, xp)
            for _ in range(count)
        ]
        self.drain = (lambda: None) if xp is np else xp.cuda.runtime.deviceSynchronize


class DeviceWriter:
    """A file-like object that collects small writes in a staging buffer and copies them to the device."""

    _offset: int  # where the buffer's first byte goes in the destination
    _staged: int
    _limit: int
    _memory: memoryview

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._buffer_bytes = staging.buffer_bytes
        self._buffers = list(staging.buffers)
        self._closed = False
        self._begin_buffer(0)

    def write(self, data: bytes | bytearray | memoryview) -> int:
        """Write bytes, or a flat view of bytes, at the current position, and return their number."""
        size = len(data)
        start = self._staged
        end = start + size
        if end <= self._limit and size < self._buffer_bytes:  # Python overhead dominates this path
            self._memory[start:end] = data
            self._staged = end
            return size
        return self._write_slow_path(memoryview(data).cast("B"))

    def tell(self) -> int:
        self._check_open()
        return self._offset + self._staged

    def seek(self, position: int) -> None:
        if not 0 <= position <= self._staging.capacity:
            raise ValueError(f"cannot seek to {position} in {self._staging.capacity} bytes")
        self.flush()
        self._begin_buffer(position)

    def flush(self) -> None:
        """Send the buffered bytes, and wait until everything written is on the device."""
        self._check_open()
        self._send_buffer()
        self._staging.drain()

    def close(self) -> None:
        if not self._closed:
            self.flush()
            self._closed, self._limit = True, -1

    def _write_slow_path(self, data: memoryview) -> int:
        """Write data that does not fit the buffer's free space. Data as large as the buffer bypasses it."""
        size, position = len(data), self.tell()
        if position + size > self._staging.capacity:
            raise ValueError(f"cannot write {size} bytes at {position} of {self._staging.capacity}")
        if size < self._buffer_bytes:
            for start in range(0, size, len(self._memory)):  # two pieces if it exceeds half the buffer
                self._send_buffer()
                piece = data[start : start + len(self._memory)]
                self._memory[: len(piece)] = piece
                self._staged = len(piece)
        elif size:
            self._send_buffer()
            self._buffers[0].send_direct(position, data)
            self._begin_buffer(position + size)
        return size

    def _send_buffer(self) -> None:
        """Send the staged bytes to the device, and switch to a buffer that is free to fill."""
        if self._staged:
            self._buffers[0].send(self._offset, self._staged)
            self._buffers.reverse()
            self._buffers[0].wait()  # waits for this copy with one buffer, and for the previous with two
            self._begin_buffer(self._offset + self._staged)

    def _begin_buffer(self, offset: int) -> None:
        """Start an empty buffer whose first byte goes to `offset` in the destination."""
        self._offset = offset
        self._staged = 0
        self._memory = self._buffers[0].memory
        self._limit = min(len(self._memory), self._staging.capacity - offset)

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("the writer is closed")
