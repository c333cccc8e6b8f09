"""Which limit a refused launch exceeded."""

import math
from collections.abc import Mapping, Sequence


def exceeded_limit(
    grid: Sequence[int],
    block: Sequence[int],
    shared_bytes: int,
    gpu: Mapping[str, int],
    kernel: Mapping[str, int],
) -> str | None:
    """Say what the launch asked for and what is allowed, given CUDA's attributes of the GPU and the kernel."""
    threads = math.prod(block)
    if threads > (most := gpu["MaxThreadsPerBlock"]):
        return f"asks for {threads:,} threads in a block, and the limit is {most:,}"
    for what, sizes, limit in (("threads", block, "MaxBlockDim"), ("blocks", grid, "MaxGridDim")):
        for axis, size in zip("XYZ", sizes, strict=False):
            if not 1 <= size <= (most := gpu[limit + axis]):
                return f"asks for {size:,} {what} along {axis.lower()}, and the limit is from 1 to {most:,}"
    if threads > (most := kernel["MAX_THREADS_PER_BLOCK"]):
        each, registers = kernel["NUM_REGS"], gpu["MaxRegistersPerBlock"]
        # A thread's are handed out in eights, and warps to the four quarters of an SM alike.
        needed = math.ceil(each / 8) * 8 * math.ceil(threads / 128) * 128
        if needed > registers:
            return (
                f"asks for {needed:,} registers in a block ({threads:,} threads of {each}, rounded up), "
                f"and the limit is {registers:,}; use at most {most:,} threads"
            )
        return f"asks for {threads:,} threads in a block, and the limit of its __launch_bounds__ is {most:,}"
    if (total := shared_bytes + kernel["SHARED_SIZE_BYTES"]) > (most := gpu["MaxSharedMemoryPerBlockOptin"]):
        return f"asks for {total:,} bytes of shared memory in a block, and the limit is {most:,}"
    if shared_bytes > (most := kernel["MAX_DYNAMIC_SHARED_SIZE_BYTES"]):
        return (
            f"asks for {shared_bytes:,} bytes of dynamic shared memory, and the limit is {most:,}; "
            "raise the kernel's max_dynamic_shared_size_bytes"
        )
    return None
