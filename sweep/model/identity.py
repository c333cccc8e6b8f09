"""What makes two points, or two rows, the same. Everything that matches or groups them starts from here."""

from collections.abc import Mapping
from typing import NamedTuple

from sweep.model.hashing import short_hash

# Columns that say how a point was asked to be measured. They act as axes wherever they vary.
CONDITION_COLUMNS = ("timer_requested", "settings_variant", "pinned_to", "device")
# Columns that say where a row came from. They tell apart points that differ in nothing else.
ORIGIN_COLUMNS = ("run", "timer", "source_hash")


def point_id(task: str, axes: Mapping[str, object], timer: str) -> str:
    """Name a point, whatever else is in its grid."""
    return short_hash([task, axes, timer])


def format_1_id(point_id: str, variant: str | None) -> str:
    """Name a point as format 1 did, where a grid that measured it under several settings gave each an id."""
    return short_hash([point_id, variant]) if variant else point_id


class RowKey(NamedTuple):
    """One measurement, by the columns of these names. A later row with the same key replaces the earlier."""

    point_id: str
    device: str
    pinned_to: str | None
    repeat: int
    source_hash: str
    settings_hash: str

    @property
    def point_and_placement(self) -> tuple[str, str, str]:
        """The point and where it was to run, whatever its source and settings."""
        return self.point_id, self.device, self.pinned_to or ""

    @property
    def series(self) -> "RowKey":
        """What the repeats of one measurement have in common: the key of the first."""
        return RowKey(self.point_id, self.device, self.pinned_to, 0, self.source_hash, self.settings_hash)
