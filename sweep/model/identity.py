"""What makes two points, or two rows, the same. Everything that matches or groups them starts from here."""

from collections.abc import Mapping
from typing import NamedTuple

from sweep.model.hashing import short_hash

# Columns that say how a point was asked to be measured. They act as axes wherever they vary.
CONDITIONS = ("timer_requested", "settings_variant", "pinned_to", "device")
# Columns that say where a row came from. They tell apart points that differ in nothing else.
ORIGINS = ("run", "timer", "source_hash")


def point_id(task: str, axes: Mapping[str, object], timer: str) -> str:
    """Name a point, whatever else is in its grid."""
    return short_hash([task, axes, timer])


class RowKey(NamedTuple):
    """One measurement, by the columns of these names. A later row with the same key replaces the earlier."""

    point_id: str
    device: str
    pinned_to: str | None
    repeat: int
    source_hash: str
    settings_hash: str
