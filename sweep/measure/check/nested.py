"""Finding the arrays inside tuples, lists, dicts and objects."""

import gc
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from sweep.device.api import Device
from sweep.device.memory.arrays import is_array

MAX_ITEMS = 4096


class MismatchError(Exception):
    """An output and its reference are not nested alike."""


def pair_arrays(output: Any, expected: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield (path, array, reference) for each array in the output. A path is text such as " 1" or " 'loss'"."""
    where = f" in output{path}" if path else ""
    if isinstance(output, Mapping) or isinstance(expected, Mapping):
        got, wanted = (set(value) if isinstance(value, Mapping) else None for value in (output, expected))
        if got != wanted:
            raise MismatchError(f"got {_describe_keys(output)}{where}, expected {_describe_keys(expected)}")
        for key in output:
            yield from pair_arrays(output[key], expected[key], f"{path} {key!r}")
    elif _is_several_outputs(output) or _is_several_outputs(expected):
        outputs = output if _is_several_outputs(output) else [output]
        is_one_for_each = isinstance(expected, list) and len(outputs) > 1
        references = expected if _is_several_outputs(expected) or is_one_for_each else [expected]
        if len(outputs) != len(references):
            raise MismatchError(f"got {len(outputs)} outputs{where}, expected {len(references)}")
        for index, pair in enumerate(zip(outputs, references, strict=True)):
            yield from pair_arrays(*pair, f"{path} {index}" if len(outputs) > 1 else path)
    elif output is not None and expected is not None:
        yield path, output, expected
    elif output is not expected:
        raise MismatchError(f"got {'None' if output is None else 'a value where None is expected'}{where}")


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
