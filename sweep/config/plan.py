"""From a command line to checked points. Nothing is started here."""

import dataclasses
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sweep.api.axes import Axis
from sweep.api.task import TIMERS
from sweep.config.application import Application
from sweep.config.interpolation import Interpolations, referenced_keys
from sweep.config.settings import READERS, RUN_READERS, RunSettings, read_setting, run_settings
from sweep.config.task_grid import TaskGrid
from sweep.config.union import Keys, grids_of
from sweep.config.values import MOST_POINTS, too_many_points
from sweep.errors import UsageError, suggest
from sweep.model.point import Method, Point
from sweep.space.where import Where
from sweep.taskfile.lookup import FoundTask, find_task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    points: list[Point]  # in grid order
    tasks: dict[str, FoundTask]
    settings: RunSettings
    config_yaml: str
    tuning_axes: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by task

    @property
    def axes(self) -> dict[str, list[Axis]]:
        return _axes_by_name(self.tasks)

    @property
    def varying(self) -> set[str]:
        """The axes that take several values within a task, and `timer` if it does."""
        first_values: dict[tuple[str, str], object] = {}
        return {
            name
            for point in self.points
            for name, value in (*point.axes.items(), ("timer", point.timer))
            if first_values.setdefault((point.task, name), value) != value
        }


def make_plan(application: Application) -> Plan:
    compositions = application.compose()
    first = compositions[0]
    grids = [grid for composition in compositions for grid in grids_of(composition)]
    specs = [_task_specs(grid.keys) for grid in grids]
    names, tasks = _find_tasks([spec for of_grid in specs for spec in of_grid], application.config_dirs)
    axes = _axes_by_name(tasks)
    variables = {name for grid in grids for name in referenced_keys(grid.keys)}
    for grid, of_grid in zip(grids, specs, strict=True):
        _refuse_unknown_keys(grid.keys, tasks, variables)
        _refuse_unknown_keys(grid.own, {names[spec]: tasks[names[spec]] for spec in of_grid}, variables)
    if first.lists and not (application.flags.multirun or first.is_multirun):
        raise UsageError(f"{first.lists[0]} has several values; add -m to sweep over them")
    task_grids = [
        TaskGrid(name, tasks[name].task, grid.keys, list(first.typed))
        for grid, of_grid in zip(grids, specs, strict=True)
        for name in dict.fromkeys(names[spec] for spec in of_grid)
    ]
    if (count := sum(task_grid.count() for task_grid in task_grids)) > MOST_POINTS:
        raise too_many_points(count)
    plan = Plan(
        _points(task_grids, axes, list(tasks)), tasks, _run_settings(task_grids), _as_yaml(task_grids)
    )
    _warn_of_thousands(task_grids)
    return plan


def _task_specs(grid: Keys) -> list[str]:
    if not grid.get("task"):
        raise UsageError("no task is named; give task=NAME, or put `sweep` first in the config's defaults")
    return [read_setting("task", spec) for spec in Interpolations(grid, []).resolve_early("task")]


def _find_tasks(specs: Sequence[str], folders: Sequence[Path]) -> tuple[dict[str, str], dict[str, FoundTask]]:
    """Each spec's name in the results, and each name's task. Two tasks of one name go by their specs."""
    found = {spec: find_task(spec, folders) for spec in dict.fromkeys(specs)}
    first_spec: dict[str, dict[tuple[str, str], str]] = {}
    for spec, task in found.items():
        first_spec.setdefault(task.task.name, {}).setdefault(
            (task.bundle["entry"], task.bundle["attribute"]), spec
        )
    names = {}
    for spec, task in found.items():
        namesakes = first_spec[task.task.name]
        names[spec] = (
            task.task.name
            if len(namesakes) == 1
            else namesakes[task.bundle["entry"], task.bundle["attribute"]]
        )
    return names, {names[spec]: task for spec, task in found.items()}


def _axes_by_name(tasks: Mapping[str, FoundTask]) -> dict[str, list[Axis]]:
    axes: dict[str, list[Axis]] = {}
    for found in tasks.values():
        for name, axis in found.task.axes.items():
            axes.setdefault(name, []).append(axis)
    return axes


