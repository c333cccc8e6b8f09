"""Finding the arrays inside tuples, lists, dicts and objects."""

import gc
import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from sweep.device.api import Device
from sweep.device.memory.arrays import copy_of, is_array

MAX_ITEMS = 4096
_NESTED = (tuple, list, Mapping)


class MismatchError(Exception):
    """An output and its reference are not nested alike."""


class Pair(NamedTuple):
    """An output with its reference and tolerances. A path is text such as " 1" or " 'loss'"."""

    path: str
    output: Any
    expected: Any
    rtol: Any
    atol: Any


def pair_arrays(whole: Pair) -> Iterator[Pair]:
    """Split nested outputs, and yield a pair for each array."""
    path, output, expected = whole[:3]
    where = f" in output{path}" if path else ""
    if isinstance(output, Mapping) or isinstance(expected, Mapping):
        got, wanted = (set(value) if isinstance(value, Mapping) else None for value in (output, expected))
        if got != wanted:
            raise MismatchError(f"got {_describe_keys(output)}{where}, expected {_describe_keys(expected)}")
        for key, *tolerances in zip(output, *_split_tolerances(whole, output), strict=True):
            yield from pair_arrays(Pair(f"{path} {key!r}", output[key], expected[key], *tolerances))
    elif _is_several_outputs(output) or _is_several_outputs(expected):
        outputs = output if _is_several_outputs(output) else [output]
        is_one_for_each = isinstance(expected, list) and len(outputs) > 1
        references = expected if _is_several_outputs(expected) or is_one_for_each else [expected]
        if len(outputs) != len(references):
            raise MismatchError(f"got {len(outputs)} outputs{where}, expected {len(references)}")
        for index, part in enumerate(
            zip(outputs, references, *_split_tolerances(whole, outputs), strict=True)
        ):
            yield from pair_arrays(Pair(f"{path} {index}" if len(outputs) > 1 else path, *part))
    elif output is not None and expected is not None:
        if isinstance(whole.rtol, _NESTED) or isinstance(whole.atol, _NESTED):
            whole = Pair(path, output, expected, *(only for (only,) in _split_tolerances(whole, [output])))
        yield whole
    elif output is not expected:
        raise MismatchError(f"got {'None' if output is None else 'a value where None is expected'}{where}")


def _split_tolerances(whole: Pair, outputs: Any) -> Iterator[Sequence[Any]]:
    """Yield the `rtol` of each of the outputs, and then the `atol`. A dict may leave outputs out."""
    for name, given in (("rtol", whole.rtol), ("atol", whole.atol)):
        has_keys = isinstance(outputs, Mapping)
        if not isinstance(given, _NESTED):
            yield [given] * len(outputs)
        elif has_keys and isinstance(given, Mapping) and given.keys() <= outputs.keys():
            yield [given.get(key) for key in outputs]
        elif not has_keys and not isinstance(given, Mapping) and len(given) == len(outputs):
            yield given
        else:
            parts = _describe_keys(outputs) if has_keys else f"{len(outputs)} part{'s' * (len(outputs) != 1)}"
            raise ValueError(
                f"{name} is {given!r}, but the output{whole.path} has {parts}; give one number, or one for each"
            )


def copy_arrays(value: Any) -> Any:
    """Return a copy of nested arrays."""
    if isinstance(value, Mapping):
        return {key: copy_arrays(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(copy_arrays, value))
    return copy_of(value)


def reachable_data(function: Any, xp: Any) -> list[Any]:
    """Return the arrays and floats that a function can reach through its closure, globals and attributes."""
    found, pending = [], deque([function])
    seen = {id(function): function}
    while pending:
        value = pending.popleft()
        if is_array(value, xp) or isinstance(value, float | np.number):
            found.append(value)
        elif len(seen) < MAX_ITEMS and not isinstance(value, type | ModuleType | Device):
            parts: list[Any]
            if isinstance(value, FunctionType):
                parts = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
                parts += map(value.__globals__.get, value.__code__.co_names)
            else:
                parts = gc.get_referents(value)[:MAX_ITEMS]
            new = {id(part): part for part in parts if id(part) not in seen and type(part) is not str}
            seen |= new
            pending += new.values()
    return found


def find_leaves(value: Any, xp: Any) -> dict[tuple[Any, ...], Any]:
    """Return the arrays in `value`, and the numbers and text in its containers, by path, up to a few thousand."""
    found: dict[tuple[Any, ...], Any] = {}
    pending: deque[tuple[tuple[Any, ...], Any, bool]] = deque([((), value, False)])
    seen: dict[int, Any] = {}  # keeps each value alive, so that no id is used twice
    room = MAX_ITEMS
    while pending:
        path, value, is_private = pending.popleft()
        if value is None or isinstance(value, int | float | complex | str | np.generic):
            if not is_private:  # objects keep counters and flags that change in normal use
                found[path] = value
        elif is_array(value, xp) or isinstance(value, bytearray | memoryview):
            found[path] = value
        elif id(value) not in seen and not isinstance(value, type | ModuleType | Device):
            seen[id(value)] = value
            if not isinstance(value, dict | list | tuple):
                value, is_private = _referents(value), True
            parts = list(
                itertools.islice(value.items() if isinstance(value, dict) else enumerate(value), room)
            )
            room -= len(parts)
            pending += [((*path, key), part, is_private) for key, part in parts]
    return found


def describe_path(name: str, path: tuple[Any, ...]) -> str:
    """Return a path of `find_leaves` as an expression, such as `inputs[1]`."""
    return name + "".join(f"[{key!r}]" for key in path)


def _referents(value: Any) -> dict[str, Any] | list[Any]:
    """Return the values that an object refers to: its attributes, closure or bound arguments."""
    if isinstance(value, FunctionType):
        return [gc.get_referents(cell) for cell in value.__closure__ or ()]
    if isinstance(value, partial | MethodType) or (
        not hasattr(value, "__dict__") and hasattr(value, "__slots__")
    ):
        return gc.get_referents(value)
    return dict(getattr(value, "__dict__", {}))


def _is_several_outputs(value: Any) -> bool:
    """Return whether the value holds several outputs. A list of numbers, even a nested one, is one array."""
    return isinstance(value, tuple) or (isinstance(value, list) and not all(map(_is_numbers, value)))


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return np.isscalar(value) or (isinstance(value, np.ndarray) and value.ndim == 0)


def _describe_keys(value: Any) -> str:
    """Name a mapping's keys, or another value's type, for an error message."""
    return f"the keys {list(value)}" if isinstance(value, Mapping) else f"a {type(value).__name__}"
