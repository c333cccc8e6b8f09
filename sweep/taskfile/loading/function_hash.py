"""Hash a task function in memory, and collect the modules and strings that it refers to."""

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

MAX_TEXTS, MAX_PATH_LENGTH = 10_000, 1000
_THIS_PROCESS = uuid.uuid4().hex
# Stored hashes hold the names that sweep's own modules had when they were released.
_RELEASED_NAMES = {"sweep.taskfile.loading.pickling": "sweep.taskfile.pickled"}
# These attributes record where a class was defined or how it has been used, not what it does.
_IGNORED_ATTRIBUTES = (
    "__dict__",
    "__weakref__",
    "__module__",
    "__firstlineno__",
    "__slotnames__",
    "_abc_impl",
)


class FunctionHash:
    """A hash of a function, its closure and the globals that it uses, followed recursively.

    Hashing a pickle would not work: it changes with a cell's number, the order of a set and the process.
    """

    def __init__(self, task: object, home_module: str) -> None:
        """Hash `task`. What `home_module` defines is hashed by content, and anything else by name."""
        self.modules: dict[str, None] = {}
        self.texts: dict[str, None] = {}  # strings and paths, any of which may name a file
        self.code_files: dict[str, None] = {}
        self._home_module = home_module
        self._hashes: dict[int, tuple[object, bytes]] = {}  # keeps each value alive, so its id is not reused
        try:
            self.hash = self._hash(task).hex()
        except RecursionError:  # data that is nested too deeply always counts as changed
            self.hash = uuid.uuid4().hex

    def _hash(self, value: object) -> bytes:
        """Return the digest of a value. Digests are cached by id, which also ends reference cycles."""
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
        """Yield the components that determine a value's hash, and record the modules and strings among them."""
        if type(value) in (list, tuple, set, frozenset):
            self._record_texts(*value)
            yield from value
        elif type(value) is dict or inspect.ismemberdescriptor(value) or isinstance(value, type(vars(type))):
            yield from value.items() if hasattr(value, "items") else [value.__name__]
        elif isinstance(value, ModuleType):
            self.modules[value.__name__] = None
            yield value.__name__
        elif isinstance(value, CodeType):
            yield from self._parts_of_code(value)
        elif isinstance(value, FunctionType | type) and not self._is_hashed_by_content(value):
            module = _RELEASED_NAMES.get(value.__module__, value.__module__)
            self.modules[module] = None
            yield module, value.__qualname__, _closure(value)
        elif isinstance(value, FunctionType):
            names = sorted(_global_names(value.__code__) & value.__globals__.keys())
            yield value.__code__, value.__defaults__, value.__kwdefaults__, value.__annotations__, vars(value)
            yield _closure(value), {name: value.__globals__[name] for name in names}
        elif isinstance(value, type):
            yield (
                value.__name__,
                value.__bases__,
                {k: v for k, v in vars(value).items() if k not in _IGNORED_ATTRIBUTES},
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
        """Yield a code object's bytecode, constants and names, and record its file and its imports."""
        self.code_files[code.co_filename] = None
        module = ""
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                self.modules[module := instruction.argval] = None
            elif instruction.opname == "IMPORT_FROM":
                self.modules[f"{module}.{instruction.argval}"] = None
        yield (
            code.co_code,
            code.co_exceptiontable,
            code.co_consts,
            code.co_names,
            code.co_varnames,
            code.co_freevars,
        )

    def _is_hashed_by_content(self, value: FunctionType | type) -> bool:
        """Return whether a function or class is the user's and is in the task's module, or is nested."""
        if isinstance(value, FunctionType):
            file = Path(value.__code__.co_filename)
            if is_in_library(file) or file.is_relative_to(Path(__file__).parents[2]):
                return False
        return value.__module__ in ("__main__", self._home_module, None) or "<" in value.__qualname__

    def _record_texts(self, *values: object) -> None:
        """Record those of the values that are strings or paths short enough to name a file."""
        for value in values:
            if (
                isinstance(value, str | Path)
                and len(str(value)) < MAX_PATH_LENGTH
                and len(self.texts) < MAX_TEXTS
            ):
                self.texts[str(value)] = None


def _global_names(code: CodeType) -> set[str]:
    """Return the global names that the code, or code nested in it, reads."""
    own = {
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    return own.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _closure(function: object) -> list[object]:
    """Return the values in a function's closure, skipping empty cells."""
    cells = getattr(function, "__closure__", None) if isinstance(function, FunctionType) else None
    return [cell.cell_contents for cell in cells or () if not repr(cell).endswith("empty>")]


def _reduced(value: Any) -> object:
    """Return a value's pickle components. An unpicklable value is identified by this process and its id."""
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
