"""The parts of a parsed expression, and their exact values."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.model.numbers import shape_sizes

Values = Mapping[str, Any]
Evaluate = Callable[[Values], Any]
Operation = type | str

_DEEPEST = 200


@dataclass(frozen=True, eq=False)
class Term:
    evaluate: Evaluate
    names: frozenset[str]  # the axes that it reads
    operation: Operation | None = None  # None for an axis or a constant
    parts: Sequence["Term"] = ()
    depth: int = 0

    def conjuncts(self) -> list["Term"]:
        """Split it at each outermost `and`."""
        if self.operation is not ast.And:
            return [self]
        return [conjunct for part in self.parts for conjunct in part.conjuncts()]


def _bounded(function: Callable[[Any, Any], Any], most_right: float = 1e300) -> Callable[[Any, Any], Any]:
    """Limit an operator to numbers, of a size that is quick to compute with."""

    def apply(left: Any, right: Any) -> Any:
        if abs(left) > 1e300 or abs(right) > most_right:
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
    return Term(lambda _: value, frozenset())


def axis_term(name: str) -> Term:
    return Term(operator.itemgetter(name), frozenset([name]))


def operation_term(operation: Operation, *parts: Term) -> Term:
    if operation is ast.And and len(parts) == 1:
        return parts[0]
    names = frozenset().union(*(part.names for part in parts))
    if (depth := 1 + max((part.depth for part in parts), default=0)) > _DEEPEST:
        raise RecursionError("too deep to evaluate")
    return Term(_evaluator(operation, [part.evaluate for part in parts]), names, operation, parts, depth)


def _evaluator(operation: Operation, parts: Sequence[Evaluate]) -> Evaluate:
    if operation in (ast.And, ast.Or):
        join = all if operation is ast.And else any
        return lambda values: join(part(values) for part in parts)
    function = OPERATIONS[operation]
    if len(parts) == 2:  # the common case, three times as fast this way
        left, right = parts
        return lambda values: function(left(values), right(values))
    return lambda values: function(*(part(values) for part in parts))
