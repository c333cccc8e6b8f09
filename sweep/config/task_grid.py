"""One task's part of one grid: a product of values that can be counted before it is expanded."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sweep.api.axes import REQUIRED, Axis
from sweep.api.task import Task
from sweep.config.interpolation import Interpolations, has_interpolation, is_interpolation, referenced_keys
from sweep.config.settings import METHOD_READERS, READERS, make_method, read_setting
from sweep.config.union import Keys
from sweep.errors import UsageError
from sweep.model.point import Method, Value

log = logging.getLogger(__name__)


class TaskGrid:
    def __init__(self, name: str, task: Task, keys: Keys, typed: Sequence[str]) -> None:
        """`typed` are the keys from the command line, in its order; the last varies fastest, as in Hydra."""
        self.name = name
        self.task = task
        self._typed = typed
        defaults = {key: [axis.default] for key, axis in task.axes.items() if axis.default is not REQUIRED}
        self.keys = defaults | keys | {"task": [name]}
        for key in task.axes.keys() - self.keys.keys():
            raise UsageError(f"the axis '{key}' of task {name} has no default; give it as {key}=VALUE")
        referenced = set(referenced_keys(keys))
        order = dict.fromkeys([*(key for key in keys if key not in typed), *typed, *task.axes])
        dimensions = [
            key for key in order if key in (*task.axes, "timer") or (key in typed and key in referenced)
        ]
        self._interpolations = Interpolations(
            self.keys, [key for key in dimensions if len(self.keys[key]) > 1]
        )
        self._dimensions = {key: self._interpolations.resolve_early(key) for key in dimensions}
        self._is_late = any(map(has_interpolation, self._dimensions.values()))

    def setting(self, key: str) -> list[Any]:
        if key not in self.keys:
            raise UsageError(f"the config lacks the key '{key}'; put `sweep` first in its defaults")
        values = self._interpolations.resolve_early(key)
        if not values or has_interpolation(values):
            raise UsageError(f"{key} is empty or refers to a swept key; give it a value of its own")
        return list(dict.fromkeys(read_setting(key, value) for value in values))

    def single_setting(self, key: str) -> Any:
        value, *others = self.setting(key)
        if others:
            raise UsageError(f"{key} cannot be swept; give one value")
        return value

    def count(self) -> int:
        lengths = [len(values) for values in self._dimensions.values()]
        lengths += [len(self.keys[key]) for key in self._method_keys() if key in self.keys]
        return math.prod(lengths) * int(self.single_setting("repeats"))

    def methods(self) -> list[Method]:
        self.single_setting("timeout")
        keys = self._method_keys()
        settings = itertools.product(*(self.setting(key) for key in keys))
        return [make_method(dict(zip(keys, values, strict=True)), self._typed) for values in settings]

    def points(self, all_axes: Mapping[str, list[Axis]]) -> Iterator[tuple[dict[str, Value], str]]:
        """The axes and the timer of each point. `all_axes` are those of every task in the run."""
        columns = [self._read_all(key, values, all_axes) for key, values in self._dimensions.items()]
        for values in itertools.product(*columns):
            point = dict(zip(self._dimensions, values, strict=True))
            if self._is_late:
                point = {
                    key: self._read(key, value)
                    for key, value in self._interpolations.resolve_point(point).items()
                }
            yield {key: point[key] for key in self.task.axes}, point["timer"] or self.task.timer

    def resolved(self) -> dict[str, Any]:
        """Its settings and axes, for the run's record."""
        settings = {
            key: _compact(self.setting(key)) for key in self.keys if key in READERS and key != "timer"
        }
        return settings | {key: _compact(values) for key, values in self._dimensions.items()}

    def _method_keys(self) -> list[str]:
        stop_keys = (key for key in self.keys if key.startswith("stop.") and key in READERS)
        return list(dict.fromkeys([*METHOD_READERS, "stop.name", *stop_keys]))

    def _read_all(self, key: str, values: Sequence[Any], all_axes: Mapping[str, list[Axis]]) -> list[Any]:
        """A choice that only another task of the run offers, such as an `impl`, is left to that task."""
        if not values:
            raise UsageError(f"the grid is empty, as {key} has no value; give at least one")
        read: dict[Any, None] = {}
        for value in values:
            try:
                read[value if is_interpolation(value) else self._read(key, value)] = None
            except UsageError:
                is_choice = key in self.task.axes and self.task.axes[key].choices
                if not (is_choice and any(_accepts(axis, value) for axis in all_axes[key])):
                    raise
        if not read:
            log.warning(
                "task %s has no %s=%s, and is left out there", self.name, key, ",".join(map(str, values))
            )
        return list(read)

    def _read(self, key: str, value: Any) -> Any:
        if key not in self.task.axes:
            return read_setting(key, value) if key == "timer" else value
        try:
            return self.task.axes[key].read(value)
        except ValueError as error:
            raise UsageError(f"{key} of task {self.name}: {error}") from error


def _accepts(axis: Axis, value: Any) -> bool:
    try:
        axis.read(value)
    except ValueError:
        return False
    return True


def _compact(values: Sequence[Any]) -> Any:
    if isinstance(values, range):
        return f"range({values.start},{values.stop},{values.step})"
    return values[0] if len(values) == 1 else list(values)
