"""Pickle a task that was defined in a notebook or a script, so that a node can load it."""

import ctypes
import functools
import importlib.util
import inspect
import io
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from sweep.api.task import Task

_CACHED_FUNCTION = type(functools.cache(len))


def reduce_wrapper(value: object) -> tuple[Callable[..., object], tuple[object, ...]] | None:
    """Return a `__reduce__` tuple for a cached or Triton function that pickle cannot handle, or else None."""
    wrapper: Any = value
    if isinstance(value, _CACHED_FUNCTION) and not _is_importable(wrapper):
        return _cached, (wrapper.__wrapped__, wrapper.cache_parameters())
    if isinstance(value, getattr(sys.modules.get("triton"), "JITFunction", ())):
        names = list(inspect.signature(type(value)).parameters)[1:]
        options = {name: vars(value).get(name, vars(value).get(f"_{name}")) for name in names}
        return functools.partial(type(value), **options), (wrapper.fn,)
    return None


def _is_importable(function: Any) -> bool:
    """Return whether a function can be pickled as a reference to its module and name."""
    import cloudpickle

    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return function.__module__ not in by_value and "<locals>" not in function.__qualname__


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def pickle_by_value(module: ModuleType | None) -> ExitStack:
    """Make cloudpickle pickle what `module` defines by value, as for `__main__`, until the result is closed."""
    import cloudpickle

    stack = ExitStack()
    if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
        cloudpickle.register_pickle_by_value(module)
        stack.callback(cloudpickle.unregister_pickle_by_value, module)
    return stack


def dump(task: Task, module_state: Mapping[str, Mapping[str, object]], code_files: Iterable[str]) -> bytes:
    """Pickle a task with its module variables and its source text, which tracebacks and Triton's compiler read."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> object:
            if isinstance(value, ctypes.CDLL):  # a copy would lose its functions' argument and result types
                raise pickle.PicklingError(f"the loaded library {value._name}")
            if isinstance(value, CodeType):  # cloudpickle would drop its file's name
                return marshal.loads, (marshal.dumps(value),)
            return reduce_wrapper(value) or super().reducer_override(value)

        def persistent_id(self, value: object) -> str | None:
            return str(value) if isinstance(value, Path) and value.is_absolute() else None

    file = io.BytesIO()
    pickle.dump({name: linecache.getlines(name) for name in code_files}, file)
    Pickler(file).dump((task, module_state))
    return file.getvalue()


def load(pickled: bytes, on_node: Callable[[str], Path]) -> Task:
    """Unpickle a task from `dump`, and set its modules' variables. `on_node` maps driver paths to local ones."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> object:
            if module.startswith("cloudpickle") and not importlib.util.find_spec("cloudpickle"):
                module = f"ray.{module}"  # a node need not have its own
            return super().find_class(module, name)

        def persistent_load(self, path: str) -> Path:
            return on_node(path)

    file = io.BytesIO(pickled)
    for name, lines in pickle.load(file).items():
        linecache.cache[name] = (len(lines), None, lines, name)
    loaded: tuple[Task, dict[str, dict[str, Any]]] = Unpickler(file).load()
    task, module_state = loaded
    for module, variables in module_state.items():
        for name, value in variables.items():
            is_path = (
                isinstance(value, str)
                and os.path.isabs(value)
                and os.path.exists(on_node(value))
                and not os.path.exists(value)
            )
            *classes, attribute = name.split(".")
            owner = functools.reduce(getattr, classes, importlib.import_module(module))
            setattr(owner, attribute, str(on_node(value)) if is_path else value)
    return task
