"""This module expands each task's values and constraints into the points of a run, or into its problems."""

import dataclasses
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from sweep.api.axes import Axis
from sweep.errors import UsageError
from sweep.model.point import Method, Point, Setting, Value
from sweep.model.versions import Version
from sweep.space.baseline import BaselineRule
from sweep.space.problem import Problem
from sweep.space.product import MAX_POINTS, Product, setting_values, too_many_points
from sweep.space.space import Space
from sweep.space.where import Where, join_titles

Planned = TypeVar("Planned", Point, Problem)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Grid:
    """The checked axis values, constraints and methods of one task in one grid."""

    task: str
    axes: Mapping[str, Axis]
    columns: Mapping[str, Sequence[Any]]  # the swept axes, `timer` and any variable; the last varies fastest
    derived: frozenset[str]  # the columns whose values depend on the point
    derive: Callable[[dict[str, Any]], dict[str, Any]]  # resolves the derived columns for one point
    constraints: Sequence[Where]
    methods: Sequence[Method]
    baseline: BaselineRule | None
    candidates: Mapping[str, Sequence[Value]]  # the candidates of the axes that are tuned instead of swept
    default: Mapping[str, Value] | None  # the default setting of the tuned axes
    versions: Sequence[Version | None] = (None,)  # only one when tuning

    @property
    def count(self) -> int:
        """Return the number of rows, before any constraint on an interpolated value is applied."""
        return len(self._settings) * self._rows_per_setting

    def points(self) -> Iterator[Point]:
        """Yield a point for each valid combination of axis values, each method and each version."""
        for axes, timer in self._valid_values():
            for method, version in itertools.product(self.methods, self.versions):
                baseline = self.baseline.for_point(axes, timer, method, version) if self.baseline else None
                yield Point(self.task, axes, timer, method, baseline=baseline, version=version)

    def problems(self) -> Iterator[Problem]:
        """Yield a problem to tune for each valid combination of the swept axes' values and each method."""
        constraints = [where for where in self.constraints if where.names & self.candidates.keys()]
        named = {name for where in constraints for name in where.names}
        # Problems share a space if they agree on every axis that the constraints name.
        spaces: dict[tuple[Value, ...], Space] = {}
        for axes, timer in self._valid_values():
            fixed = {k: v for k, v in {**axes, "task": self.task, "timer": timer}.items() if k in named}
            if (key := tuple(fixed.values())) not in spaces:
                spaces[key] = Space(self.candidates, constraints, fixed, self.default)
            for method in self.methods:
                yield Problem(
                    self.task,
                    axes,
                    timer,
                    method,
                    spaces[key],
                    tuple(self.axes),
                    self.baseline,
                    version=self.versions[0],
                )

    def unmet_constraints(self) -> str | None:
        """Name the constraints that leave the grid without a point, or return None if none do."""
        if not all(self.columns.values()):
            return None
        if not self._settings:
            return self._product.unmet_constraints()
        return None if any(self._valid_values()) else join_titles(self._derived_constraints)

    @property
    def _rows_per_setting(self) -> int:
        return sum(method.repeats for method in self.methods) * len(self.versions)

    @cached_property
    def _derived_constraints(self) -> list[Where]:
        """List the constraints that can be checked only after a point's interpolations are resolved."""
        return [
            w for w in self.constraints if w.names & self.derived and not w.names & self.candidates.keys()
        ]

    @cached_property
    def _product(self) -> Product:
        """Build the product of the swept values, under the constraints that name no derived or tuned axis."""
        deferred = self.derived | self.candidates.keys()
        constraints = [where for where in self.constraints if not where.names & deferred]
        return Product(self.columns, constraints, {"task": self.task})

    @cached_property
    def _settings(self) -> list[Setting]:
        return self._product.all_valid(self._rows_per_setting)

    def _valid_values(self) -> Iterator[tuple[dict[str, Value], str]]:
        """Yield the swept axes' values and the timer of each combination that meets the constraints."""
        names = [name for name in self.axes if name in self.columns]
        for setting in self._settings:
            values: dict[str, Any] = setting_values(self.columns, setting)
            if self.derived:
                values = self.derive(values) | {"task": self.task}
                if not all(where.is_satisfied(values) for where in self._derived_constraints):
                    continue
            yield {name: values[name] for name in names}, values["timer"]


def points_of(grids: Sequence[Grid]) -> list[Point]:
    """List the distinct points of all grids, in grid order."""
    _check_size(grids)
    points = _deduplicate((point for grid in grids for point in grid.points()), lambda first, duplicate: None)
    _report_empty(grids, is_all_empty=not points)
    return points


