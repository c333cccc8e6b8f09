"""A kernel's launch, and how much of an SM it can fill."""

from collections.abc import Sequence
from typing import NamedTuple

WARP = 32
_REGISTER_UNIT = 256  # a warp's registers come in these
_REGISTER_FILES = 4  # of an SM; a warp lives in one


class KernelLaunch(NamedTuple):
    name: str | None
    blocks: int
    threads: int
    registers: int
    local_bytes: int | None
    shared_bytes: int
    seconds: float | None  # roughly; it serves to find a run's main kernel


Launches = Sequence[KernelLaunch | None]  # of one run; None for a launch whose facts cannot be read


class SmLimits(NamedTuple):
    threads: int
    blocks: int
    registers: int
    shared_bytes: int
    reserved_shared_bytes: int  # by the driver, for each block
    shared_unit: int

    def occupancy(self, launch: KernelLaunch) -> float:
        """The share of the SM's warps that the launch's blocks can fill, as CUDA's own calculation gives it."""
        warps = _rounded_up(launch.threads, WARP) // WARP
        warp_registers = _rounded_up(max(launch.registers, 1) * WARP, _REGISTER_UNIT)
        shared_bytes = _rounded_up(launch.shared_bytes + self.reserved_shared_bytes, self.shared_unit)
        blocks = min(
            self.blocks,
            self.threads // WARP // warps,
            self.registers // _REGISTER_FILES // warp_registers * _REGISTER_FILES // warps,
            self.shared_bytes // max(shared_bytes, 1),
        )
        return blocks * warps * WARP / self.threads


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit
