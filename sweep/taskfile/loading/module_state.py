"""Collect the variables of the user's modules that a function uses, since a notebook may have changed them."""

import dataclasses
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from enum import Enum
from pathlib import Path
from types import NoneType, SimpleNamespace
from typing import Any

import numpy as np

from sweep.errors import UsageError
from sweep.taskfile.tracking.fingerprints import file_fingerprint
from sweep.taskfile.tracking.libraries import is_in_library

# By file: the module's spec, which a reload replaces, and a hash.
_first_seen: dict[str, tuple[object, str]] = {}


def module_state(names: Iterable[str], home_module: str) -> dict[str, dict[str, object]]:
    """Return the variables to send with a function, by module and then by name.

    This visits the named modules of the user's and those that they refer to. It takes plain data, and
    functions and classes that `home_module` defines. A class variable is named `CLASS.NAME`.
    """
    state: dict[str, dict[str, object]] = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        members = getattr(sys.modules.get(name), "__dict__", {})
        if not _is_user_module(name) or name in state or name.partition(".")[0] in ("__main__", home_module):
            continue
        _require_unchanged(name, members["__file__"], members.get("__spec__"))
        own = {key: value for key, value in members.items() if not key.startswith("__")}
        origins = {key: _defining_module(value) for key, value in own.items()}
        state[name] = {
            key: value for key, value in own.items() if _is_plain_data(value) or origins[key] == home_module
        }
        state[name] |= _class_variables({key: value for key, value in own.items() if origins[key] == name})
        pending += filter(None, origins.values())
    return dict(sorted(state.items()))


def _is_user_module(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    return file.endswith(".py") and module.partition(".")[0] != "sweep" and not is_in_library(Path(file))


def _class_variables(members: Mapping[str, object]) -> dict[str, object]:
    """Return the public plain-data variables of the classes among `members`, keyed by `CLASS.NAME`."""
    return {
        f"{key}.{name}": value
        for key, member in members.items()
        if inspect.isclass(member) and not issubclass(member, Enum)
        for name, value in vars(member).items()
        if not name.startswith("_") and _is_plain_data(value)
    }


def _require_unchanged(name: str, file: str, spec: object) -> None:
    """Raise an error if a module's file has changed since it was first seen, unless it was reloaded."""
    now = file_fingerprint(Path(file))
    if file not in _first_seen or _first_seen[file][0] is not spec:
        _first_seen[file] = spec, now
    if _first_seen[file][1] != now:
        raise UsageError(
            f"{file} has changed since it was imported; run importlib.reload({name}), or restart"
        )


def _defining_module(value: Any) -> str | None:
    """Return a module's name, or the name of the module that defines a function or class, or else None."""
    if inspect.ismodule(value):
        return value.__name__
    return value.__module__ if inspect.isfunction(value) or inspect.isclass(value) else None


def _is_plain_data(value: object, depth: int = 4) -> bool:
    """Return whether a value is a scalar, path, array or dtype, or a container of those up to `depth` deep."""
    if (
        type(value) in (NoneType, bool, int, float, complex, str, bytes, range)
        or isinstance(value, Path | Enum | np.ndarray | np.generic | np.dtype)
        or _defining_module(value) in ("numpy", "ml_dtypes", "jax.numpy")  # their scalar types
        or isinstance(value, getattr(sys.modules.get("torch"), "dtype", ()))
    ):
        return True
    parts = _parts(value)
    return parts is not None and depth > 0 and all(_is_plain_data(part, depth - 1) for part in parts)


def _parts(value: Any) -> Iterable[object] | None:
    """Return the items of a collection or the fields of a record, or None for any other value."""
    kind = type(value)
    if kind in (dict, list, tuple, set, frozenset) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return list(value.items() if kind is dict else value)
    if dataclasses.is_dataclass(kind) and not hasattr(value, "__dict__"):  # it has slots
        return [getattr(value, field.name, None) for field in dataclasses.fields(kind)]
    if (
        kind in (SimpleNamespace, Namespace)
        or kind.__module__ == "__main__"
        or _is_user_module(kind.__module__)
    ):
        # An object without attributes is a sentinel, and a copy would not have its identity.
        return None if callable(value) else getattr(value, "__dict__", {}).values() or None
    return None