def problems_of(grids: Sequence[Grid]) -> list[Problem]:
    """List the distinct problems of all grids in grid order, leaving out those with no valid setting."""
    _check_size(grids)
    problems = _deduplicate((problem for grid in grids for problem in grid.problems()), _require_same_space)
    _report_empty(grids, is_all_empty=not problems)
    by_space = {problem.space: problem for problem in reversed(problems)}
    empty = {space: problem for space, problem in by_space.items() if space.is_empty()}
    for space, problem in reversed(empty.items()):
        cause = (
            f"no setting of {', '.join(space.candidates)} was found to meet "
            f"{space.unmet_constraints()}, for {problem}"
        )
        if len(empty) == len(by_space):
            raise UsageError(f"{cause}; loosen it or widen the candidates")
        log.warning("%s; that problem and any like it are left out", cause)
    return [problem for problem in problems if problem.space not in empty]


def _check_size(grids: Sequence[Grid]) -> None:
    """Raise UsageError if the grids together have more than MAX_POINTS rows."""
    count = 0
    for number, grid in enumerate(grids, 1):
        if (count := count + grid.count) > MAX_POINTS:
            raise too_many_points(count, "at least " * (number < len(grids)))


def _report_empty(grids: Sequence[Grid], is_all_empty: bool) -> None:
    """Raise UsageError if every grid is empty, and warn about a grid that its task's constraints leave empty."""
    if is_all_empty:
        unmet = next(filter(None, (grid.unmet_constraints() for grid in grids)), None)
        cause = f"no point meets {unmet}; loosen it or" if unmet else "no task takes those values;"
        raise UsageError(f"the grid is empty, as {cause} widen the axes")
    for grid in grids:
        # A user's `where` may be meant to drop a whole grid, but the user does not see the task's constraints.
        has_task_constraint = any(where.task for where in grid.constraints)
        if has_task_constraint and (unmet := grid.unmet_constraints()):
            log.warning("no point of %s meets %s, so it is left out there", grid.task, unmet)


def _require_same_space(first: Problem, duplicate: Problem) -> None:
    """Raise UsageError if two grids give one problem different candidates or constraints."""
    if not first.space.has_same_settings(duplicate.space):
        raise UsageError(f"two grids give {first} different candidates or constraints; tune one at a time")


def _deduplicate(
    planned: Iterable[Planned], on_duplicate: Callable[[Planned, Planned], None]
) -> list[Planned]:
    """Drop duplicate points or problems, and label those that differ only in method or baseline.

    Without the label, the rows of one would replace those of another.
    """
    same_id: dict[str, dict[tuple[str, str | None], Planned]] = defaultdict(dict)
    for one in planned:
        key = one.method.settings_hash, one.baseline.label if one.baseline else None
        first = same_id[one.id].setdefault(key, one)
        if first is not one:
            on_duplicate(first, one)
            if first.method != one.method:
                same_id[one.id][key] = dataclasses.replace(
                    first, method=_merge_methods(first.method, one.method)
                )
    return [one for group in same_id.values() for one in _label_variants(list(group.values()))]


def _merge_methods(one: Method, other: Method) -> Method:
    """Merge two methods that differ only in `repeats` and `timeout`, taking the larger of each."""
    return dataclasses.replace(
        one, repeats=max(one.repeats, other.repeats), timeout=max(one.timeout, other.timeout)
    )


def _label_variants(same_id: list[Planned]) -> list[Planned]:
    """Label points or problems that share an id with the config keys in which they differ."""
    if len(same_id) == 1:
        return same_id
    settings = [_method_keys(one) for one in same_id]
    seen: dict[tuple[str, str], set[object]] = defaultdict(set)  # the values of each key under each rule
    has_several_rules = len({own["stop"] for own in settings}) > 1
    for own in settings:
        for key, value in own.items():
            seen[own["stop"], key].add(value)
    labelled = []
    for one, own in zip(same_id, settings, strict=True):
        differing = ["stop"] * has_several_rules + [key for key in own if len(seen[own["stop"], key]) > 1]
        labelled.append(dataclasses.replace(one, variant=" ".join(f"{key}={own[key]}" for key in differing)))
    return labelled


def _method_keys(one: Point | Problem) -> dict[str, Any]:
    """Return the config keys and values that say how a point or a problem is measured."""
    method = one.method
    return {
        **{"stop" if key == "name" else f"stop.{key}": value for key, value in method.stop.items()},
        "verify": method.verify,
        "seed": method.seed,
        "energy.time": method.energy_time,
        "baseline": one.baseline.label if one.baseline else "none",
    }
