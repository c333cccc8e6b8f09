"""The seam for whatever is watched while a point is timed."""

from sweep.measure.timers import Timer
from sweep.model.columns import Row


class Observer:
    """One serves one point, through all its cases."""

    def before(self, timer: Timer) -> None:
        """Look before a case is sampled."""

    def spoils_reading(self, timer: Timer) -> bool:
        """Look after each reading, and say whether it should be taken again."""
        return False

    def after(self, timer: Timer, row: Row) -> None:
        """Add columns and warnings to the row, which has its times already. The case may be run further."""
