"""An axis is a task's parameter. It defines how raw values are read, stored and passed to the task."""

import enum
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from sweep.api.dtypes import dtype_from_name, dtype_name
from sweep.errors import suggest
from sweep.model.numbers import read_bool, read_float, read_int, read_shape, shape_sizes
from sweep.model.point import Value

REQUIRED: Any = inspect.Parameter.empty

_KINDS: dict[Any, str] = {bool: "bool", int: "int", float: "float", str: "text"}
_SIZES = range(1, 2**63)
_UNBOUNDED = 2**62
_MAX_LISTED = 1_000_000


@dataclass(frozen=True)
class Axis:
    """One parameter of a task, with its type, its default and its allowed values."""

    name: str
    kind: str  # the type of its column: bool, int, float or text
    default: Value = REQUIRED
    is_dtype: bool = False
    optional: bool = False
    allowed: range | None = None
    choices: Mapping[Value, object] | None = None  # maps each stored value to the task's argument
    is_shape: bool = False
    rank: int | None = None  # a shape's number of sizes; None for any

    def read(self, raw: object) -> Value:
        """Convert a raw value to the form that results store. Raise ValueError with the cause and the remedy."""
        if raw is None or (self.optional and str(raw).casefold() in ("null", "none")):
            if self.optional:
                return None
            raise ValueError("it has no value; give one")
        if isinstance(raw, enum.Enum):
            raw = raw.name
        if self.is_dtype:
            raw = dtype_name(raw)
        if self.is_shape:
            raw = read_shape(raw)
            if self.rank not in (None, len(shape_sizes(raw))):
                raise ValueError(f"{raw} has the wrong number of sizes; give {self.shape_description}")
        if isinstance(raw, Mapping | list | tuple):
            raise ValueError(f"{raw} is not a single value; give numbers or words, separated by commas")
        value = _READERS[self.kind](raw)
        if self.allowed is not None and value not in self.allowed:
            raise ValueError(f"{value} is out of range; give {self.range_description}")
        return value if self.choices is None else _match_choice(value, self.choices)

    def read_all(self, raw: Iterable[object]) -> Sequence[Value]:
        """Read several values, dropping duplicates. A range of integers stays a range."""
        if isinstance(raw, range):
            if self.kind == "int" and self.choices is None:
                for value in (*raw[:2], *raw[-1:]):  # if these are allowed, all are
                    self.read(value)
                return raw
            if raw[_MAX_LISTED:]:
                raise ValueError(f"its range is over the limit of {_MAX_LISTED:,} values; give fewer")
        return list(dict.fromkeys(map(self.read, raw)))

    @property
    def all_values(self) -> Sequence[Value] | None:
        """Return every value that the axis allows, or None if its annotation does not bound them."""
        if self.choices:
            return list(self.choices)
        if self.allowed and self.allowed[-1] < _UNBOUNDED:
            return self.allowed
        return [False, True] if self.kind == "bool" else None

    @property
    def shape_description(self) -> str:
        return f"a shape like {'x'.join(['64'] * (self.rank or 2))}{'' if self.rank else ', of any length'}"

    @property
    def range_description(self) -> str:
        assert self.allowed
        lowest, highest, step = self.allowed[0], self.allowed[-1], self.allowed.step
        ends = f"{lowest} or more" if highest >= _UNBOUNDED else f"from {lowest} to {highest}"
        return ends if step == 1 else f"{ends} in steps of {step}"

    def argument(self, value: Value) -> object:
        """Convert a stored value to the argument that the task receives."""
        if value is None:
            return None
        if self.is_dtype:
            return dtype_from_name(str(value))
        if self.is_shape:
            return shape_sizes(str(value))
        return value if self.choices is None else self.choices[value]


def _read_text(raw: object) -> str:
    text = str(raw).lower() if isinstance(raw, bool) else str(raw)
    return text.encode(errors="backslashreplace").decode()  # Arrow holds only valid Unicode


_READERS: dict[str, Callable[[object], Value]] = {
    "bool": read_bool,
    "int": read_int,
    "float": read_float,
    "text": _read_text,
}


def _match_choice(value: Value, choices: Mapping[Value, object]) -> Value:
    """Return the choice that equals the value, ignoring letter case if there is no exact match."""
    if value in choices:
        return value
    matches = [choice for choice in choices if str(choice).casefold() == str(value).casefold()]
    if len(matches) != 1:
        raise ValueError(f"unknown value '{value}'; {suggest(str(value), map(str, choices))}")
    return matches[0]


def axis_from_parameter(name: str, annotation: Any, default: Any) -> Axis:
    """Build a parameter's axis. Raise ValueError if its annotation and default do not determine its type."""
    fields = _infer_fields(name, annotation, default)
    if name == "n" and fields["kind"] == "int" and default != 0:
        fields.setdefault("allowed", _SIZES)
    axis = Axis(name, **{"optional": default is None, **fields})
    return axis if default is REQUIRED else replace(axis, default=axis.read(default))


def _infer_fields(name: str, annotation: Any, default: Any) -> dict[str, Any]:
    """Infer an Axis's fields from a parameter's name, annotation and default."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        ranges = [extra for extra in arguments[1:] if isinstance(extra, range)]
        return _infer_fields(name, arguments[0], default) | ({"allowed": ranges[0]} if ranges else {})
    if annotation == npt.DTypeLike or np.dtype in (annotation, origin):
        return {"kind": "text", "is_dtype": True}
    if origin in (typing.Union, types.UnionType) and type(None) in arguments:
        others = tuple(argument for argument in arguments if argument is not type(None))
        inner = npt.DTypeLike if annotation == npt.DTypeLike | None else typing.Union[others]  # noqa: UP007
        return _infer_fields(name, inner, default) | {"optional": True}
    if annotation in (REQUIRED, Any):
        if isinstance(default, np.dtype | type) or name == "dtype":
            return {"kind": "text", "is_dtype": True}
        if default is not REQUIRED and default is not None:
            return _infer_fields(
                name, type(default.item() if isinstance(default, np.generic) else default), default
            )
    if origin is tuple and (arguments == (int, ...) or set(arguments) == {int}):
        return {"kind": "text", "is_shape": True, "rank": None if ... in arguments else len(arguments)}
    if origin is typing.Literal and name == "dtype":
        return {"kind": "text", "is_dtype": True, "choices": dict.fromkeys(map(dtype_name, arguments))}
    if origin is typing.Literal:
        kinds = {_KINDS.get(type(choice), "text") for choice in arguments}
        if len(kinds) == 1:
            return {"kind": kinds.pop(), "choices": {choice: choice for choice in arguments}}
        return {"kind": "text", "choices": {_read_text(choice): choice for choice in arguments}}
    if isinstance(annotation, enum.EnumType):
        return {"kind": "text", "choices": dict(annotation.__members__)}
    if annotation in _KINDS:
        return {"kind": _KINDS[annotation], "is_dtype": name == "dtype" and annotation is str}
    raise ValueError(
        "its type is unclear; annotate it as int, float, bool, str, a Literal, DTypeLike or tuple[int, ...]"
    )
