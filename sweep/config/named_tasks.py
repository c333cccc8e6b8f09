"""This module loads the tasks that a run's config names, and gives each a unique name."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sweep.api.axes import Axis
from sweep.config.interpolation import Interpolations
from sweep.config.settings import read_config_value
from sweep.config.union import GridKeys
from sweep.config.values import bounded_list
from sweep.errors import UsageError
from sweep.taskfile.loading.lookup import FoundTask, find_task


class NamedTasks:
    """The measured tasks and the baseline tasks of a run, each loaded once and stored under a unique name."""

    def __init__(
        self, grids: Sequence[GridKeys], folders: Sequence[Path], override: FoundTask | None
    ) -> None:
        """Load each grid's tasks, unless `override` replaces them all. Tasks that share a name use their specs."""
        self._folders = folders
        self._override = override
        self._baseline_names: dict[str, str] = {}  # by spec
        self.baselines: dict[str, FoundTask] = {}
        specs = dict.fromkeys(spec for grid in grids for spec in self._specs(grid))
        found = {spec: override or find_task(spec, folders) for spec in specs}
        first_spec: dict[str, dict[tuple[str, str], str]] = {}  # by name, then by origin
        for spec, task in found.items():
            first_spec.setdefault(task.task.name, {}).setdefault(_origin(task), spec)
        self._names = {
            spec: task.task.name
            if len(same_name := first_spec[task.task.name]) == 1
            else same_name[_origin(task)]
            for spec, task in found.items()
        }
        self.measured = {self._names[spec]: task for spec, task in found.items()}

    def names_in(self, grid: GridKeys) -> list[str]:
        """List the names of the tasks that a grid measures."""
        return list(dict.fromkeys(self._names[spec] for spec in self._specs(grid)))

    def baseline(self, spec: str | None, measured: str) -> tuple[str, FoundTask]:
        """Return the baseline's name and task: the task that `spec` names, or else the measured task itself."""
        if spec is None:
            return measured, self.measured[measured]
        name = self._baseline_name(spec)
        return name, self.baselines[name]

    def baseline_axes(self, grid: GridKeys) -> list[str]:
        """List the axes that a grid's `baseline.AXIS` may name."""
        tasks = self.measured
        if "baseline.task" in grid.namespaced:
            specs = filter(None, _read_task_specs(grid, "baseline.task"))
            tasks = {name: self.baselines[name] for name in map(self._baseline_name, specs)} or tasks
        return list(axes_by_name(tasks))

    def _baseline_name(self, spec: str) -> str:
        """Load a baseline task on first use, and return its unique name."""
        if spec not in self._baseline_names:
            try:
                found = find_task(spec, self._folders)
            except UsageError as error:
                raise UsageError(f"baseline.task: {error}") from error
            # The suffix avoids name clashes. The path is left out, so that respelling it does not stop a resume.
            name = f"{found.task.name} (baseline)"
            while name in self.baselines and _origin(self.baselines[name]) != _origin(found):
                name += "'"
            self._baseline_names[spec], self.baselines[name] = name, found
        return self._baseline_names[spec]

    def _specs(self, grid: GridKeys) -> list[str]:
        """List a grid's task specs, each a built-in name, FILE.py or FILE.py:NAME."""
        if self._override:
            return [self._override.task.name]
        if not grid.keys.get("task"):
            raise UsageError(
                "no task is named; give task=NAME, or put `sweep` first in the config's defaults"
            )
        return _read_task_specs(grid, "task")


def axes_by_name(tasks: Mapping[str, FoundTask]) -> dict[str, list[Axis]]:
    """Map each axis name to that axis in every task that has it."""
    axes: dict[str, list[Axis]] = {}
    for found in tasks.values():
        for name, axis in found.task.axes.items():
            axes.setdefault(name, []).append(axis)
    return axes


def _read_task_specs(grid: GridKeys, key: str) -> list[str]:
    specs = Interpolations(grid.keys, [], hidden=grid.namespaced).resolve_static(key)
    return [read_config_value(key, spec) for spec in bounded_list(specs)]


def _origin(found: FoundTask) -> tuple[str, str]:
    """Return the file and the function name that identify a task."""
    return found.bundle["entry"], found.bundle["attribute"]
