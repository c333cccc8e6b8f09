"""This module derives each point's baseline from `baseline.AXIS`, `baseline.task` and `baseline.git`."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweep.api.axes import REQUIRED, Axis
from sweep.errors import UsageError
from sweep.model.identity import commit_source_hash
from sweep.model.point import Baseline, Method, Point, Value
from sweep.model.versions import Version


@dataclass(frozen=True)
class BaselineRule:
    """The rule that gives each point of a grid the baseline point that it is compared with."""

    task: str  # the baseline task's name in the plan
    axes: Mapping[str, Axis]  # the baseline task's axes
    values: Mapping[str, Value]  # the axis values that replace the point's own
    label: str
    source_hash: str
    version: Version | None = None  # None means the point's own

    def for_point(
        self, values: Mapping[str, Value], timer: str, method: Method, version: Version | None = None
    ) -> Baseline:
        """Return the baseline of the point that has these axis values, timer, method and version."""
        axes = {name: self._value(axis, values) for name, axis in self.axes.items()}
        point = Point(self.task, axes, timer, method, version=self.version or version)
        source_hash = commit_source_hash(point.commit.hash) if point.commit else self.source_hash
        return Baseline(point, self.label, source_hash)

    def _value(self, axis: Axis, point_values: Mapping[str, Value]) -> Value:
        """Return the baseline's value of an axis: the rule's, else the point's, else the axis's default."""
        if axis.name in self.values:
            return self.values[axis.name]
        value = point_values.get(axis.name, axis.default)
        try:
            if value is REQUIRED:
                raise ValueError("it has no default")
            return axis.read(value)  # another file may give the axis another type, or other choices
        except ValueError as error:
            raise UsageError(
                f"{axis.name} of the baseline {self.label}: {str(error).partition('; ')[0]}; "
                f"give baseline.{axis.name}=VALUE"
            ) from error
