"""How a reduction is spread over the card."""

from dataclasses import dataclass
from typing import Any

WARP = 32
VECTOR_BYTES = 16
DEFAULT_THREADS = 512
LOADS = 4  # vectors that a thread has in flight, over all its arrays
SPREAD_LOADS = 2  # where a team has threads to spare
MOST_LOADS = 12  # in a single pass, where no other team needs the registers
THREADS_PER_SM = 1536  # enough to fill the memory's queues, and few enough to leave each 40 registers
MOST_TEAMS_PER_SM = 16
WAVES = 8  # of teams over the card: SMs differ in speed, and the faster ones then take more


@dataclass(frozen=True)
class Shape:
    teams: int
    threads: int
    workers: int  # the threads of a team that take elements; the rest would only lengthen the join
    loads: int  # from each array, by a worker at a time
    one_pass: bool = False

    def defines(self) -> dict[str, object]:
        return {
            "THREADS": self.threads,
            "WORKERS": self.workers,
            "LOADS": self.loads,
            "ONE_PASS": self.one_pass,
            "ONE_TEAM": self.teams == 1,
            "TEAMS_PER_SM": 1 if self.one_pass else _teams_per_sm(THREADS_PER_SM, self.threads),
        }


def choose_shape(card: Any, n: int, item_bytes: int, wide_arrays: int, teams: int, threads: int) -> Shape:
    """Fills in a `teams` or `threads` of 0. `wide_arrays` is how many arrays are read as vectors."""
    vectors, loose = divmod(n, VECTOR_BYTES // item_bytes)
    loads, most_loads = (count // max(wide_arrays, 1) for count in (LOADS, MOST_LOADS))
    size = threads or DEFAULT_THREADS
    if teams:
        return Shape(teams, size, size, loads)
    if wide_arrays and size >= WARP:
        if vectors <= size * most_loads:  # a finish across teams would cost more than it saves
            busy = min(vectors, WARP) if vectors <= WARP * loads else _ceil(vectors, SPREAD_LOADS)
            workers = min(size, _power_of_two(max(busy, loose)))
            return Shape(1, threads or workers, workers, max(1, _ceil(vectors, workers)), one_pass=True)
        if vectors <= 2 * card.sm_count * size * loads:
            loads = min(loads, _ceil(vectors, card.sm_count * size))
            return Shape(_ceil(vectors, size * loads), size, size, loads, one_pass=True)
    tiles = _ceil(vectors + loose, size * loads) if wide_arrays else _ceil(n, size)
    if n * item_bytes * max(wide_arrays, 1) <= card.l2_bytes:
        most_teams = card.sm_count * _teams_per_sm(THREADS_PER_SM // 3, size)
    else:
        most_teams = WAVES * card.sm_count * _teams_per_sm(min(THREADS_PER_SM, card.max_threads_per_sm), size)
    return Shape(_ceil(tiles, _ceil(tiles, most_teams)), size, size, loads)  # as many tiles for each


def _teams_per_sm(threads_per_sm: int, threads: int) -> int:
    return min(max(1, threads_per_sm // threads), MOST_TEAMS_PER_SM)


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
