"""Benchmark many small writes from host to device. The suite follows Arrow's CudaBufferWriter benchmark."""

from typing import Annotated, Any, Literal

import numpy as np

import sweep
from device_writer import DeviceWriter, Staging

Size = Annotated[int, range(1, 2**63)]


@sweep.task(timer="wall", shares=("total",))
def writer(
    device: sweep.Device,
    total: Size = 128 * 2**20,
    chunk: Size = 65536,
    buffer: Annotated[int, range(2**63)] = 8 * 2**20,
    impl: Literal["tuned", "plain"] = "tuned",
) -> sweep.Case:
    """Write host bytes to the device, one call for each chunk."""
    device.require_memory(2 * total)  # the destination and the expected bytes

    def make_bytes() -> tuple[memoryview, Any]:
        data = np.random.default_rng(device.seed).bytes(total)
        return memoryview(data), device.xp.asarray(np.frombuffer(data, np.uint8))

    source, expected = device.cached(total, make_bytes)
    destination = device.xp.empty(total, np.uint8)
    # A larger buffer would never fill. The extra byte keeps one write of all the data on the buffered path.
    staging = Staging(device.xp, destination, min(buffer, total + 1), overlap=impl == "tuned")

    def run() -> None:
        file = DeviceWriter(staging)
        write = file.write
        for offset in range(0, total, chunk):
            write(source[offset : offset + chunk])
        file.close()

    return sweep.Case(
        run,
        output=destination,
        expected=expected,
        bytes_processed=total,
        items_processed=-(-total // chunk),
        device_memory=False,
    )
