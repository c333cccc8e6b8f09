"""A constraint: an expression over axes, walked as a syntax tree and never given to eval."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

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
    def __init__(self, text: str, axes: Mapping[str, Sequence[Axis]], task: str | None = None) -> None:
        """Parse the `where` key, or a constraint that `task` declares.

        Each name in `axes` has the axis of the task at hand first, then its namesakes in other tasks.
        """
        self.task = task
        self.title = f"the constraint '{text}' of task {task}" if task else f"where={text}"
        self.warnings: list[str] = []  # about what is allowed, but unlikely to be meant
        self._axes = axes
        # Python takes neither a line break nor a no-break space.
        spaced = re.sub(rf"({_STRING})|\s", lambda match: match[1] or " ", text)
        python = _STRING_OR_WORD.sub(lambda match: match[1] or f"'{match[2]}'", spaced)
        self._source = python.replace("&&", " and ").replace("||", " or ").strip()
        try:
            self._term = self._condition(ast.parse(self._source, mode="eval").body)
        except UsageError:
            raise
        except (RecursionError, MemoryError) as error:
            raise self._mistake("it is nested too deeply; write it more simply") from error
        except (SyntaxError, ValueError) as error:
            raise self._mistake(
                "it is no expression; write it like teams*threads<=n and dtype==uint"
            ) from error
        self.names = self._term.names
        self.conditions = self._term.conjuncts()

    def is_satisfied(self, values: Values) -> bool:
        try:
            return bool(self._term.evaluate(values))
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            at = " ".join(f"{name}={values[name]}" for name in sorted(self.names))
            raise self._mistake(f"{error}, at {at}; guard that part with `and` or `or`") from error

    def _mistake(self, message: str) -> UsageError:
        return UsageError(f"{self.title}: {message}")

    def _warn(self, message: str) -> None:
        self.warnings.append(f"{self.title}: {message}")

    def _condition(self, node: ast.expr) -> Term:
        """Compile what must be true or false. Python would find `n == 1 or 2` and `n > 1, n < 4` always true."""
        if isinstance(node, ast.Constant | ast.Tuple):
            remedy = "join comparisons with `and` or `or`, or write n in (1, 2)"
            raise self._mistake(f"{ast.unparse(node)} is no condition; {remedy}")
        return self._compile(node)

    def _compile(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(name) if name in self._axes:
                return axis_term(name)
            case ast.Name(word) if word in _NAMED_CONSTANTS:
                return constant(_NAMED_CONSTANTS[word])
            case ast.Name(name):
                raise self._mistake(f"'{name}' is no axis; {suggest(name, self._axes)}")
            case ast.Constant(str(word)):
                try:
                    number = read_number(word)
                except ValueError as error:
                    raise self._mistake(str(error)) from error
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
        raise self._mistake(
            f"'{ast.unparse(node)}' is not allowed; use axes, numbers, arithmetic, comparisons, and, or"
        )

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Term:
        if not isinstance(op, _EQUALITIES):
            self._check_order(left, right)
            self._check_order(right, left)
        if not isinstance(op, ast.In | ast.NotIn):
            return operation_term(type(op), self._operand(left, right), self._operand(right, left))
        members = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
        join, test = (ast.Or, ast.Eq()) if isinstance(op, ast.In) else (ast.And, ast.NotEq())
        return operation_term(join, *(self._comparison(left, test, member) for member in members))

    def _check_order(self, node: ast.expr, other: ast.expr) -> None:
        """Refuse to order shapes, and doubt `label < 10`, which holds for 1 and not for 9."""
        axis = self._axis(node)
        if axis and axis.is_shape:
            raise self._mistake(f"shapes have no order; compare one size, as in {axis.name}[0] < 64")
        if axis and axis.kind == "text" and re.match(r"-?\.?\d", str(self._word(other, axis))):
            self._warn(f"{axis.name} is text, which is ordered by the alphabet, so 10 comes before 9")

    def _operand(self, node: ast.expr, other: ast.expr) -> Term:
        """Compile one side of a comparison. A word is read as the axis on the other side would read it."""
        facing, own = self._axis(other), self._axis(node)
        if facing and facing.kind == "text":
            if not own and (word := self._word(node, facing)) is not NotImplemented:
                return self._value_of(facing.name, word)
            term = self._compile(node)
            if not self._is_text(node):
                cause = f"{facing.name} is text, and {ast.unparse(node)} is not"
                if facing.is_shape:
                    raise self._mistake(f"{cause}; compare one size, as in {facing.name}[0]")
                self._warn(f"{cause}, so they are never equal and have no order")
            return term
        match node:
            case ast.Constant(str(word)) if self._is_text(other):
                return constant(word)
            case ast.Constant(str(word)):
                with suppress(UsageError):
                    return self._compile(node)
                with suppress(UsageError):
                    if facing:
                        return self._value_of(facing.name, word)
                self._warn(
                    f"{word!r} is text, and {ast.unparse(other)} is not, so they are never equal and have no order"
                )
                return constant(word)
        return self._compile(node)

    def _word(self, node: ast.expr, axis: Axis) -> object:
        """Give a constant as it was typed, so that 1.10 stays apart from 1.1, or else NotImplemented."""
        match node:
            case ast.Constant(str() | bool() | None as word) | ast.Name(word):
                return word
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return ast.get_source_segment(self._source, node)
            case ast.Tuple(sizes) | ast.List(sizes) if axis.is_shape:
                return [self._word(size, axis) for size in sizes]
        return NotImplemented

    def _value_of(self, name: str, word: object) -> Term:
        errors = []
        for axis in self._axes[name]:
            try:
                return constant(axis.read(word))
            except ValueError as error:
                errors.append(error)
        raise self._mistake(f"{name}: {errors[0]}") from errors[0]

    def _axis(self, node: ast.expr) -> Axis | None:
        return self._axes[node.id][0] if isinstance(node, ast.Name) and node.id in self._axes else None

    def _is_shape(self, node: ast.expr) -> bool:
        return bool((axis := self._axis(node)) and axis.is_shape)

    def _is_text(self, node: ast.expr) -> bool:
        """Whether it is a text axis, or the first or last of several by the alphabet."""
        match node:
            case ast.Call(ast.Name("min" | "max"), parts):
                return any(self._is_text(part) and not self._is_shape(part) for part in parts)
        return bool((axis := self._axis(node)) and axis.kind == "text")
