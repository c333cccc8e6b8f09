"""Compute a kernel launch's theoretical occupancy."""

from collections.abc import Sequence
from typing import NamedTuple

WARP = 32
_REGISTER_UNIT = 256  # a warp's registers are allocated in multiples of this
_REGISTER_FILES = 4  # per SM; each warp uses only one


class KernelLaunch(NamedTuple):
    """The size and resource use of one kernel launch."""

    name: str | None
    blocks: int
    threads: int
    registers: int
    local_bytes: int | None
    shared_bytes: int
    seconds: float | None  # in one run


Launches = Sequence[KernelLaunch | None]  # of one run; None for a launch that cannot be described


class SmLimits(NamedTuple):
    """The resources of one streaming multiprocessor (SM) that limit occupancy."""

    threads: int
    blocks: int
    registers: int
    shared_bytes: int
    reserved_shared_bytes: int  # by the driver, for each block
    shared_unit: int  # shared memory is allocated in multiples of this

    def occupancy(self, launch: KernelLaunch) -> float:
        """Return the fraction of the SM's warps that the launch can fill, as CUDA's occupancy calculator does."""
        warps = _round_up(launch.threads, WARP) // WARP
        warp_registers = _round_up(max(launch.registers, 1) * WARP, _REGISTER_UNIT)
        shared_bytes = _round_up(launch.shared_bytes + self.reserved_shared_bytes, self.shared_unit)
        blocks = min(
            self.blocks,
            self.threads // WARP // warps,
            self.registers // _REGISTER_FILES // warp_registers * _REGISTER_FILES // warps,
            self.shared_bytes // max(shared_bytes, 1),
        )
        return blocks * warps * WARP / self.threads


def _round_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit
