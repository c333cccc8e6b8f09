"""This module reads and checks the keys of one grid for one task."""

import itertools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from sweep.api.axes import REQUIRED, Axis
from sweep.api.task import TIMERS, Task
from sweep.config.interpolation import Interpolations, has_interpolation, is_interpolation, referenced_keys
from sweep.config.revisions import GridVersions
from sweep.config.settings import (
    ADDED_KEYS,
    METHOD_READERS,
    NAMESPACED_READERS,
    READERS,
    make_method,
    read_config_value,
)
from sweep.config.union import GridKeys
from sweep.config.values import bounded_list
from sweep.errors import UsageError
from sweep.model.point import Method, Value
from sweep.model.units import format_range
from sweep.space.baseline import BaselineRule
from sweep.space.grid import Grid
from sweep.space.product import MAX_POINTS, too_many_points
from sweep.space.where import Where
from sweep.taskfile.loading.lookup import FoundTask

T = TypeVar("T")
AxesByName = Mapping[str, list[Axis]]  # each name's axis in every task of the run

log = logging.getLogger(__name__)


class TaskGrid:
    """The keys of one grid as they apply to one task, with the task's defaults filled in."""

    def __init__(
        self, name: str, task: Task, grid: GridKeys, cli_keys: Sequence[str], versions: GridVersions
    ) -> None:
        """Merge a task's defaults with a grid's keys.

        `cli_keys` are the keys of the command line, in order. The last one varies fastest, as in Hydra.
        """
        keys, namespaced = grid.keys, grid.namespaced
        self.name = name
        self.task = task
        self.versions = versions
        self._cli_keys = cli_keys
        self._given = keys.keys()
        self._namespaced = namespaced
        defaults = {key: [axis.default] for key, axis in task.axes.items() if axis.default is not REQUIRED}
        self.keys = defaults | keys | {"task": [name]}
        variables = referenced_keys(keys)
        file_keys = [key for key in keys if key not in cli_keys]
        order = dict.fromkeys([*file_keys, *(key for key in cli_keys if key in keys), *task.axes])
        self._dimensions = [
            key for key in order if key in (*task.axes, "timer") or (key in cli_keys and key in variables)
        ]
        self._interpolations = Interpolations(
            self.keys, [key for key in self._dimensions if len(self.keys.get(key, ())) > 1], hidden=namespaced
        )
        self._axis_values: dict[str, Sequence[Any]] = {}

    def config_values(self, key: str) -> list[Any]:
        """Return the distinct values of a config key that is not an axis."""
        if (key in NAMESPACED_READERS and key not in self._namespaced) or (
            key in ADDED_KEYS and key not in self.keys
        ):
            return [read_config_value(key, None)]
        return list(
            dict.fromkeys(read_config_value(key, value) for value in bounded_list(self._static_values(key)))
        )

    def config_value(self, key: str) -> Any:
        """Return the single value of a config key that cannot be swept."""
        value, *others = self.config_values(key)
        if others:
            raise UsageError(f"{key} cannot be swept; give one value")
        return value

    def grid(
        self,
        all_axes: AxesByName,
        task_names: Sequence[str],
        baseline: BaselineRule | None,
        tuned: Sequence[str],
    ) -> Grid:
        """Build the task's Grid, in which the `tuned` axes have candidates and the other axes are swept."""
        swept = [key for key in self._dimensions if key not in tuned]
        for key in (key for key in swept if key not in self.keys):
            raise UsageError(f"the axis '{key}' of task {self.name} has no default; give it as {key}=VALUE")
        self._reject_references_to(tuned)
        values = {key: self._interpolations.resolve_static(key) for key in swept}
        derived = frozenset(key for key in swept if has_interpolation(values[key]))
        columns = {key: self._read_all(key, values[key], all_axes) for key in swept}
        candidates = {key: self._candidates(key, all_axes) for key in tuned}
        self._axis_values = values | candidates
        return Grid(
            self.name,
            self.task.axes,
            columns if all(candidates.values()) else {"timer": []},
            derived,
            self._derive,
            self._constraints(all_axes, task_names),
            self._methods(),
            baseline,
            candidates,
            self._default_setting(candidates),
            self.versions.measured,
        )

    def baseline(self, name: str, found: FoundTask, all_axes: AxesByName) -> BaselineRule | None:
        """Build the baseline rule from the `baseline.` keys, or return None if the task has no baseline.

        `found` is the baseline's task, and `name` is that task's name in the plan.
        """
        differing = [key.removeprefix("baseline.") for key in self._namespaced if key.startswith("baseline.")]
        axes = found.task.axes
        others = all_axes if name == self.name else {}
        values = {}
        for axis in (axis for axis in differing if axis != "task"):
            raw = self._static_values(f"baseline.{axis}")
            if len(raw) > 1:
                raise UsageError(f"baseline.{axis} cannot be swept; give one value")
            if axis not in axes or self._is_for_another_task(axes[axis], raw[0], others):
                log.warning("task %s has no %s=%s, and gets no baseline", self.name, axis, raw[0])
                return None
            try:
                values[axis] = axes[axis].read(raw[0])
            except ValueError as error:
                raise UsageError(f"baseline.{axis} of task {found.task.name}: {error}") from error
        file = {"task": spec} if (spec := self.config_value("baseline.task")) else {}
        version = self.versions.baseline
        commit = {"git": version.commit.hash} if version and version.commit else {}
        differences = commit | file | dict(sorted(values.items()))
        label = " ".join(f"{key}={value}" for key, value in differences.items())
        return BaselineRule(name, axes, values, label, found.source_hash, version) if label else None

    def resolved(self) -> dict[str, Any]:
        """Return the resolved config values and axis values, to be saved in the run's config.yaml."""
        keys = [key for key in self.keys if key in READERS and key not in (*NAMESPACED_READERS, "timer")]
        settings = {key: self.config_values(key) for key in keys} | {
            key: self._static_values(key) for key in self._namespaced
        }
        settings |= self.versions.resolved()
        return {key: _compact(values) for key, values in (settings | self._axis_values).items()}

    def _static_values(self, key: str) -> Sequence[Any]:
        """Return the raw values of a key that must not depend on the point."""
        if key not in self.keys:
            raise UsageError(
                f"the config lacks the key '{key}'; do not delete it with ~, "
                "and put `sweep` first in the defaults of a config of your own"
            )
        values = self._interpolations.resolve_static(key)
        if not values or has_interpolation(values):
            raise UsageError(f"{key} is empty or refers to a swept key; give it a value of its own")
        return values

    def _methods(self) -> list[Method]:
        """Build one measurement method for each combination of the swept method keys, such as `seed`."""
        self.config_value("timeout")
        self.config_value("repeats")
        stop_keys = (key for key in self.keys if key.startswith("stop.") and key in READERS)
        keys = list(dict.fromkeys([*METHOD_READERS, "stop.name", *stop_keys, "energy.time"]))
        if (count := math.prod(len(self.keys.get(key, [None])) for key in keys)) > MAX_POINTS:
            raise too_many_points(count)
        settings = itertools.product(*map(self.config_values, keys))
        return [make_method(dict(zip(keys, values, strict=True)), self._cli_keys) for values in settings]

    def _constraints(self, all_axes: AxesByName, task_names: Sequence[str]) -> list[Where]:
        """Parse the task's own constraints and the `where` key."""
        own = {name: [axis] for name, axis in self.task.axes.items()}
        for key, words in {"task": task_names, "timer": TIMERS}.items():
            own[key] = [Axis(key, "text", choices={word: word for word in words})]
        constraints = [Where(text, own, self.name) for text in self.task.where]
        if text := self.config_value("where"):
            where = Where(
                text, {name: own.get(name, []) + all_axes.get(name, []) for name in {**all_axes, **own}}
            )
            if where.names <= own.keys():  # a task that lacks one of its axes keeps all its points
                constraints.append(where)
        return constraints

    def _candidates(self, key: str, all_axes: AxesByName) -> Sequence[Value]:
        """Return a tuned axis's candidates: from the grid, else the task's `tune`, else the axis's annotation."""
        if key in self._given:
            return self._read_all(key, self._static_values(key), all_axes)
        if values := self.task.tune.get(key) or self.task.axes[key].all_values:
            return values
        raise UsageError(f"task {self.name} has no candidates for {key}; give them, as in {key}=VALUE,VALUE")

    def _default_setting(self, candidates: Mapping[str, Sequence[Value]]) -> dict[str, Value] | None:
        """Return the tuned axes' defaults, or None if one has no default or the grid pins or narrows it to others."""
        default = {key: self.task.axes[key].default for key in candidates}
        for key, value in default.items():
            values = candidates[key]
            is_narrowed = key in self._given and (key in self.task.tune or len(values) == 1)
            is_candidate = (
                (value is not None or not isinstance(values, range))
                and value is not REQUIRED
                and value in values
            )
            if value is REQUIRED or (is_narrowed and not is_candidate):
                return None
        return default

    def _reject_references_to(self, tuned: Sequence[str]) -> None:
        """Raise UsageError if an interpolation refers to a tuned axis."""
        for key, values in self.keys.items():
            for name in referenced_keys({key: values}).intersection(tuned):
                raise UsageError(f"{key} refers to {name}, which is tuned; give it a value of its own")

    def _derive(self, values: dict[str, Any]) -> dict[str, Any]:
        """Resolve the interpolations of one point, and read the resulting values."""
        return {
            key: self._read(key, value) for key, value in self._interpolations.resolve_point(values).items()
        }

    def _read_all(self, key: str, values: Sequence[Any], all_axes: AxesByName) -> Sequence[Any]:
        """Read a key's values, leaving interpolations for each point to resolve."""
        if not values:
            raise UsageError(f"the grid is empty, as {key} has no value; give at least one")
        axis = self.task.axes.get(key)
        if axis and isinstance(values, range) and not axis.choices:
            return self._read_axis(key, axis.read_all, values)
        own = [
            value
            for value in bounded_list(values)
            if not (axis and self._is_for_another_task(axis, value, all_axes))
        ]
        if not own:
            log.warning(
                "task %s has no %s=%s, and is left out there", self.name, key, ",".join(map(str, values))
            )
        return list(
            dict.fromkeys(value if is_interpolation(value) else self._read(key, value) for value in own)
        )

    def _is_for_another_task(self, axis: Axis, value: Any, all_axes: AxesByName) -> bool:
        """Return whether a value is a choice that only other tasks of the run offer, such as an `impl`."""
        if not axis.choices or is_interpolation(value) or _accepts(axis, value):
            return False
        return any(_accepts(other, value) for other in all_axes.get(axis.name, ()))

    def _read(self, key: str, value: Any) -> Any:
        """Convert one raw value of an axis or of `timer` to its stored form. A variable is left as it is."""
        if key not in self.task.axes:
            return (read_config_value(key, value) or self.task.timer) if key == "timer" else value
        return self._read_axis(key, self.task.axes[key].read, value)

    def _read_axis(self, key: str, read: Callable[[Any], T], raw: Any) -> T:
        """Call one of an axis's readers, and name the axis and the task in any error."""
        try:
            return read(raw)
        except ValueError as error:
            raise UsageError(f"{key} of task {self.name}: {error}") from error


def _accepts(axis: Axis, value: Any) -> bool:
    """Return whether the value is valid for the axis."""
    try:
        axis.read(value)
    except ValueError:
        return False
    return True


def _compact(values: Sequence[Any]) -> Any:
    """Format values for config.yaml: a range as text, a single value alone, and others as a list."""
    if isinstance(values, range):
        return format_range(values)
    return values[0] if len(values) == 1 else list(values)
