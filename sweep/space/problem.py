"""One thing to tune: a setting of a task's other axes, with the space of its tuning axes."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweep.model.identity import point_id
from sweep.model.point import Method, Point, Setting, Value
from sweep.space.baseline import BaselineRule
from sweep.space.space import Space


@dataclass(frozen=True, eq=False)
class Problem:
    task: str
    axes: Mapping[str, Value]  # those that are not tuned
    timer: str
    method: Method
    space: Space
    axis_order: tuple[str, ...]  # all the task's axes
    baseline: BaselineRule | None = None
    variant: str | None = None  # as a point's

    @property
    def id(self) -> str:
        return point_id(self.task, self.axes, self.timer)

    def point(self, setting: Setting) -> Point:
        values = {**self.axes, **self.space.values(setting)}
        axes = {name: values[name] for name in self.axis_order}
        baseline = self.baseline.baseline_of(axes, self.timer, self.method) if self.baseline else None
        return Point(self.task, axes, self.timer, self.method, self.variant, baseline)

    def __str__(self) -> str:
        return str(Point(self.task, self.axes, self.timer, self.method, self.variant))