def _refuse_unknown_keys(keys: Iterable[str], tasks: Mapping[str, FoundTask], variables: set[str]) -> None:
    """`variables` are the keys that some interpolation refers to, which may be the user's own."""
    axes = _axes_by_name(tasks)
    for key in keys:
        if key in READERS or key in axes or (key.partition(".")[0] in variables - {"stop", "cluster"}):
            continue
        settings = [*READERS, "experiment", "stop"]
        remedy = suggest(key, [*axes, *settings])
        if remedy.startswith("choose"):
            nested = [setting for setting in settings if setting.endswith(f".{key}")]
            remedy = f"did you mean '{nested[0]}'?" if nested else f"the axes are {', '.join(axes) or 'none'}"
        raise UsageError(
            f"unknown key '{key}', neither a setting nor an axis of {', '.join(tasks)}; {remedy}"
        )


def _run_settings(task_grids: Sequence[TaskGrid]) -> RunSettings:
    values = {}
    for key in RUN_READERS:
        values[key], *others = {task_grid.single_setting(key) for task_grid in task_grids}
        if others:
            raise UsageError(f"{key} differs between the run's grids or tasks; give one value for all")
    return run_settings(values)


def _points(
    task_grids: Sequence[TaskGrid], axes: Mapping[str, list[Axis]], task_names: Sequence[str]
) -> list[Point]:
    words = {"task": task_names, "timer": TIMERS}
    filterable = {
        **axes,
        **{key: [Axis(key, "text", choices={w: w for w in ws})] for key, ws in words.items()},
    }
    alike: dict[str, dict[str, Point]] = {}  # by id, then by settings
    for task_grid in task_grids:
        methods = task_grid.methods()
        where = Where(text, filterable) if (text := task_grid.single_setting("where")) else None
        for values, timer in task_grid.points(axes):
            if where is None or where.keeps({**values, "task": task_grid.name, "timer": timer}):
                for method in methods:
                    point = Point(task_grid.name, values, timer, method)
                    alike.setdefault(point.id, {}).setdefault(method.settings_hash, point)
    if not alike:
        raise UsageError(
            "the grid is empty, as `where` or the tasks keep no point; loosen it or widen the axes"
        )
    return [point for points in alike.values() for point in _told_apart(list(points.values()))]


def _told_apart(points: list[Point]) -> list[Point]:
    """Points that differ only in their method would otherwise take each other's place in the results."""
    if len(points) == 1:
        return points
    settings = [_method_settings(point.method) for point in points]
    is_one_rule = len({of_point["stop"] for of_point in settings}) == 1
    variants = []
    for point, own in zip(points, settings, strict=True):
        peers = [other for other in settings if is_one_rule or other["stop"] == own["stop"]]
        differing = [key for key in own if any(other[key] != own[key] for other in peers)]
        variant = " ".join(
            f"{key}={own[key]}" for key in (differing if is_one_rule else ["stop", *differing])
        )
        variants.append(dataclasses.replace(point, variant=variant))
    return variants


def _method_settings(method: Method) -> dict[str, Any]:
    stop = {"stop" if key == "name" else f"stop.{key}": value for key, value in method.stop.items()}
    return {**stop, "verify": method.verify, "seed": method.seed}


def _as_yaml(task_grids: Sequence[TaskGrid]) -> str:
    """What all grids share at the top, and the rest under `grids`."""
    described = [task_grid.resolved() for task_grid in task_grids]
    shared = {
        key: value for key, value in described[0].items() if all(d.get(key, ()) == value for d in described)
    }
    grids = [{key: value for key, value in one.items() if key not in shared} for one in described]
    config = OmegaConf.create()
    for key, value in (shared | ({"grids": grids} if any(grids) else {})).items():
        OmegaConf.update(config, key, value)
    return OmegaConf.to_yaml(config)


def _warn_of_thousands(task_grids: Sequence[TaskGrid]) -> None:
    """n=177,777,777 may be meant as one size. With a group like 000 it is refused before it gets here."""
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
