"""`where`: an expression over axes, walked as a syntax tree and never given to eval."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from sweep.api.axes import Axis
from sweep.errors import UsageError, suggest
from sweep.model.numbers import read_number

Values = Mapping[str, Any]
Evaluate = Callable[[Values], Any]

_STRING_OR_SIZE = re.compile(r"""('[^']*'|"[^"]*")|\b(\d[\d_.]*[kmgt]i?b?)\b""", re.IGNORECASE)
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs}


def _bounded(function: Callable[[Any, Any], Any], most_right: float = 1e300) -> Callable[[Any, Any], Any]:
    """Numbers only, and of a size that is quick to compute with."""

    def apply(left: Any, right: Any) -> Any:
        if abs(left) > 1e300 or abs(right) > most_right:
            raise OverflowError("a number is too large")
        return function(left, right)

    return apply


_OPERATORS: dict[type, Callable[..., Any]] = {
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
    ast.In: lambda item, *among: item in among,
    ast.NotIn: lambda item, *among: item not in among,
}


class Where:
    def __init__(self, text: str, axes: Mapping[str, list[Axis]]) -> None:
        """`axes` has, for each name, that axis of every task in the grid."""
        self._text = text
        self._axes = axes
        self._names: set[str] = set()
        try:
            python = _STRING_OR_SIZE.sub(lambda match: match[1] or str(int(read_number(match[2]))), text)
            tree = ast.parse(python.replace("&&", " and ").replace("||", " or ").strip(), mode="eval")
            self._evaluate = self._condition(tree.body)
        except UsageError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._mistake(
                "it is no expression; write it like teams*threads<=n and dtype==uint"
            ) from error

    def keeps(self, values: Values) -> bool:
        """A task that lacks an axis of the expression keeps all its points."""
        if not self._names <= values.keys():
            return True
        try:
            return bool(self._evaluate(values))
        except (ArithmeticError, TypeError, ValueError) as error:
            at = " ".join(f"{name}={values[name]}" for name in sorted(self._names))
            raise self._mistake(f"{error}, at {at}; guard that part with `and` or `or`") from error

    def _mistake(self, message: str) -> UsageError:
        return UsageError(f"where={self._text}: {message}")

    def _condition(self, node: ast.expr) -> Evaluate:
        """In `n == 1 or 2` and `n > 1, n < 4`, Python would find something that is always true."""
        if isinstance(node, ast.Constant | ast.Tuple):
            remedy = "join comparisons with `and` or `or`, or write n in (1, 2)"
            raise self._mistake(f"{ast.unparse(node)} is no condition; {remedy}")
        return self._compile(node)

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr, words_of: str | None) -> Evaluate:
        if not isinstance(op, ast.In | ast.NotIn):
            return self._call(_OPERATORS[type(op)], [left, right], words_of)
        members = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
        return self._call(_OPERATORS[type(op)], [left, *members], words_of)

    def _compile(self, node: ast.expr, words_of: str | None = None) -> Evaluate:
        """`words_of` is the text axis that `node` is compared with. It reads words, quoted or bare."""
        match node:
            case ast.Name(name) if name in self._axes:
                self._names.add(name)
                return operator.itemgetter(name)
            case ast.Name(word) | ast.Constant(word) if words_of:
                value = self._word(words_of, word)
                return lambda _: value
            case ast.Name("true" | "false" | "null" as word):
                return lambda _: {"true": True, "false": False, "null": None}[word]
            case ast.Name(name):
                raise self._mistake(f"'{name}' is no axis; {suggest(name, self._axes)}")
            case ast.Constant(constant):
                return lambda _: constant
            case ast.BoolOp(op, operands):
                parts = [self._condition(operand) for operand in operands]
                join = all if isinstance(op, ast.And) else any
                return lambda values: join(part(values) for part in parts)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], [operand])
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], [left, right])
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return self._call(_FUNCTIONS[name], arguments)
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                operands = [left, *rights]
                words_of = next(filter(self._is_text_axis, (getattr(o, "id", "") for o in operands)), None)
                parts = [
                    self._comparison(first, op, second, words_of)
                    for first, op, second in zip(operands, ops, rights, strict=False)
                ]
                return lambda values: all(part(values) for part in parts)
        raise self._mistake(
            f"'{ast.unparse(node)}' is not allowed; use axes, numbers, arithmetic, comparisons, and, or"
        )

    def _call(
        self, function: Callable[..., Any], nodes: list[ast.expr], words_of: str | None = None
    ) -> Evaluate:
        parts = [self._compile(node, words_of) for node in nodes]
        return lambda values: function(*(part(values) for part in parts))

    def _is_text_axis(self, name: str) -> bool:
        return all(axis.kind == "text" for axis in self._axes.get(name, [])) and name in self._axes

    def _word(self, name: str, word: object) -> object:
        first, *others = self._axes[name]
        for axis in others:
            with suppress(ValueError):
                return axis.read(word)
        try:
            return first.read(word)
        except ValueError as error:
            raise self._mistake(f"{name}: {error}") from error
