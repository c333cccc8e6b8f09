"""Warm-starting a search from related problems, both in this run and in `tune.start_from`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.engine.tuning.costs import Objective, SettingReader
from sweep.engine.tuning.distance import sizes_of, squared_distance
from sweep.engine.tuning.play_off import is_after_search
from sweep.errors import UsageError
from sweep.model.columns import Row
from sweep.model.job import GpuGroup
from sweep.model.point import Setting
from sweep.model.status import Status
from sweep.model.units import as_text
from sweep.results.merge import load_runs
from sweep.results.schema import axis_names, with_keys
from sweep.search.scores import Costs, best_first
from sweep.space.problem import Problem

MAX_RELATED = 2
# Another dtype, GPU or task counts as much as a size that is 20 times larger.
MISMATCH_DISTANCE = math.log(20) ** 2


@dataclass(frozen=True)
class ProblemRows:
    """The rows of one problem on one GPU."""

    labels: Mapping[str, Any]  # the task, the GPU and the axes that are not tuned
    rows: Sequence[Row]


def labels_of(problem: Problem, gpu_group: GpuGroup) -> dict[str, Any]:
    """Return the task, GPU and fixed axes by which problems are compared."""
    return {"task": problem.task, "gpu_name": gpu_group, **problem.axes}


def nearest_costs(
    problem: Problem, gpu_group: GpuGroup, known: Iterable[ProblemRows], objective: Objective
) -> list[Costs]:
    """Return the costs measured for the most similar problems, for the settings that this problem also has."""
    labels, reader = labels_of(problem, gpu_group), SettingReader(problem.space)
    found: list[Costs] = []
    for related in sorted(known, key=lambda related: _distance(labels, related.labels)):
        costs: dict[Setting, float] = {}
        for row in related.rows:
            if (setting := reader.setting(row)) and not (is_after_search(row) and row["status"] == Status.OK):
                costs[setting] = max(costs.get(setting, -math.inf), objective.cost(row))
        if best_first(costs):
            found.append(costs)
        if len(found) == MAX_RELATED:
            break
    return found


def _distance(labels: Mapping[str, Any], others: Mapping[str, Any]) -> float:
    """Return the squared distance between the labels of two problems."""

    def gap(value: Any, other: Any) -> float:
        one, two = sizes_of(value), sizes_of(other)
        if one and two and len(one) == len(two):
            return squared_distance(one, two)
        return MISMATCH_DISTANCE * (as_text(value) != as_text(other))

    return sum(gap(value, others.get(name)) for name, value in labels.items())


def read_problem_rows(run: str, problems: Sequence[Problem], objective: Objective) -> list[ProblemRows]:
    """Split an earlier run into its problems. It may be a plain grid, and of another task or GPU."""
    try:
        table = with_keys(load_runs([run]))
    except UsageError as error:
        raise UsageError(f"tune.start_from: {error}") from error
    tuned = {name for problem in problems for name in problem.space.candidates}
    names = [
        "task",
        "gpu_name",
        "timer_requested",
        *(name for name in axis_names(table) if name not in tuned),
    ]
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in table.drop_columns("samples_s").to_pylist():
        groups.setdefault(tuple(row[name] for name in names), []).append(row)
    known = [ProblemRows(dict(zip(names, values, strict=True)), rows) for values, rows in groups.items()]
    if not any(nearest_costs(problem, None, known, objective) for problem in problems):
        raise UsageError(
            f"tune.start_from: {run} has no ok row with {objective.word} for a setting of "
            f"{', '.join(sorted(tuned))} that this search may try; name another run, or drop it"
        )
    return known
