"""What `baseline.AXIS=VALUE` and `baseline.task=FILE` make of each point."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweep.api.axes import REQUIRED, Axis
from sweep.errors import UsageError
from sweep.model.point import Baseline, Method, Point, Value


@dataclass(frozen=True)
class BaselineRule:
    task: str  # its name in the plan
    axes: Mapping[str, Axis]  # of that task
    values: Mapping[str, Value]  # those in which it differs from the point
    label: str
    source_hash: str

    def baseline_of(self, values: Mapping[str, Value], timer: str, method: Method) -> Baseline:
        axes = {name: self._value(axis, values) for name, axis in self.axes.items()}
        return Baseline(Point(self.task, axes, timer, method), self.label, self.source_hash)

    def _value(self, axis: Axis, of_point: Mapping[str, Value]) -> Value:
        if axis.name in self.values:
            return self.values[axis.name]
        value = of_point.get(axis.name, axis.default)
        try:
            if value is REQUIRED:
                raise ValueError("it has no default")
            return axis.read(value)  # another file may give the axis another type, or other choices
        except ValueError as error:
            raise UsageError(
                f"{axis.name} of the baseline {self.label}: {str(error).partition('; ')[0]}; "
                f"give baseline.{axis.name}=VALUE"
            ) from error
