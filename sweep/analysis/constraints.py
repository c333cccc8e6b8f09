"""Finds the constraints that decide whether a setting of one problem is valid for another."""

from collections.abc import Sequence
from typing import Any

from sweep.analysis.points import PooledPoint, group_by
from sweep.space.constraint import Constraint


def constraint_values(point: PooledPoint) -> dict[str, Any]:
    """Return a point's labels under the names that a constraint uses."""
    return point.labels | {"timer": point.labels.get("timer_requested")}


def constraints_of(points: Sequence[PooledPoint], over: Sequence[str]) -> list[Constraint]:
    """Return the constraints under which these points were measured.

    A command's `where` counts only if it joins an axis of `over` with another. Otherwise it only chose what to run.
    """
    found: dict[tuple[str, str], Constraint] = {}
    for source, (first, *_) in group_by(points, lambda point: (point.first("run"), point.task)).items():
        for one in first.rows.constraints.get(source, ()):
            names = one.where.names
            is_relevant = one.is_declared or (names.difference(over) and names.intersection(over))
            # A run keeps the constraints of its latest command, which may not have measured these points.
            if is_relevant and one.is_met(constraint_values(first)):
                found.setdefault((one.task, one.where.text), one)
    return list(found.values())
