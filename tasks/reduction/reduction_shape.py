"""Choose the launch configuration of a reduction: its teams, threads and loads per thread."""

from dataclasses import dataclass
from typing import Any

WARP = 32
VECTOR_BYTES = 16
DEFAULT_THREADS = 512
LOADS = 4  # vectors that a thread has in flight, over all its arrays
SPREAD_LOADS = 2  # loads per thread when a team has spare threads
MAX_LOADS = 12  # loads per thread in a single pass, where no other team needs the registers
THREADS_PER_SM = 1536  # enough to fill the memory's queues, and few enough to leave each 40 registers
LAYER_THREADS = 512  # threads per SM that saturate L2, and nearly saturate DRAM
MAX_TEAMS_PER_SM = 16
WAVES = 8  # SMs differ in speed, and with several waves of teams the faster ones do more
MIN_TILES = 2  # tiles that each team beyond those waves needs to repay its cost in the final reduction
MIN_NARROW_TILES = 32  # the same, where a tile is one element for each thread


@dataclass(frozen=True)
class Shape:
    """The launch configuration of a reduction, and how the work is divided among its teams and threads."""

    teams: int
    threads: int
    busy_teams: int  # teams that read data; the others exit at once, to keep the final reduction short
    workers: int  # threads of a team that read data; more would only slow the team's reduction
    loads: int  # vector loads that a worker has in flight for each array
    teams_per_sm: int = 1  # resident teams that the compiler must leave registers for
    one_pass: bool = False
    section_tiles: int = 0  # tiles that a two-loop kernel processes at a time; 0 means all

    def defines(self) -> dict[str, object]:
        """Return the kernel's macros. Given teams and threads, any n and nearly any teams give the same."""
        return {
            "THREADS": self.threads,
            "WORKERS": self.workers,
            "LOADS": self.loads,
            "ONE_PASS": self.one_pass,
            "ONE_TEAM": self.teams == 1,
            "TEAMS_PER_SM": self.teams_per_sm,
        }


def choose_shape(
    gpu: Any,
    n: int,
    item_bytes: int,
    wide_arrays: int,
    teams: int,
    threads: int,
    is_arithmetic: bool = False,
) -> Shape:
    """Return the launch configuration, choosing `teams` or `threads` where it is 0.

    `wide_arrays` is the number of arrays that are read with vector loads.
    """
    vectors, tail = divmod(n, VECTOR_BYTES // item_bytes)
    if not teams and wide_arrays and (shape := _one_pass_shape(gpu, vectors, tail, wide_arrays, threads)):
        return shape
    size, loads = threads or DEFAULT_THREADS, LOADS // max(wide_arrays, 1)
    tiles = _ceil_div(vectors + tail, size * loads) if wide_arrays else _ceil_div(n, size)
    per_sm = _teams_per_sm(min(THREADS_PER_SM, gpu.max_threads_per_sm), size)
    layer, saturating_teams = gpu.sm_count * _teams_per_sm(LAYER_THREADS, size), WAVES * gpu.sm_count * per_sm
    if not teams:
        max_teams = layer if n * item_bytes * max(wide_arrays, 1) <= gpu.l2_bytes else saturating_teams
        teams = _ceil_div(tiles, _ceil_div(tiles, max_teams))  # equal tiles per team
        return Shape(teams, size, teams, size, loads, per_sm)
    long_shares = tiles // (MIN_TILES if wide_arrays else MIN_NARROW_TILES)
    busy = min(teams, tiles, saturating_teams if is_arithmetic else max(saturating_teams, long_shares))
    # Round down to whole layers, or a few last teams would run alone for a long time.
    # One layer (LAYER_THREADS on every SM) saturates the ALUs, but not the memory.
    if (1 if is_arithmetic else 2) * layer <= busy < min(long_shares, saturating_teams):
        busy -= busy % layer
    # A section is what a saturated GPU processes at once, so that fewer teams get the same cache hit rate.
    section = min(busy * max(1, tiles // (WAVES * min(busy, gpu.sm_count * per_sm))), 2**32 - 1)
    return Shape(teams, size, busy, size, loads, per_sm, section_tiles=section if tiles > 2 * section else 0)


def _one_pass_shape(gpu: Any, vectors: int, tail: int, arrays: int, threads: int) -> Shape | None:
    """Return a configuration in which no thread loops, or None if the array is too large for one."""
    size, loads = threads or DEFAULT_THREADS, LOADS // arrays
    if size < WARP:
        return None
    if vectors <= size * (MAX_LOADS // arrays):  # a reduction across teams would cost more than it saves
        busy = min(vectors, WARP) if vectors <= WARP * loads else _ceil_div(vectors, SPREAD_LOADS)
        workers = min(size, _next_power_of_two(max(busy, tail)))
        return Shape(1, threads or workers, 1, workers, max(1, _ceil_div(vectors, workers)), one_pass=True)
    if vectors <= 2 * gpu.sm_count * size * loads:
        loads = min(loads, _ceil_div(vectors, gpu.sm_count * size))
        teams = _ceil_div(vectors, size * loads)
        return Shape(teams, size, teams, size, loads, one_pass=True)
    return None


def _teams_per_sm(threads_per_sm: int, threads: int) -> int:
    """Return how many teams of `threads` threads fit in `threads_per_sm`, counting whole warps."""
    return min(max(1, threads_per_sm // (WARP * _ceil_div(threads, WARP))), MAX_TEAMS_PER_SM)


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _next_power_of_two(minimum: int) -> int:
    return 1 << (minimum - 1).bit_length()
