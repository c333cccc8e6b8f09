"""Define when two points, or two rows, are the same. All matching and grouping builds on this."""

from collections.abc import Mapping
from typing import NamedTuple

from sweep.model.hashing import short_hash

GIT = "sweep.git"
# Columns that say how a point was asked to be measured. They act as axes wherever they vary.
CONDITION_COLUMNS = (GIT, "timer_requested", "settings_variant", "pinned_to", "device")
# Ends the `settings_variant` of a bisection's rows against another commit than the good one.
CONFIRMATION = "confirmation"
# Columns that say where a row came from. They tell apart points that differ in nothing else.
ORIGIN_COLUMNS = ("run", "timer", "source_hash")


def point_id(task: str, axes: Mapping[str, object], timer: str, commit: str | None = None) -> str:
    """Return a point's id: a hash of its task, axes, timer and any commit, independent of the rest of its grid."""
    return short_hash([task, axes, timer, commit] if commit else [task, axes, timer])


def commit_source_hash(commit: str) -> str:
    """Return the `source_hash` of a task at a commit. The commit identifies its files, so none need be read."""
    return commit[:16]


def format_1_id(point_id: str, variant: str | None) -> str:
    """Return the id that format 1 gave a point. That format had a separate id for each settings variant."""
    return short_hash([point_id, variant]) if variant else point_id


class RowKey(NamedTuple):
    """The columns that identify one measurement. A later row with the same key replaces the earlier one."""

    point_id: str
    device: str
    pinned_to: str | None
    repeat: int
    source_hash: str
    settings_hash: str

    @property
    def point_and_placement(self) -> tuple[str, str, str]:
        """Return the point id, device and GPU group, without the repeat, source and config."""
        return self.point_id, self.device, self.pinned_to or ""

    @property
    def series(self) -> "RowKey":
        """Return the key that all repeats of this measurement share, which is the key of repeat 0."""
        return RowKey(self.point_id, self.device, self.pinned_to, 0, self.source_hash, self.settings_hash)
