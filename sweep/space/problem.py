"""A problem is the unit of work of `sweep tune`."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweep.model.identity import point_id
from sweep.model.point import Method, Point, Setting, Value
from sweep.model.versions import Version
from sweep.space.baseline import BaselineRule
from sweep.space.space import Space


@dataclass(frozen=True, eq=False)
class Problem:
    """One thing to tune: a value for each axis that is not tuned, and the space of the tuned axes."""

    task: str
    axes: Mapping[str, Value]  # the values of the axes that are not tuned
    timer: str
    method: Method
    space: Space
    axis_order: tuple[str, ...]  # all the task's axes
    baseline: BaselineRule | None = None
    variant: str | None = None  # the same as Point.variant
    version: Version | None = None

    @property
    def id(self) -> str:
        return point_id(self.task, self.axes, self.timer)

    def point(self, setting: Setting) -> Point:
        """Return the point that measures this problem with the given setting."""
        values = {**self.axes, **self.space.values(setting)}
        axes = {name: values[name] for name in self.axis_order}
        baseline = (
            self.baseline.for_point(axes, self.timer, self.method, self.version) if self.baseline else None
        )
        return Point(self.task, axes, self.timer, self.method, self.variant, baseline, self.version)

    def __str__(self) -> str:
        return str(Point(self.task, self.axes, self.timer, self.method, self.variant))
