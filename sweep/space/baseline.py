"""This module derives each point's baseline from `baseline.AXIS=VALUE` and `baseline.task=FILE`."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweep.api.axes import REQUIRED, Axis
from sweep.errors import UsageError
from sweep.model.point import Baseline, Method, Point, Value


@dataclass(frozen=True)
class BaselineRule:
    """The rule that gives each point of a grid the baseline point that it is compared with."""

    task: str  # the baseline task's name in the plan
    axes: Mapping[str, Axis]  # the baseline task's axes
    values: Mapping[str, Value]  # the axis values that replace the point's own
    label: str
    source_hash: str

    def for_point(self, values: Mapping[str, Value], timer: str, method: Method) -> Baseline:
        """Return the baseline of the point that has these axis values, timer and method."""
        axes = {name: self._value(axis, values) for name, axis in self.axes.items()}
        return Baseline(Point(self.task, axes, timer, method), self.label, self.source_hash)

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
