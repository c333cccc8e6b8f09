"""From a command line to checked points, or to problems to tune. Nothing is started here."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sweep.api.axes import Axis
from sweep.config.application import Application
from sweep.config.config_files import as_yaml
from sweep.config.interpolation import referenced_keys
from sweep.config.named_tasks import NamedTasks, axes_by_name
from sweep.config.settings import NAMESPACED_READERS, READERS, RUN_READERS, RunSettings, run_settings
from sweep.config.task_grid import TaskGrid
from sweep.config.union import GridKeys, grids_of
from sweep.errors import UsageError, suggest
from sweep.model.point import Point
from sweep.space.grid import points_of, problems_of
from sweep.space.problem import Problem
from sweep.taskfile.loading.lookup import FoundTask

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    points: list[Point]  # in grid order; none when tuning
    tasks: dict[str, FoundTask]  # with those that serve only as a baseline
    settings: RunSettings
    config_yaml: str
    axes: dict[str, list[Axis]]  # each name's axis in every task that gets rows
    tuning_axes: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by task
    problems: list[Problem] = dataclasses.field(default_factory=list)

    @property
    def varying(self) -> set[str]:
        """The axes that take several values within a task, and `timer` if it does."""
        planned: list[Point | Problem] = [*self.points, *self.problems]
        spaces = {(problem.task, problem.space) for problem in self.problems}
        values = itertools.chain(
            ((one.task, *item) for one in planned for item in (*one.axes.items(), ("timer", one.timer))),
            (
                (task, name, one)
                for task, s in spaces
                for name, some in s.candidates.items()
                for one in some[:2]
            ),
        )
        first: dict[tuple[str, str], object] = {}
        return {name for task, name, value in values if first.setdefault((task, name), value) != value}


def make_plan(application: Application, task: FoundTask | None = None, tuning: bool = False) -> Plan:
    """Read and check a whole run. `task` replaces the `task` key; `tuning` gives problems instead of points."""
    compositions = application.compose()
    typed = application.cli_values
    grids = grids_of(compositions, typed)
    tasks = NamedTasks(grids, application.config_dirs, task)
    _check_keys(grids, tasks, tuning)
    lists = [*compositions[0].swept_groups, *application.swept_overrides]
    if lists and not (tuning or application.flags.multirun or compositions[0].is_multirun):
        raise UsageError(f"{lists[0]} has several values; add -m to sweep over them")
    task_grids = [
        TaskGrid(name, tasks.measured[name].task, grid, list(typed))
        for grid in grids
        for name in tasks.names_in(grid)
    ]
    settings = _run_settings(task_grids)
    axes = axes_by_name(tasks.measured)
    tuning_axes = _tuning_axes(task_grids, axes, tuning)
    spaces = []
    for one in task_grids:
        baseline = one.baseline(*tasks.baseline(one.config_value("baseline.task"), one.name), axes)
        spaces.append(one.grid(axes, list(tasks.measured), baseline, tuning_axes[one.name] if tuning else ()))
    for warning in dict.fromkeys(
        warning for space in spaces for where in space.constraints for warning in where.warnings
    ):
        log.warning("%s", warning)
    points, problems = ([], problems_of(spaces)) if tuning else (points_of(spaces), [])
    _warn_of_thousands(task_grids)
    _warn_of_keys_set_aside(grids, typed, axes)
    config_yaml = as_yaml([task_grid.resolved() for task_grid in task_grids])
    return Plan(points, tasks.measured | tasks.baselines, settings, config_yaml, axes, tuning_axes, problems)


def _check_keys(grids: Sequence[GridKeys], tasks: NamedTasks, tuning: bool) -> None:
    variables = {name for grid in grids for name in referenced_keys(grid.keys)}
    variables -= {"stop", "cluster"}
    for grid in grids:
        own = {name: tasks.measured[name] for name in tasks.names_in(grid)}
        baseline_axes = tasks.baseline_axes(grid)
        users = {
            key for key in grid.keys if key.partition(".")[0] in variables and key not in grid.namespaced
        }
        _refuse_unknown_keys([key for key in grid.keys if key not in users], tasks.measured, baseline_axes)
        _refuse_unknown_keys([key for key in grid.own if key not in users], own, baseline_axes)
        for key in (key for key in grid.namespaced if key.startswith("tune.") and not tuning):
            raise UsageError(
                f"{key} has no effect on a plain grid; start the command with `sweep tune`, or drop it"
            )


def _refuse_unknown_keys(
    keys: Iterable[str], tasks: Mapping[str, FoundTask], baseline_axes: Collection[str]
) -> None:
    axes = axes_by_name(tasks)
    baselines = [f"baseline.{name}" for name in baseline_axes]
    for key in keys:
        if key in (*READERS, *axes, *baselines):
            continue
        if key == "baseline" or key.startswith("baseline."):
            remedy = suggest(key.partition(".")[2], ["task", *baseline_axes])
            raise UsageError(f"{key} names no axis of the baseline; write baseline.AXIS=VALUE, and {remedy}")
        settings = [*READERS, "experiment", "stop"]
        remedy = suggest(key, [*axes, *settings])
        nested = [
            setting for setting in settings if setting.endswith(f".{key}") or setting.startswith(f"{key}.")
        ]
        if remedy.startswith("choose"):
            remedy = f"did you mean '{nested[0]}'?" if nested else f"the axes are {', '.join(axes) or 'none'}"
        raise UsageError(
            f"unknown key '{key}', neither a setting nor an axis of {', '.join(tasks)}; {remedy}"
        )


def _run_settings(task_grids: Sequence[TaskGrid]) -> RunSettings:
    values = {}
    for key in (*RUN_READERS, "tune.budget", "tune.by", "tune.start_from"):
        values[key], *others = {task_grid.config_value(key) for task_grid in task_grids}
        if others:
            raise UsageError(f"{key} differs between the run's grids or tasks; give one value for all")
    return run_settings(values)


def _tuning_axes(task_grids: Sequence[TaskGrid], axes: Collection[str], tuning: bool) -> dict[str, list[str]]:
    """Find each task's tuning axes: those of `tune.over` that it has, or else those that it declares."""
    by_task: dict[str, list[str]] = {}
    for task_grid in task_grids:
        over = [name for name in task_grid.config_values("tune.over") if name]
        for name in (name for name in over if name not in axes):
            raise UsageError(f"tune.over names the unknown axis '{name}'; {suggest(name, axes)}")
        tuned = [name for name in task_grid.task.axes if name in (over or task_grid.task.tune)]
        if tuning and not tuned:
            raise UsageError(
                f"task {task_grid.name} has no axis to tune; name some and their candidates, as in "
                "tune.over=threads threads=64,128, or declare them with @sweep.task(tune=...)"
            )
        if by_task.setdefault(task_grid.name, tuned) != tuned:
            raise UsageError(
                f"tune.over differs between the grids of {task_grid.name}; give one value for all"
            )
    return {name: tuned for name, tuned in by_task.items() if tuned}


def _warn_of_keys_set_aside(grids: Sequence[GridKeys], typed: Collection[str], axes: Collection[str]) -> None:
    for where in dict.fromkeys(grid.replaced_where for grid in grids if grid.replaced_where):
        log.warning(
            "`where` on the command line replaces the experiment's (%s); join them with `and` to keep both",
            where,
        )
    for key in (*NAMESPACED_READERS, *(f"baseline.{name}" for name in axes)):
        if key in typed and key not in grids[0].namespaced:
            log.warning("%s is taken only as a variable, since an interpolation refers to it", key)


def _warn_of_thousands(task_grids: Sequence[TaskGrid]) -> None:
    """Point out that n=177,777,777 is three sizes. With a group like 000 it is refused before it gets here."""
    suspects = {
        (key, ",".join(map(str, task_grid.keys[key])))
        for task_grid in task_grids
        for key, axis in task_grid.task.axes.items()
        if isinstance(axis.default, int) and axis.default >= 1_000_000 and len(task_grid.keys[key]) <= 6
    }
    for key, text in suspects:
        if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
            log.warning(
                "%s=%s is read as several values; for one, write %s", key, text, text.replace(",", "_")
            )
