"""What a task function is made of, in memory: a hash of it, and the modules and files that it mentions."""

import copyreg
import dis
import functools
import hashlib
import inspect
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sweep.taskfile.loading.pickling import reduce_wrapper
from sweep.taskfile.tracking.libraries import is_in_library

MAX_TEXTS, LONGEST_PATH = 10_000, 1000
_THIS_PROCESS = uuid.uuid4().hex
# They say where a class was defined, or what has been asked of it since.
_INCIDENTAL = ("__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl")


class FunctionHash:
    """Follows the function through its closure and the globals that it names.

    A pickle's own hash would not do: it changes with a cell's number, the order of a set and the process.
    """

    def __init__(self, task: object, home: str) -> None:
        """What the module `home` defines counts by its content, and what others do by its name."""
        self.modules: dict[str, None] = {}
        self.texts: dict[str, None] = {}  # any of which may name a file
        self.code_files: dict[str, None] = {}
        self._home = home
        self._hashes: dict[int, tuple[object, bytes]] = {}  # with the value, so that its id stays its own
        try:
            self.hash = self._hash(task).hex()
        except RecursionError:  # data too deep to follow is never taken to be the same
            self.hash = uuid.uuid4().hex

    def _hash(self, value: object) -> bytes:
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, b"itself"
            digest = hashlib.blake2b(type(value).__qualname__.encode(), digest_size=16)
            if isinstance(value, bytes | bytearray):
                digest.update(value)
            elif value is None or type(value) in (bool, int, float, complex, str):
                digest.update((hex(value) if type(value) is int else ascii(value)).encode())
            else:
                hashes = [self._hash(part) for part in self._parts(value)]
                digest.update(b"".join(sorted(hashes) if isinstance(value, set | frozenset) else hashes))
            self._hashes[id(value)] = value, digest.digest()
        return self._hashes[id(value)][1]

    def _parts(self, value: Any) -> Iterator[object]:
        if type(value) in (list, tuple, set, frozenset):
            self._mention(*value)
            yield from value
        elif type(value) is dict or inspect.ismemberdescriptor(value) or isinstance(value, type(vars(type))):
            yield from value.items() if hasattr(value, "items") else [value.__name__]
        elif isinstance(value, ModuleType):
            self.modules[value.__name__] = None
            yield value.__name__
        elif isinstance(value, CodeType):
            yield from self._parts_of_code(value)
        elif isinstance(value, FunctionType | type) and not self._is_defined_here(value):
            self.modules[value.__module__] = None
            yield value.__module__, value.__qualname__, _closure(value)
        elif isinstance(value, FunctionType):
            names = sorted(_global_names(value.__code__) & value.__globals__.keys())
            yield value.__code__, value.__defaults__, value.__kwdefaults__, value.__annotations__, vars(value)
            yield _closure(value), {name: value.__globals__[name] for name in names}
        elif isinstance(value, type):
            yield (
                value.__name__,
                value.__bases__,
                {k: v for k, v in vars(value).items() if k not in _INCIDENTAL},
            )
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            yield from (getattr(value, name, None) for name in ("__func__", "fget", "fset", "func"))
        elif type(value).__module__ == "torch" and hasattr(value, "untyped_storage"):
            # A tensor's pickle holds an address.
            flat = value.detach().cpu().contiguous().reshape(-1)
            yield str(value.dtype), str(value.device), tuple(value.shape), value.stride(), value.requires_grad
            yield flat.view(inspect.getmodule(type(value)).uint8).numpy()  # type: ignore[union-attr]
        else:
            yield _reduced(value)

    def _parts_of_code(self, code: CodeType) -> Iterator[object]:
        self.code_files[code.co_filename] = None
        module = ""
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                self.modules[module := step.argval] = None
            elif step.opname == "IMPORT_FROM":
                self.modules[f"{module}.{step.argval}"] = None
        yield (
            code.co_code,
            code.co_exceptiontable,
            code.co_consts,
            code.co_names,
            code.co_varnames,
            code.co_freevars,
        )

    def _is_defined_here(self, value: FunctionType | type) -> bool:
        if isinstance(value, FunctionType):
            file = Path(value.__code__.co_filename)
            if is_in_library(file) or file.is_relative_to(Path(__file__).parents[2]):
                return False
        return value.__module__ in ("__main__", self._home, None) or "<" in value.__qualname__

    def _mention(self, *values: object) -> None:
        for value in values:
            if (
                isinstance(value, str | Path)
                and len(str(value)) < LONGEST_PATH
                and len(self.texts) < MAX_TEXTS
            ):
                self.texts[str(value)] = None


def _global_names(code: CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return own.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _closure(function: object) -> list[object]:
    cells = getattr(function, "__closure__", None) if isinstance(function, FunctionType) else None
    return [cell.cell_contents for cell in cells or () if not repr(cell).endswith("empty>")]


def _reduced(value: Any) -> object:
    """Take a value apart as pickle would. One that cannot be is the same only while it lives."""
    try:
        parts = reduce_wrapper(value) or copyreg.dispatch_table.get(
            type(value), lambda value: value.__reduce_ex__(4)
        )(value)
    except Exception:
        return _THIS_PROCESS, id(value)
    return (
        parts
        if isinstance(parts, str)
        else [list(part) if isinstance(part, Iterator) else part for part in parts]
    )
