"""This module defines the nodes of a parsed expression and evaluates them exactly."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.model.numbers import shape_sizes

Values = Mapping[str, Any]
Evaluate = Callable[[Values], Any]
Operation = type | str

_MAX_DEPTH = 200


@dataclass(frozen=True, eq=False)
class Term:
    """One node of a parsed expression: an axis, a constant, or an operation on other terms."""

    evaluate: Evaluate
    names: frozenset[str]  # the axes that it reads
    operation: Operation | None = None  # None for an axis or a constant
    parts: Sequence["Term"] = ()
    depth: int = 0

    @property
    def is_constant(self) -> bool:
        return not (self.operation or self.names)

    def conjuncts(self) -> list["Term"]:
        """Split the term at each outermost `and`."""
        if self.operation is not ast.And:
            return [self]
        return [conjunct for part in self.parts for conjunct in part.conjuncts()]


def _bounded(function: Callable[[Any, Any], Any], max_right: float = 1e300) -> Callable[[Any, Any], Any]:
    """Wrap an operator so that it accepts only numbers that are small enough to compute with quickly."""

    def apply(left: Any, right: Any) -> Any:
        if abs(left) > 1e300 or abs(right) > max_right:
            raise OverflowError("a number is too large")
        return function(left, right)

    return apply


def _sizes(shape: str | None) -> tuple[int, ...]:
    if shape is None:
        raise TypeError("a null shape has no sizes")
    return shape_sizes(shape)


OPERATIONS: dict[Operation, Callable[..., Any]] = {
    ast.Add: _bounded(operator.add),
    ast.Sub: _bounded(operator.sub),
    ast.Mult: _bounded(operator.mul),
    ast.Div: _bounded(operator.truediv),
    ast.FloorDiv: _bounded(operator.floordiv),
    ast.Mod: _bounded(operator.mod),
    ast.Pow: _bounded(operator.pow, 1024),
    ast.LShift: _bounded(operator.lshift, 1024),
    ast.RShift: _bounded(operator.rshift),
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    "min": min,
    "max": max,
    "abs": abs,
    "len": len,
    "index": operator.getitem,
    "sizes": _sizes,
}


def constant(value: object) -> Term:
    """Build a term that always has this value."""
    return Term(lambda _: value, frozenset())


def axis_term(name: str) -> Term:
    """Build a term that reads an axis's value."""
    return Term(operator.itemgetter(name), frozenset([name]))


def operation_term(operation: Operation, *parts: Term) -> Term:
    """Build a term that applies an operation to other terms."""
    if operation is ast.And and len(parts) == 1:
        return parts[0]
    names = frozenset().union(*(part.names for part in parts))
    if (depth := 1 + max((part.depth for part in parts), default=0)) > _MAX_DEPTH:
        raise RecursionError("too deep to evaluate")
    return Term(_evaluator(operation, [part.evaluate for part in parts]), names, operation, parts, depth)


def _evaluator(operation: Operation, parts: Sequence[Evaluate]) -> Evaluate:
    """Build the function that evaluates an operation, given the functions that evaluate its operands."""
    if operation in (ast.And, ast.Or):
        join = all if operation is ast.And else any
        return lambda values: join(part(values) for part in parts)
    function = OPERATIONS[operation]
    if len(parts) == 2:  # the common case, three times as fast this way
        left, right = parts
        return lambda values: function(left(values), right(values))
    return lambda values: function(*(part(values) for part in parts))
