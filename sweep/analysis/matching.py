"""Matches each point of a new run with the same point in a base run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweep.analysis.points import REQUEST_COLUMNS, PooledPoint, by_task, distinct, group_by
from sweep.model import units
from sweep.model.identity import ORIGIN_COLUMNS

# These take part in the match only where a side has several points with the same task and axes.
_REFINEMENTS = (*REQUEST_COLUMNS, "timer")


@dataclass(frozen=True)
class Matching:
    """The points that two runs have in common, and those that only one of them has."""

    matched_points: list[tuple[PooledPoint, PooledPoint]]  # base, new
    only_base: list[PooledPoint]
    only_new: list[PooledPoint]
    warnings: list[str]


def match(base: list[PooledPoint], new: list[PooledPoint]) -> Matching:
    """Match the points of two runs by task and axes, and by measurement conditions where that is ambiguous."""
    warnings = [*_assume_defaults("BASE", base, new), *_assume_defaults("NEW", new, base)]
    matched_points, ambiguous = [], 0
    unmatched: set[PooledPoint] = set()  # a set of the matched ones would take much more memory
    base_points = group_by(base, _task_and_axes)
    for identity, points in group_by(new, _task_and_axes).items():
        counterparts = base_points.pop(identity, [])
        unmatched.update(counterparts, points)
        for before, after in _refine(counterparts, points, _REFINEMENTS):
            matched_points.append((_latest(before), _latest(after)))
            unmatched.difference_update(before, after)
            ambiguous += len(before) > 1 or len(after) > 1
    unmatched.update(*base_points.values())
    if ambiguous:
        warnings.append(
            f"a side holds several sources for {units.count(ambiguous, 'point')}, and the latest was used; "
            "compare the runs' own folders to choose"
        )
    only_base, only_new = ([point for point in points if point in unmatched] for points in (base, new))
    return Matching(matched_points, only_base, only_new, warnings)


def _task_and_axes(point: PooledPoint) -> str:
    """Return a point's task and axes as text, since an axis may have a different type in each run."""
    labels = point.labels.items()
    return repr(
        sorted(
            (n, units.as_text(value))
            for n, value in labels
            if n not in REQUEST_COLUMNS and n not in ORIGIN_COLUMNS
        )
    )


def _assume_defaults(side: str, points: list[PooledPoint], others: list[PooledPoint]) -> Iterator[str]:
    """Set each axis that only `others` have to its default on `points`, and yield a warning for it."""
    own_tasks = by_task(points)
    for task, counterparts in by_task(others).items():
        members = own_tasks.get(task, [])
        for axis, default in counterparts[0].rows.defaults.get(task, {}).items():
            if default is not None and distinct(members, axis) == [None] != distinct(counterparts, axis):
                for point in members:
                    point.labels[axis] = default
                yield (
                    f"{units.format_value(task)} has no axis {units.title(axis)} in {side}; "
                    f"its points were matched with the default, {units.format_value(default)}"
                )


def _refine(
    base: list[PooledPoint], new: list[PooledPoint], refinements: Sequence[str]
) -> Iterator[tuple[list[PooledPoint], list[PooledPoint]]]:
    """Split base and new points that share a task and axes into matching groups, by each label in turn."""
    if not base or not new:
        return
    if not refinements or len(base) == len(new) == 1:
        yield base, new
        return
    name, *rest = refinements
    # A failed point has no timer, and must still match its counterpart.
    untimed = name == "timer" and None in distinct([*base, *new], name)
    if untimed or len(distinct(base, name)) == len(distinct(new, name)) == 1:
        yield from _refine(base, new, rest)
        return
    for value in distinct(new, name):
        before, after = ([p for p in side if p.labels.get(name) == value] for side in (base, new))
        yield from _refine(before, after, rest)


def _latest(points: list[PooledPoint]) -> PooledPoint:
    return points[0] if len(points) == 1 else max(points, key=lambda point: point.started_us)
