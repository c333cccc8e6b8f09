"""Explain which limit a rejected kernel launch exceeded."""

import math
from collections.abc import Mapping, Sequence


def exceeded_limit(
    grid: Sequence[int],
    block: Sequence[int],
    shared_bytes: int,
    gpu: Mapping[str, int],
    kernel: Mapping[str, int],
) -> str | None:
    """Describe the limit that a launch exceeds, or return None. `gpu` and `kernel` are CUDA's attributes."""
    threads = math.prod(block)
    if threads > (limit := gpu["MaxThreadsPerBlock"]):
        return f"asks for {threads:,} threads in a block, and the limit is {limit:,}"
    for unit, sizes, prefix in (("threads", block, "MaxBlockDim"), ("blocks", grid, "MaxGridDim")):
        for axis, size in zip("XYZ", sizes, strict=False):
            if not 1 <= size <= (limit := gpu[prefix + axis]):
                return f"asks for {size:,} {unit} along {axis.lower()}, and the limit is from 1 to {limit:,}"
    if threads > (limit := kernel["MAX_THREADS_PER_BLOCK"]):
        each, registers = kernel["NUM_REGS"], gpu["MaxRegistersPerBlock"]
        # A thread's registers are allocated in eights, and warps evenly to the four quarters of an SM.
        needed = math.ceil(each / 8) * 8 * math.ceil(threads / 128) * 128
        if needed > registers:
            return (
                f"asks for {needed:,} registers in a block ({threads:,} threads of {each}, rounded up), "
                f"and the limit is {registers:,}; use at most {limit:,} threads"
            )
        return f"asks for {threads:,} threads in a block, and the limit of its __launch_bounds__ is {limit:,}"
    if (total := shared_bytes + kernel["SHARED_SIZE_BYTES"]) > (limit := gpu["MaxSharedMemoryPerBlockOptin"]):
        return f"asks for {total:,} bytes of shared memory in a block, and the limit is {limit:,}"
    if shared_bytes > (limit := kernel["MAX_DYNAMIC_SHARED_SIZE_BYTES"]):
        return (
            f"asks for {shared_bytes:,} bytes of dynamic shared memory, and the limit is {limit:,}; "
            "raise the kernel's max_dynamic_shared_size_bytes"
        )
    return None
