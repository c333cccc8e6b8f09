"""This module turns a command line into checked points, or into problems to tune. It starts nothing."""

import dataclasses
import importlib.util
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sweep.api.axes import Axis
from sweep.config.application import Application
from sweep.config.config_files import grids_to_yaml
from sweep.config.interpolation import referenced_keys
from sweep.config.named_tasks import NamedTasks, axes_by_name
from sweep.config.settings import NAMESPACED_READERS, READERS, RUN_READERS, RunSettings, run_settings
from sweep.config.task_grid import TaskGrid
from sweep.config.union import GridKeys, expand_grids
from sweep.errors import UsageError, suggest
from sweep.model import autotune
from sweep.model.point import Point
from sweep.model.versions import Commit
from sweep.space.constraint import Constraint, common_constraints
from sweep.space.grid import points_of, problems_of
from sweep.space.problem import Problem
from sweep.taskfile.loading.lookup import FoundTask

NO_AXIS_REMEDY = (
    "name some and their candidates, as in tune.over=threads threads=64,128, "
    "or declare them with @sweep.task(tune=...)"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """Everything that a run will measure, with its tasks and its config."""

    points: list[Point]  # in grid order; none when tuning
    tasks: dict[str, FoundTask]  # including the tasks that serve only as a baseline
    settings: RunSettings
    config_yaml: str
    axes: dict[str, list[Axis]]  # each name's axis in every task that gets rows
    tuning_axes: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by task
    problems: list[Problem] = dataclasses.field(default_factory=list)
    constraints: dict[str, list[Constraint]] = dataclasses.field(default_factory=dict)  # by task
    commits: list[Commit] = dataclasses.field(default_factory=list)  # from `git` and `baseline.git`
    candidates: list[Point] = dataclasses.field(default_factory=list)  # from which a bisection chooses

    @property
    def varying(self) -> set[str]:
        """Return the names of the axes that take several values within a task, including `timer` if it does."""
        planned: list[Point | Problem] = [*self.points, *self.problems, *self.candidates]
        spaces = {(problem.task, problem.space) for problem in self.problems}
        triples = itertools.chain(
            ((one.task, *item) for one in planned for item in (*one.axes.items(), ("timer", one.timer))),
            (
                (task, name, one)
                for task, space in spaces
                for name, values in space.candidates.items()
                for one in values[:2]
            ),
        )
        first: dict[tuple[str, str], object] = {}
        varying = {name for task, name, value in triples if first.setdefault((task, name), value) != value}
        return varying | {autotune.KERNEL, autotune.CONFIG}.intersection(self.axes)


def make_plan(application: Application, task: FoundTask | None = None, tuning: bool = False) -> Plan:
    """Read and check a run's config. `task` replaces the `task` key, and `tuning` plans problems, not points."""
    compositions = application.compose()
    cli_keys = application.cli_values
    grids = expand_grids(compositions, cli_keys)
    tasks = NamedTasks(grids, application.config_dirs, task)
    grids = tasks.grids
    _check_keys(grids, tasks, tuning)
    swept = [*compositions[0].swept_groups, *application.swept_overrides]
    swept += [f"git={one}" for grid in grids for one in grid.revisions if ".." in (one or "")]
    if swept and not (tuning or application.flags.multirun or compositions[0].is_multirun):
        raise UsageError(f"{swept[0]} has several values; add -m to sweep over them")
    task_grids = [
        TaskGrid(name, tasks.measured[name].task, grid, list(cli_keys), tasks.versions(grid, name))
        for grid in grids
        for name in tasks.names_in(grid)
    ]
    settings = _run_settings(task_grids)
    axes = axes_by_name(tasks.measured)
    tuning_axes = _tuning_axes(task_grids, axes, tuning)
    planned = []
    for one in task_grids:
        baseline = one.baseline(
            *tasks.baseline(one.config_value("baseline.task"), one.name, one.versions.baseline), axes
        )
        tuned = tuning_axes[one.name] if tuning else []
        if baseline and autotune.CONFIG in tuned:
            raise UsageError(
                f"the kernels of {one.name} are timed one by one, so a baseline has nothing to pair with; "
                "drop it, and compare in a plain grid once the winners are exported"
            )
        planned.append(one.grid(axes, list(tasks.measured), baseline, [n for n in tuned if n in axes]))
    constraints = (where for grid in planned for where in grid.constraints)
    for warning in dict.fromkeys(warning for where in constraints for warning in where.warnings):
        log.warning("%s", warning)
    points, problems = ([], problems_of(planned)) if tuning else (points_of(planned), [])
    _warn_about_thousands_separators(task_grids)
    _warn_about_ignored_keys(grids, cli_keys, axes)
    config_yaml = grids_to_yaml([task_grid.resolved() for task_grid in task_grids])
    if [autotune.CONFIG] in tuning_axes.values():
        axes |= {name: [Axis(name, "text")] for name in autotune.AXES}
    common = common_constraints((grid.task, grid.constraints) for grid in planned)
    return Plan(
        points,
        tasks.measured | tasks.baselines,
        settings,
        config_yaml,
        axes,
        tuning_axes,
        problems,
        common,
        tasks.commits,
    )


def _check_keys(grids: Sequence[GridKeys], tasks: NamedTasks, tuning: bool) -> None:
    """Raise UsageError for an unknown key, or for a `tune.` key outside `sweep tune`."""
    variables = {name for grid in grids for name in referenced_keys(grid.keys)}
    variables -= {"stop", "cluster"}
    for grid in grids:
        own = {name: tasks.measured[name] for name in tasks.names_in(grid)}
        baseline_axes = tasks.baseline_axes(grid)
        ignored = {
            key for key in grid.keys if key.partition(".")[0] in variables and key not in grid.namespaced
        }
        _reject_unknown_keys([key for key in grid.keys if key not in ignored], tasks.measured, baseline_axes)
        _reject_unknown_keys([key for key in grid.own if key not in ignored], own, baseline_axes)
        if tuning and any(grid.revisions):
            raise UsageError("sweep tune searches the working tree; drop git, and check that commit out")
        for key in (key for key in grid.namespaced if key.startswith("tune.") and not tuning):
            raise UsageError(
                f"{key} has no effect on a plain grid; start the command with `sweep tune`, or drop it"
            )


def _reject_unknown_keys(
    keys: Iterable[str], tasks: Mapping[str, FoundTask], baseline_axes: Collection[str]
) -> None:
    """Raise UsageError for a key that is not a config key, an axis or `baseline.AXIS`."""
    axes = axes_by_name(tasks)
    baselines = [f"baseline.{name}" for name in baseline_axes]
    for key in keys:
        if key in (*READERS, *axes, *baselines):
            continue
        if key == "baseline" or key.startswith("baseline."):
            remedy = suggest(key.partition(".")[2], ["task", "git", *baseline_axes])
            raise UsageError(f"{key} names no axis of the baseline; write baseline.AXIS=VALUE, and {remedy}")
        settings = [*READERS, "experiment", "stop", "git"]
        nested = [name for name in settings if name.endswith(f".{key}") or name.startswith(f"{key}.")]
        fallback = f"did you mean '{nested[0]}'?" if nested else f"the axes are {', '.join(axes) or 'none'}"
        remedy = suggest(key, [*axes, *settings], fallback)
        raise UsageError(
            f"unknown key '{key}', neither a setting nor an axis of {', '.join(tasks)}; {remedy}"
        )


def _run_settings(task_grids: Sequence[TaskGrid]) -> RunSettings:
    """Read the run-wide config, which must be the same in every grid."""
    values = {}
    for key in (*RUN_READERS, "tune.budget", "tune.by", "tune.start_from"):
        values[key], *others = {
            tuple(filter(None, grid.config_values(key)))
            if key == "cluster.exclude"
            else grid.config_value(key)
            for grid in task_grids
        }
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
            _require_autotuning(task_grid, bool(over))
            tuned = [autotune.CONFIG]
        if by_task.setdefault(task_grid.name, tuned) != tuned:
            raise UsageError(
                f"tune.over differs between the grids of {task_grid.name}; give one value for all"
            )
    return {name: tuned for name, tuned in by_task.items() if tuned}


def _require_autotuning(task_grid: TaskGrid, names_axes: bool) -> None:
    """Raise UsageError unless a task without tuning axes may have `triton.autotune` kernels to tune instead."""
    is_local = task_grid.config_value("cluster.address") in ("local", "inline")
    if names_axes or (is_local and not importlib.util.find_spec("triton")):
        raise UsageError(f"task {task_grid.name} has no axis to tune; {NO_AXIS_REMEDY}")


def _warn_about_ignored_keys(
    grids: Sequence[GridKeys], cli_keys: Collection[str], axes: Collection[str]
) -> None:
    """Warn if the command line replaces an experiment's `where`, or gives an option that is only a variable."""
    for where in dict.fromkeys(grid.replaced_where for grid in grids if grid.replaced_where):
        log.warning(
            "`where` on the command line replaces the experiment's (%s); join them with `and` to keep both",
            where,
        )
    for key in (*NAMESPACED_READERS, *(f"baseline.{name}" for name in axes)):
        if key in cli_keys and key not in grids[0].namespaced:
            log.warning("%s is taken only as a variable, since an interpolation refers to it", key)


def _warn_about_thousands_separators(task_grids: Sequence[TaskGrid]) -> None:
    """Warn that n=177,777,777 means three sizes. A digit group such as 000 was already rejected in parsing."""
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
