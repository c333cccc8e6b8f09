"""A constraint as results and best.json store it, so that it can be checked without the task's code."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sweep.api.axes import Axis
from sweep.space.terms import Values
from sweep.space.where import Where

_AXIS_FIELDS = ("kind", "is_dtype", "is_shape", "optional")


@dataclass(frozen=True)
class Constraint:
    """One condition on the points of a task, from its own `where` or from the command's."""

    task: str
    where: Where

    @property
    def is_declared(self) -> bool:
        """Whether the task itself declares it."""
        return self.where.task is not None

    def is_met(self, values: Values) -> bool:
        """Return whether axis values, in any form that the command line takes, meet the condition."""
        where = self.where
        try:
            return where.is_satisfied({n: where.axes[n][0].read(values.get(n)) for n in where.names})
        except ValueError:  # an axis does not take its value, or the expression divides by zero
            return False

    def names_a_size(self, excluded: Collection[str]) -> bool:
        """Return whether it reads a number or a shape, other than the `excluded` axes."""
        axes = (self.where.axes[name][0] for name in self.where.names.difference(excluded))
        return any(axis.is_shape or axis.kind in ("int", "float") for axis in axes)

    def to_json(self) -> dict[str, Any]:
        axes = {name: list(map(_axis_to_json, self.where.axes[name])) for name in sorted(self.where.names)}
        return {"where": self.where.text, "task": self.task, "declared": self.is_declared, "axes": axes}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Constraint":
        axes = {name: [_axis_from_json(name, one) for one in alike] for name, alike in stored["axes"].items()}
        return cls(
            stored["task"], Where(stored["where"], axes, stored["task"] if stored["declared"] else None)
        )


def common_constraints(grids: Iterable[tuple[str, Iterable[Where]]]) -> dict[str, list[Constraint]]:
    """Given each grid's task and constraints, return by task the conditions that all its grids have."""
    common: dict[str, dict[str, Where]] = {}
    for task, constraints in grids:
        own = {part.title: part for where in constraints for part in where.split()}
        common[task] = {title: part for title, part in common.get(task, own).items() if title in own}
    return {task: [Constraint(task, part) for part in parts.values()] for task, parts in common.items()}


def _axis_to_json(axis: Axis) -> dict[str, Any]:
    fields = {name: getattr(axis, name) for name in _AXIS_FIELDS} | {"choices": list(axis.choices or ())}
    return {name: value for name, value in fields.items() if value}


def _axis_from_json(name: str, stored: Mapping[str, Any]) -> Axis:
    fields = {field: stored[field] for field in _AXIS_FIELDS if field in stored}
    return Axis(name, **fields, choices=dict.fromkeys(stored.get("choices", ())) or None)
