"""This module loads the tasks that a run's config names, and gives each a unique name."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sweep.api.axes import Axis
from sweep.config.interpolation import Interpolations
from sweep.config.revisions import (
    GridVersions,
    TaskVersions,
    check_baseline,
    import_newest,
    import_once,
    with_revisions,
)
from sweep.config.settings import read_config_value
from sweep.config.union import GridKeys
from sweep.config.values import bounded_list
from sweep.errors import UsageError
from sweep.model.versions import Commit
from sweep.taskfile.loading.lookup import FoundTask, find_task, locate_task
from sweep.taskfile.versions.task_version import TaskVersion


class NamedTasks:
    """The measured tasks and the baseline tasks of a run, each loaded once and stored under a unique name."""

    def __init__(
        self, grids: Sequence[GridKeys], folders: Sequence[Path], override: FoundTask | None
    ) -> None:
        """Load each grid's tasks, unless `override` replaces them all. Tasks that share a name use their specs."""
        self._folders = folders
        self._override = override
        self._baseline_names: dict[tuple[str, TaskVersion | None], str] = {}  # by spec and version
        self.baselines: dict[str, FoundTask] = {}
        self.grids = [
            with_revisions(grid, self._specs(grid), _baseline_specs(grid), folders, override)
            for grid in grids
        ]
        self._versions = self._find_versions()
        specs = dict.fromkeys(spec for grid in self.grids for spec in self._specs(grid))
        found = {spec: override or self._import(spec) for spec in specs}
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

    @property
    def commits(self) -> list[Commit]:
        """List the commits that the grids name."""
        versions = (one for measured, baseline in self._versions.values() for one in (baseline, *measured))
        return list(dict.fromkeys(one.commit for one in versions if one and one.commit))

    def names_in(self, grid: GridKeys) -> list[str]:
        """List the names of the tasks that a grid measures."""
        return list(dict.fromkeys(self._names[spec] for spec in self._specs(grid)))

    def versions(self, grid: GridKeys, name: str) -> GridVersions:
        """Return the versions that a grid measures of the named task, and that of their baseline."""
        spec = next(spec for spec in self._specs(grid) if self._names[spec] == name)
        return self._versions.get((id(grid), spec), GridVersions())

    def baseline(self, spec: str | None, measured: str, version: TaskVersion | None) -> tuple[str, FoundTask]:
        """Return the baseline's name and task: the task that `spec` names, or else the measured task itself."""
        if spec is None:
            return measured, self.measured[measured]
        name = self._baseline_name(spec, version)
        return name, self.baselines[name]

    def baseline_axes(self, grid: GridKeys) -> list[str]:
        """List the axes that a grid's `baseline.AXIS` may name."""
        names = [
            self._baseline_name(spec, self.versions(grid, measured).baseline)
            for spec in _baseline_specs(grid)
            for measured in self.names_in(grid)
        ]
        return list(axes_by_name({name: self.baselines[name] for name in names} or self.measured))

    def _find_versions(self) -> dict[tuple[int, str], GridVersions]:
        """Return the versions of each grid's tasks. A task that has versions in one grid has them in all."""
        if self._override:
            return {}
        finder = TaskVersions(self._folders)
        uses = [
            (grid, spec, [*_baseline_specs(grid), None][0])
            for grid in self.grids
            for spec in self._specs(grid)
        ]
        found = {(id(grid), spec): finder.of_grid(grid, spec, baseline) for grid, spec, baseline in uses}
        versioned = {one.location.path for versions in found.values() for one in versions.measured if one}
        for grid, spec, baseline in uses if versioned else ():
            if not any(found[id(grid), spec].measured) and locate_task(spec, self._folders).path in versioned:
                found[id(grid), spec] = GridVersions(
                    finder.at(spec, None), finder.at(baseline, None)[0] if baseline else None
                )
        return found

    def _import(self, spec: str) -> FoundTask:
        """Import a measured task. The other versions of it take their axes from that import."""
        uses = [(grid, self._versions[id(grid), spec]) for grid in self.grids if spec in self._specs(grid)]
        if not (measured := [one for _, versions in uses for one in versions.measured if one]):
            return find_task(spec, self._folders)
        found = import_newest(measured)
        assert measured[0].reference
        imported = measured[0].reference[0]
        for grid, (_, baseline) in uses:
            if baseline and not baseline.reference and _shares_import(grid, baseline, imported, found):
                baseline.refer_to(imported, found)
                check_baseline(baseline, imported)
        return found

    def _baseline_name(self, spec: str, version: TaskVersion | None) -> str:
        """Load a baseline task on first use, and return its unique name."""
        if (spec, version) not in self._baseline_names:
            try:
                found = find_task(spec, self._folders) if version is None else import_once(version)
            except UsageError as error:
                raise UsageError(f"baseline.task: {error}") from error
            # The suffix avoids name clashes. The path is left out, so that respelling it does not stop a resume.
            name = f"{found.task.name} (baseline)"
            while name in self.baselines and _origin(self.baselines[name]) != _origin(found):
                name += "'"
            self._baseline_names[spec, version], self.baselines[name] = name, found
        return self._baseline_names[spec, version]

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


def _shares_import(grid: GridKeys, baseline: TaskVersion, imported: TaskVersion, found: FoundTask) -> bool:
    """Return whether a baseline takes the measured task's axes, so that the driver need not import it too."""
    if baseline.location[:2] == imported.location[:2]:
        return True
    named = {key.removeprefix("baseline.") for key in grid.namespaced if key.startswith("baseline.")}
    is_other_checkout = not baseline.commit and baseline.tree is not baseline.other
    may_clash = is_other_checkout and baseline.needs_own_process and imported.needs_own_process
    return may_clash and named <= {"task", *found.task.axes}


def _baseline_specs(grid: GridKeys) -> list[str]:
    has_key = "baseline.task" in grid.namespaced
    return list(filter(None, _read_task_specs(grid, "baseline.task"))) if has_key else []


def _read_task_specs(grid: GridKeys, key: str) -> list[str]:
    specs = Interpolations(grid.keys, [], hidden=grid.namespaced).resolve_static(key)
    return [read_config_value(key, spec) for spec in bounded_list(specs)]


def _origin(found: FoundTask) -> tuple[str, str]:
    """Return the file and the function name that identify a task."""
    return str(found.path), found.bundle["attribute"]
