"""Keeping the merged file up to date during a run that may be killed without notice.

When Slurm ends a job, it kills the job's processes as soon as its script has exited. The shell of
`sbatch --wrap` exits at the first signal, which leaves the driver no time to merge.
"""

from collections.abc import Callable

from sweep.clock import clock

MIN_INTERVAL_S = 2.0
MAX_SHARE_OF_TIME = 0.02


class PeriodicMerge:
    """Calls `merge` after new rows have been saved, but seldom enough that it hardly delays the scheduling."""

    def __init__(self, merge: Callable[[], None]) -> None:
        self._merge = merge
        self._merged_parts = 0
        self._due_at = 0.0

    def update(self, written_parts: int) -> None:
        if written_parts > self._merged_parts and (started_at := clock.monotonic()) >= self._due_at:
            self._merge()
            self._merged_parts = written_parts
            self._due_at = started_at + max(
                MIN_INTERVAL_S, (clock.monotonic() - started_at) / MAX_SHARE_OF_TIME
            )
