"""Keeps a file up to date during a run that may be killed without notice."""

from collections.abc import Callable

from sweep.clock import clock

MAX_SHARE_OF_TIME = 0.02


class PeriodicSave:
    """Calls `save` after a change, but seldom enough that it hardly delays the scheduling."""

    def __init__(self, save: Callable[[], None], min_interval_s: float = 0.0) -> None:
        self._save = save
        self._min_interval_s = min_interval_s
        self._saved_changes = 0
        self._due_at = 0.0

    def update(self, changes: int) -> None:
        """Save if that is due and `changes`, the number of changes so far, has grown."""
        if changes > self._saved_changes and (started_at := clock.monotonic()) >= self._due_at:
            self._save()
            self._saved_changes = changes
            took_s = clock.monotonic() - started_at
            self._due_at = started_at + max(self._min_interval_s, took_s / MAX_SHARE_OF_TIME)
