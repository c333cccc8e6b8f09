"""Puts the commits that some points were measured at in order."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.analysis.points import PooledPoint
from sweep.analysis.provenance import COMMIT
from sweep.analysis.rows import BASELINE
from sweep.model.versions import SHORT_HASH

Commits = Mapping[str, Mapping[str, Any]]  # as `schema.commits` returns them


@dataclass(frozen=True)
class Revision:
    """A place in the history: a commit, or a run whose rows name none."""

    key: str  # the commit's hash, or the run's name
    position: int
    is_commit: bool
    subject: str = ""
    parent: str | None = None

    @property
    def name(self) -> str:
        return self.key[:SHORT_HASH] if self.is_commit else self.key


def revision_key(point: PooledPoint) -> str:
    return str(point.first(COMMIT) or point.labels["run"])


def baseline_commit(point: PooledPoint) -> str | None:
    """Return the commit of the point's baseline, if the baseline differs from the point in nothing else."""
    axis, _, value = point.labels.get(BASELINE, "").partition("=")
    is_commit = axis == "git" and " " not in value and "git" not in point.rows.axes
    return value if is_commit else None


def order_revisions(points: Sequence[PooledPoint], commits: Commits) -> dict[str, Revision]:
    """Return the revisions by key, oldest first: after their ancestors, and otherwise by their dates.

    A commit whose date is unknown takes that of its first measurement.
    """
    measured_at: dict[str, float] = {}
    for point in points:
        key = revision_key(point)
        measured_at[key] = min(measured_at.get(key, math.inf), point.started_us / 1e6)
    runs = {revision_key(point) for point in points if not point.first(COMMIT)}
    keys = [*measured_at, *(key for key in set(map(baseline_commit, points)) if key and key in commits)]
    dates = _dates_after_ancestors(keys, commits)
    ordered = sorted(
        set(keys), key=lambda key: (dates.get(key) or (measured_at[key], 0), measured_at.get(key, 0))
    )
    revisions = {}
    for position, key in enumerate(ordered):
        known = commits.get(key, {})
        revisions[key] = Revision(
            key, position, key not in runs, known.get("subject", ""), known.get("parent")
        )
    return revisions


def _dates_after_ancestors(keys: Iterable[str], commits: Commits) -> dict[str, tuple[float, int]]:
    """Return a sort key for each known commit that is above its parent's, even if its date is not."""
    dates: dict[str, tuple[float, int]] = {}
    for key in keys:
        chain = []
        while key in commits and key not in dates:
            chain.append(key)
            key = commits[key]["parent"]
        time, depth = dates.get(key, (-math.inf, 0))
        for commit in reversed(chain):
            time, depth = dates[commit] = max((commits[commit]["time"], 0), (time, depth + 1))
    return dates
