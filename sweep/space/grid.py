"""From each task's values and constraints to the points of a run, or to its problems."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from sweep.api.axes import Axis
from sweep.errors import UsageError
from sweep.model.point import Method, Point, Setting, Value
from sweep.space.baseline import BaselineRule
from sweep.space.problem import Problem
from sweep.space.product import MAX_POINTS, Product, too_many_points
from sweep.space.space import Space
from sweep.space.where import Where

Planned = TypeVar("Planned", Point, Problem)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Grid:
    """One task's part of one grid."""

    task: str
    axes: Mapping[str, Axis]
    columns: Mapping[str, Sequence[Any]]  # the swept axes, `timer` and any variable; the last varies fastest
    derived: frozenset[str]  # the columns whose values depend on the point
    derive: Callable[[dict[str, Any]], dict[str, Any]]  # gives those their values
    constraints: Sequence[Where]
    methods: Sequence[Method]
    baseline: BaselineRule | None
    candidates: Mapping[str, Sequence[Value]]  # of the axes that are tuned instead of swept
    default: Mapping[str, Value] | None  # of those

    @property
    def count(self) -> int:
        """Its rows. Those that a constraint on a derived value will drop are still among them."""
        return len(self._settings) * self._rows_each

    def points(self) -> Iterator[Point]:
        for axes, timer in self._swept():
            for method in self.methods:
                baseline = self.baseline.baseline_of(axes, timer, method) if self.baseline else None
                yield Point(self.task, axes, timer, method, baseline=baseline)

    def problems(self) -> Iterator[Problem]:
        constraints = [where for where in self.constraints if where.names & self.candidates.keys()]
        named = {name for where in constraints for name in where.names}
        # Problems that the constraints cannot tell apart share a space.
        spaces: dict[tuple[Value, ...], Space] = {}
        for axes, timer in self._swept():
            fixed = {k: v for k, v in {**axes, "task": self.task, "timer": timer}.items() if k in named}
            if (key := tuple(fixed.values())) not in spaces:
                spaces[key] = Space(self.candidates, constraints, fixed, self.default)
            for method in self.methods:
                yield Problem(self.task, axes, timer, method, spaces[key], tuple(self.axes), self.baseline)

    def unmet_constraints(self) -> str | None:
        """Name the constraints that leave it without a point, if any do."""
        if not all(self.columns.values()):
            return None
        if not self._settings:
            return self._product.unmet_constraints()
        return None if any(self._swept()) else " together with ".join(where.title for where in self._late)

    @property
    def _rows_each(self) -> int:
        return sum(method.repeats for method in self.methods)

    @cached_property
    def _late(self) -> list[Where]:
        return [
            w for w in self.constraints if w.names & self.derived and not w.names & self.candidates.keys()
        ]

    @cached_property
    def _product(self) -> Product:
        unsettled = self.derived | self.candidates.keys()
        constraints = [where for where in self.constraints if not where.names & unsettled]
        return Product(self.columns, constraints, {"task": self.task})

    @cached_property
    def _settings(self) -> list[Setting]:
        return self._product.all_valid(self._rows_each)

    def _swept(self) -> Iterator[tuple[dict[str, Value], str]]:
        """Give the swept axes and the timer of each setting that the constraints keep."""
        names = [name for name in self.axes if name in self.columns]
        for setting in self._settings:
            values: dict[str, Any] = self._product.values(setting)
            if self.derived:
                values = self.derive(values) | {"task": self.task}
                if not all(where.is_satisfied(values) for where in self._late):
                    continue
            yield {name: values[name] for name in names}, values["timer"]


def points_of(grids: Sequence[Grid]) -> list[Point]:
    """List the points in grid order, each once."""
    _check_size(grids)
    points = _told_apart((point for grid in grids for point in grid.points()), lambda first, again: None)
    _report_empty(grids, is_all_empty=not points)
    return points


def problems_of(grids: Sequence[Grid]) -> list[Problem]:
    """List the problems in grid order, each once, less those that have no valid setting."""
    _check_size(grids)
    problems = _told_apart((problem for grid in grids for problem in grid.problems()), _refuse_two_spaces)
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
    count = 0
    for number, grid in enumerate(grids, 1):
        if (count := count + grid.count) > MAX_POINTS:
            raise too_many_points(count, "at least " * (number < len(grids)))


def _report_empty(grids: Sequence[Grid], is_all_empty: bool) -> None:
    if is_all_empty:
        unmet = next(filter(None, (grid.unmet_constraints() for grid in grids)), None)
        cause = f"no point meets {unmet}; loosen it or" if unmet else "no task takes those values;"
        raise UsageError(f"the grid is empty, as {cause} widen the axes")
    for grid in grids:
        # `where` may well be meant to drop a whole grid, but the task's own constraints are out of sight.
        has_own = any(where.task for where in grid.constraints)
        if has_own and (unmet := grid.unmet_constraints()):
            log.warning("no point of %s meets %s, so it is left out there", grid.task, unmet)


def _refuse_two_spaces(first: Problem, again: Problem) -> None:
    if not first.space.has_same_settings(again.space):
        raise UsageError(f"two grids give {first} different candidates or constraints; tune one at a time")


def _told_apart(planned: Iterable[Planned], on_repeat: Callable[[Planned, Planned], None]) -> list[Planned]:
    """Drop repeats, and label those that differ only in method or baseline, lest one replace another's rows."""
    alike: dict[str, dict[tuple[str, str | None], Planned]] = defaultdict(dict)
    for one in planned:
        key = one.method.settings_hash, one.baseline.label if one.baseline else None
        first = alike[one.id].setdefault(key, one)
        if first is not one:
            on_repeat(first, one)
            if first.method != one.method:
                alike[one.id][key] = dataclasses.replace(first, method=_enough_for(first.method, one.method))
    return [one for group in alike.values() for one in _with_variants(list(group.values()))]


def _enough_for(one: Method, other: Method) -> Method:
    """Join two grids' methods for one point, which differ only in what leaves a row valid."""
    return dataclasses.replace(
        one, repeats=max(one.repeats, other.repeats), timeout=max(one.timeout, other.timeout)
    )


def _with_variants(alike: list[Planned]) -> list[Planned]:
    if len(alike) == 1:
        return alike
    settings = [_how_measured(one) for one in alike]
    seen: dict[tuple[str, str], set[object]] = defaultdict(set)  # the values of each key under each rule
    has_several_rules = len({own["stop"] for own in settings}) > 1
    for own in settings:
        for key, value in own.items():
            seen[own["stop"], key].add(value)
    labelled = []
    for one, own in zip(alike, settings, strict=True):
        differing = ["stop"] * has_several_rules + [key for key in own if len(seen[own["stop"], key]) > 1]
        labelled.append(dataclasses.replace(one, variant=" ".join(f"{key}={own[key]}" for key in differing)))
    return labelled


def _how_measured(one: Point | Problem) -> dict[str, Any]:
    method = one.method
    return {
        **{"stop" if key == "name" else f"stop.{key}": value for key, value in method.stop.items()},
        "verify": method.verify,
        "seed": method.seed,
        "energy.time": method.energy_time,
        "baseline": one.baseline.label if one.baseline else "none",
    }
