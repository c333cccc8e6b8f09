"""Classifies axes as sizes or tuning axes, from the task's declaration or else from the rows."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

from sweep.analysis.points import PooledPoint, dimensions, distinct, split, varies

_SIZE_NAMES = ("n", "total", "chunk", "size", "length")
# These choose the problem, so no value of theirs is better than another.
_PROBLEM_NAMES = ("dtype", "op", "fn", "input", "mode", "program")
_TUNING_NAME = re.compile(r"impl|threads|teams|block|tile|unroll|warps|stages", re.IGNORECASE)
_SHAPE = re.compile(r"[0-9]{1,19}(x[0-9]{1,19})*")


@dataclass(frozen=True)
class Roles:
    """The labels that vary among some points, and which of them are sizes, tuning axes or unclear."""

    varying: list[str]
    sizes: list[str]  # numbers and shapes that set the amount of work, the one with the most values first
    tuning: list[str]  # change how the work is done, and not what it is
    unclear: list[str]  # may do either, so they are drawn side by side and not ranked

    @property
    def alternatives(self) -> list[str]:
        """Return the axes whose values may be different ways to do the same work: tuning and unclear axes."""
        return [name for name in self.varying if name in self.tuning or name in self.unclear]

    def among(self, points: Sequence[PooledPoint]) -> "Roles":
        """Return these roles without the labels that are constant among `points`."""
        return self.without([name for name in self.varying if not varies(points, name)])

    def without(self, dropped: Sequence[str]) -> "Roles":
        """Return these roles without the named labels."""
        lists = (self.varying, self.sizes, self.tuning, self.unclear)
        return Roles(*([name for name in names if name not in dropped] for names in lists))


def is_numeric(points: Sequence[PooledPoint], name: str) -> bool:
    return all(type(value) in (int, float) and abs(value) < 1e300 for value in distinct(points, name))


def is_shape(points: Sequence[PooledPoint], name: str) -> bool:
    """Return whether the axis holds shapes, such as "512x512"."""
    values = distinct(points, name)
    return all(isinstance(v, str) and _SHAPE.fullmatch(v) for v in values) and any("x" in v for v in values)


@lru_cache(maxsize=4096)
def magnitude(size: Any) -> tuple[float, ...]:
    """Return the sort key of a number or a shape. Shapes sort by their product, then by their extents."""
    extents = [int(extent) for extent in size.split("x")] if isinstance(size, str) else [size]
    return math.prod(extents), *extents


def size_key(point: PooledPoint, sizes: Sequence[str]) -> tuple[tuple[float, ...], ...]:
    """Return a key that sorts points by the size axes `sizes`."""
    return tuple(map(magnitude, point.key(sizes)))


def sort_by_shape(points: Sequence[PooledPoint]) -> list[PooledPoint]:
    """Sort one task's points by their shape axes. Points without shapes keep their order."""
    shapes = [axis for axis in points[0].rows.axes if is_shape(points, axis)]
    return sorted(points, key=lambda point: size_key(point, shapes)) if shapes else list(points)


def roles(points: Sequence[PooledPoint], tuned: Sequence[str] = ()) -> Roles:
    """Classify the axes that vary among one task's points. A search's `tuned` axes replace the declared ones."""
    rows = points[0].rows
    declared = tuned or rows.tuning_axes.get(points[0].task)
    role = Roles(dimensions(points), [], [], [])
    timed = [point for point in points if point.ok]
    states_work = bool(timed) and all(any(point.work) for point in timed)
    for axis in (name for name in rows.axes if name in role.varying):
        if declared and axis in declared:
            role.tuning.append(axis)
        elif axis.casefold() in _PROBLEM_NAMES:
            continue
        elif is_shape(points, axis):
            role.sizes.append(axis)
        elif axis.casefold() in _SIZE_NAMES or _affects_work(timed, axis, role.varying):
            role.sizes.extend([axis] * is_numeric(points, axis))
        elif not declared and (states_work or _TUNING_NAME.search(axis)):
            role.tuning.append(axis)
        else:
            role.unclear.append(axis)
    role.sizes.sort(key=lambda axis: -len(distinct(points, axis)))
    return role


def _affects_work(timed: Sequence[PooledPoint], axis: str, varying: Sequence[str]) -> bool:
    """Return whether `axis` sets the amount of work: the stated work changes with it, or the time grows with it."""
    lines = [line for line in split(timed, [name for name in varying if name != axis]) if len(line) > 1]
    if any(point.work != line[0].work for line in lines for point in line):
        return True
    if not lines or _TUNING_NAME.search(axis) or not is_numeric(timed, axis):
        return False
    return all(
        _time_grows(sorted((point.labels[axis], point.time_s or 0) for point in line)) for line in lines
    )


def _time_grows(line: list[tuple[float, float]]) -> bool:
    """Return whether the times in sorted (value, time) pairs grow with the value.

    The time must never fall by 10%, and its last step must rise by more than the square root of the value's step.
    """
    (value, time_s), (last_value, last_s) = line[-2:]
    rise = math.sqrt(last_value / value) if value > 0 else 2
    return last_s > time_s * rise and all(after > 0.9 * before for (_, before), (_, after) in pairwise(line))
