"""A constraint is an expression over axes. It is compiled from its syntax tree and never passed to eval."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from sweep.api.axes import Axis
from sweep.errors import UsageError, suggest
from sweep.model.numbers import read_number
from sweep.space.terms import OPERATIONS, Term, Values, axis_term, constant, operation_term

_STRING = r"""'[^']*'|"[^"]*\""""
_SIZE = r"\d[\d_.]*(?:[kmgt]i?b?)?"
# Sizes such as 1Ki and shapes such as 64x64 are not Python, so they are put in quotes to be parsed.
_STRING_OR_WORD = re.compile(
    rf"""({_STRING})|\b((?:{_SIZE}x)+{_SIZE}|\d[\d_.]*[kmgt]i?b?|(?<![.+-])0\d+(?!\.))\b""",
    re.IGNORECASE,
)
_NAMED_CONSTANTS = {"true": True, "false": False, "null": None}
_EQUALITIES = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)


class Where:
    """A parsed constraint: a condition on axis values that a point must meet."""

    def __init__(self, text: str, axes: Mapping[str, Sequence[Axis]], task: str | None = None) -> None:
        """Parse the `where` key, or a constraint that `task` declares.

        `axes` maps each name to the current task's axis, followed by the axes of that name in other tasks.
        """
        self.text, self.task = text, task
        self.title = f"the constraint '{text}' of task {task}" if task else f"where={text}"
        self.warnings: list[str] = []  # about expressions that are valid but probably unintended
        self.axes = axes
        # Python's parser accepts neither a line break nor a no-break space.
        spaced = re.sub(rf"({_STRING})|\s", lambda match: match[1] or " ", text)
        python = _STRING_OR_WORD.sub(lambda match: match[1] or f"'{match[2]}'", spaced)
        self._source = python.replace("&&", " and ").replace("||", " or ").strip()
        try:
            self._term = self._condition(ast.parse(self._source, mode="eval").body)
        except UsageError:
            raise
        except (RecursionError, MemoryError) as error:
            raise self._error("it is nested too deeply; write it more simply") from error
        except (SyntaxError, ValueError) as error:
            raise self._error(
                "it is no expression; write it like teams*threads<=n and dtype==uint"
            ) from error
        self.names = self._term.names
        self.conditions = self._term.conjuncts()

    def is_satisfied(self, values: Values) -> bool:
        try:
            return bool(self._term.evaluate(values))
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            at = " ".join(f"{name}={values[name]}" for name in sorted(self.names))
            raise self._error(f"{error}, at {at}; guard that part with `and` or `or`") from error

    def split(self) -> list["Where"]:
        """Split the constraint at its outermost `and`."""
        match ast.parse(self._source, mode="eval").body:
            case ast.BoolOp(ast.And(), operands):
                texts = (ast.get_source_segment(self._source, operand) or "" for operand in operands)
                return [part for text in texts for part in Where(text, self.axes, self.task).split()]
        return [self]

    def _error(self, message: str) -> UsageError:
        return UsageError(f"{self.title}: {message}")

    def _warn(self, message: str) -> None:
        self.warnings.append(f"{self.title}: {message}")

    def _condition(self, node: ast.expr) -> Term:
        """Compile a node that must be a condition.

        Constants and tuples are rejected, because Python would find `n == 1 or 2` and `n > 1, n < 4` always
        true.
        """
        if isinstance(node, ast.Constant | ast.Tuple):
            remedy = "join comparisons with `and` or `or`, or write n in (1, 2)"
            raise self._error(f"{ast.unparse(node)} is no condition; {remedy}")
        return self._compile(node)

    def _compile(self, node: ast.expr) -> Term:
        """Compile a syntax node into a term. Raise UsageError for syntax that is not allowed."""
        match node:
            case ast.Name(name) if name in self.axes:
                return axis_term(name)
            case ast.Name(word) if word in _NAMED_CONSTANTS:
                return constant(_NAMED_CONSTANTS[word])
            case ast.Name(name):
                raise self._error(f"'{name}' is no axis; {suggest(name, self.axes)}")
            case ast.Constant(str(word)):
                try:
                    number = read_number(word)
                except ValueError as error:
                    raise self._error(str(error)) from error
                return constant(int(number) if number.denominator == 1 else float(number))
            case ast.Constant(int() | float() | None as value):
                return constant(value)
            case ast.BoolOp(op, operands):
                return operation_term(type(op), *map(self._condition, operands))
            case ast.UnaryOp(op, operand) if type(op) in OPERATIONS:
                return operation_term(type(op), self._compile(operand))
            case ast.BinOp(left, op, right) if type(op) in OPERATIONS:
                return operation_term(type(op), self._compile(left), self._compile(right))
            case ast.Subscript(shape, index) if self._is_shape(shape):
                return operation_term(
                    "index", operation_term("sizes", self._compile(shape)), self._compile(index)
                )
            case ast.Call(ast.Name("min" | "max" | "len" as name), [shape], []) if self._is_shape(shape):
                return operation_term(name, operation_term("sizes", self._compile(shape)))
            case ast.Call(ast.Name("min" | "max" | "abs" as name), [_, *_] as arguments, []):
                return operation_term(
                    name,
                    *(
                        self._operand(part, node) if self._is_text(node) else self._compile(part)
                        for part in arguments
                    ),
                )
            case ast.Compare(left, ops, rights) if not any(isinstance(op, ast.Is | ast.IsNot) for op in ops):
                return operation_term(ast.And, *map(self._comparison, [left, *rights], ops, rights))
        raise self._error(
            f"'{ast.unparse(node)}' is not allowed; use axes, numbers, arithmetic, comparisons, and, or"
        )

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Term:
        """Compile one comparison. `in` and `not in` become a comparison with each member."""
        if not isinstance(op, _EQUALITIES):
            self._check_order(left, right)
            self._check_order(right, left)
        if not isinstance(op, ast.In | ast.NotIn):
            return operation_term(type(op), self._operand(left, right), self._operand(right, left))
        members = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
        join, test = (ast.Or, ast.Eq()) if isinstance(op, ast.In) else (ast.And, ast.NotEq())
        term = operation_term(join, *(self._comparison(left, test, member) for member in members))
        sides = [comparison.parts for comparison in term.parts]
        if (
            join is ast.Or
            and isinstance(left, ast.BinOp)
            and sides
            and all(one.is_constant for _, one in sides)
        ):
            compute, wanted = sides[0][0].evaluate, {member.evaluate({}) for _, member in sides}
            # The left side is computed once, and not for each member.
            return replace(term, evaluate=lambda values: compute(values) in wanted)
        return term

    def _check_order(self, node: ast.expr, other: ast.expr) -> None:
        """Reject `<` and `>` on shapes, and warn about `label < 10` on text, which holds for 1 but not for 9."""
        axis = self._axis(node)
        if axis and axis.is_shape:
            raise self._error(f"shapes have no order; compare one size, as in {axis.name}[0] < 64")
        if axis and axis.kind == "text" and re.match(r"-?\.?\d", str(self._literal(other, axis))):
            self._warn(f"{axis.name} is text, which is ordered by the alphabet, so 10 comes before 9")

    def _operand(self, node: ast.expr, other: ast.expr) -> Term:
        """Compile one side of a comparison. A word is read as the axis on the other side would read it."""
        other_axis, node_axis = self._axis(other), self._axis(node)
        if other_axis and other_axis.kind == "text":
            if not node_axis and (word := self._literal(node, other_axis)) is not NotImplemented:
                return self._axis_constant(other_axis.name, word)
            term = self._compile(node)
            if not self._is_text(node):
                cause = f"{other_axis.name} is text, and {ast.unparse(node)} is not"
                if other_axis.is_shape:
                    raise self._error(f"{cause}; compare one size, as in {other_axis.name}[0]")
                self._warn(f"{cause}, so they are never equal and have no order")
            return term
        match node:
            case ast.Constant(str(word)) if self._is_text(other):
                return constant(word)
            case ast.Constant(str(word)):
                with suppress(UsageError):
                    return self._compile(node)
                with suppress(UsageError):
                    if other_axis:
                        return self._axis_constant(other_axis.name, word)
                self._warn(
                    f"{word!r} is text, and {ast.unparse(other)} is not, so they are never equal and have no order"
                )
                return constant(word)
        return self._compile(node)

    def _literal(self, node: ast.expr, axis: Axis) -> object:
        """Return a literal as it was written, so that 1.10 differs from 1.1. Other nodes give NotImplemented."""
        match node:
            case ast.Constant(str() | bool() | None as word) | ast.Name(word):
                return word
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return ast.get_source_segment(self._source, node)
            case ast.Tuple(sizes) | ast.List(sizes) if axis.is_shape:
                return [self._literal(size, axis) for size in sizes]
        return NotImplemented

    def _axis_constant(self, name: str, word: object) -> Term:
        """Read a word as a value of the named axis, in the first task whose axis accepts it."""
        errors = []
        for axis in self.axes[name]:
            try:
                return constant(axis.read(word))
            except ValueError as error:
                errors.append(error)
        raise self._error(f"{name}: {errors[0]}") from errors[0]

    def _axis(self, node: ast.expr) -> Axis | None:
        """Return the axis that a node names, or None."""
        return self.axes[node.id][0] if isinstance(node, ast.Name) and node.id in self.axes else None

    def _is_shape(self, node: ast.expr) -> bool:
        return bool((axis := self._axis(node)) and axis.is_shape)

    def _is_text(self, node: ast.expr) -> bool:
        """Return whether a node is a text axis, or a min() or max() over one."""
        match node:
            case ast.Call(ast.Name("min" | "max"), parts):
                return any(self._is_text(part) and not self._is_shape(part) for part in parts)
        return bool((axis := self._axis(node)) and axis.kind == "text")


def join_titles(constraints: Sequence[Where]) -> str:
    """Name several constraints in one phrase, for a message."""
    return " together with ".join(constraint.title for constraint in constraints)
