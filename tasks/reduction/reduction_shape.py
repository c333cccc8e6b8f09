"""How a reduction is spread over the GPU."""

from dataclasses import dataclass
from typing import Any

WARP = 32
VECTOR_BYTES = 16
DEFAULT_THREADS = 512
LOADS = 4  # vectors that a thread has in flight, over all its arrays
SPREAD_LOADS = 2  # where a team has threads to spare
MAX_LOADS = 12  # in a single pass, where no other team needs the registers
THREADS_PER_SM = 1536  # enough to fill the memory's queues, and few enough to leave each 40 registers
LAYER_THREADS = 512  # on each SM: enough for data in L2, and nearly enough for the rest
MAX_TEAMS_PER_SM = 16
WAVES = 8  # of teams over the GPU: SMs differ in speed, and the faster ones then take more
MIN_TILES = 2  # for each team past those waves, to be worth its part in the finish
MIN_NARROW_TILES = 32  # the same, where a tile is one element for each thread


@dataclass(frozen=True)
class Shape:
    teams: int
    threads: int
    busy_teams: int  # that take elements; the rest would only lengthen the finish, and leave at once
    workers: int  # the threads of a team that take elements; the rest would only lengthen the join
    loads: int  # from each array, by a worker at a time
    teams_per_sm: int = 1  # that the compiler must leave registers for
    one_pass: bool = False
    section_tiles: int = 0  # that a kernel of two loops takes at a time; 0 is all

    def defines(self) -> dict[str, object]:
        """The macros of its kernel. Given teams and threads, they are the same for every n and nearly any teams."""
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
    """Fills in a `teams` or `threads` of 0. `wide_arrays` is how many arrays are read as vectors."""
    vectors, loose = divmod(n, VECTOR_BYTES // item_bytes)
    if not teams and wide_arrays and (shape := _one_pass(gpu, vectors, loose, wide_arrays, threads)):
        return shape
    size, loads = threads or DEFAULT_THREADS, LOADS // max(wide_arrays, 1)
    tiles = _ceil(vectors + loose, size * loads) if wide_arrays else _ceil(n, size)
    per_sm = _teams_per_sm(min(THREADS_PER_SM, gpu.max_threads_per_sm), size)
    layer, plenty = gpu.sm_count * _teams_per_sm(LAYER_THREADS, size), WAVES * gpu.sm_count * per_sm
    if not teams:
        most_teams = layer if n * item_bytes * max(wide_arrays, 1) <= gpu.l2_bytes else plenty
        teams = _ceil(tiles, _ceil(tiles, most_teams))  # as many tiles for each
        return Shape(teams, size, teams, size, loads, per_sm)
    long_shares = tiles // (MIN_TILES if wide_arrays else MIN_NARROW_TILES)
    busy = min(teams, tiles, plenty if is_arithmetic else max(plenty, long_shares))
    # Or a last few teams would have the GPU to themselves for long. One layer fills the ALUs, but not the memory.
    if (1 if is_arithmetic else 2) * layer <= busy < min(long_shares, plenty):
        busy -= busy % layer
    # As much as the GPU has in hand at once with plenty of teams, so that fewer find as much in the cache.
    section = min(busy * max(1, tiles // (WAVES * min(busy, gpu.sm_count * per_sm))), 2**32 - 1)
    return Shape(teams, size, busy, size, loads, per_sm, section_tiles=section if tiles > 2 * section else 0)


def _one_pass(gpu: Any, vectors: int, loose: int, arrays: int, threads: int) -> Shape | None:
    """A shape in which no thread loops, if the array is small enough for one."""
    size, loads = threads or DEFAULT_THREADS, LOADS // arrays
    if size < WARP:
        return None
    if vectors <= size * (MAX_LOADS // arrays):  # a finish across teams would cost more than it saves
        busy = min(vectors, WARP) if vectors <= WARP * loads else _ceil(vectors, SPREAD_LOADS)
        workers = min(size, _power_of_two(max(busy, loose)))
        return Shape(1, threads or workers, 1, workers, max(1, _ceil(vectors, workers)), one_pass=True)
    if vectors <= 2 * gpu.sm_count * size * loads:
        loads = min(loads, _ceil(vectors, gpu.sm_count * size))
        teams = _ceil(vectors, size * loads)
        return Shape(teams, size, teams, size, loads, one_pass=True)
    return None


def _teams_per_sm(threads_per_sm: int, threads: int) -> int:
    return min(max(1, threads_per_sm // (WARP * _ceil(threads, WARP))), MAX_TEAMS_PER_SM)


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
