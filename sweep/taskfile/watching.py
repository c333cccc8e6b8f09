"""Hearing what a task's code reads: files through Python's audit events, and environment variables.

Timed runs happen under the same watch, so whatever they do again and again must stay as fast as it was.
"""

import functools
import importlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from sweep.taskfile.usage import Usage

# What these read for a task is their own: caches, settings, and source for a traceback.
_PRIVATE_READERS = re.compile(
    r"(sweep(?!\.device\.(api|cache)$)|ray|importlib\._bootstrap\w*|_frozen_importlib\w*|importlib\.metadata|"
    r"linecache|inspect|triton|numba|jax|torch\._(inductor|dynamo|functorch)|cupy\.(cuda|_environment|_core))(\.|$)"
)
_ENVIRON_CODE = ("os", "collections.abc")
_LOOKS_AT_A_VARIABLE = 4  # for each point; a library may read one on every launch
_OWNS_THE_FILE = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL

_watched: list[Usage] = []
_hearing = threading.local()
_import_module = importlib.import_module


@contextmanager
def watching(usage: Usage) -> Iterator[None]:
    _add_audit_hook()
    usage.files.begin()
    environ: Any = os.environ
    outer = environ.encodekey, environ.decodekey, importlib.import_module
    keys = _EnvironKeys(usage)
    environ.encodekey, environ.decodekey, importlib.import_module = (
        keys.__getitem__,
        keys.listed,
        _import_by_name,
    )
    _watched.append(usage)
    try:
        yield
    finally:
        _watched.pop()
        environ.encodekey, environ.decodekey, importlib.import_module = outer
        with _unheard():
            usage.settle()


@contextmanager
def _unheard() -> Iterator[None]:
    """Keep the reading that the record itself needs out of the record."""
    was_deaf, _hearing.is_deaf = getattr(_hearing, "is_deaf", False), True
    try:
        yield
    finally:
        _hearing.is_deaf = was_deaf


def _frames() -> Iterator[FrameType]:
    """Walk the stack outwards, passing over this module."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _is_for_the_task(usage: Usage) -> bool:
    """Whether the task's code made the present call, itself or through a library such as NumPy."""
    is_in_a_pool = False
    for frame in _frames():
        module = str(frame.f_globals.get("__name__"))
        if _PRIVATE_READERS.match(module):
            return False
        if usage.is_users(frame.f_code.co_filename):
            return True
        is_in_a_pool |= module.startswith("concurrent.")
    return is_in_a_pool


def _import_by_name(name: str, package: str | None = None) -> ModuleType:
    """Stand in for `importlib.import_module`, which is silent about a module that is loaded already."""
    module = _import_module(name, package)
    with _unheard():
        if _watched and _watched[-1].is_users(sys._getframe(1).f_code.co_filename):
            _watched[-1].modules.want(package or name)
    return module


class _EnvironKeys(dict[str, bytes]):
    """Encodes names for `os.environ`, which asks on every use. Once a name is stored here, no Python runs for it."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._looks: dict[str, int] = {}
        self._listed: set[str] = set()

    def listed(self, key: bytes) -> str:
        self._listed.add(name := os.fsdecode(key))
        return name

    def __missing__(self, name: str) -> bytes:
        if not isinstance(name, str):
            raise TypeError(f"str expected, not {type(name).__name__}")
        caller = next(
            (frame for frame in _frames() if frame.f_globals.get("__name__") not in _ENVIRON_CODE), None
        )
        with _unheard():
            is_read = caller is not None and self._usage.is_users(caller.f_code.co_filename)
        if (
            name in self._listed
        ):  # a copy of the whole environment counts only for the names that its maker spells out
            self._listed.remove(name)
            is_read = is_read and caller is not None and name in caller.f_code.co_consts
        if is_read:
            self._usage.looked_up(name)
        self._looks[name] = self._looks.get(name, 0) + 1
        if is_read or self._looks[name] >= _LOOKS_AT_A_VARIABLE:
            self[name] = os.fsencode(name)
        return os.fsencode(name)


def _opened(usage: Usage, path: Any, mode: object, flags: int) -> None:
    if not isinstance(path, int) and _is_for_the_task(usage):
        if flags & _OWNS_THE_FILE:
            usage.files.wrote(os.fsdecode(path))
        else:
            (usage.files.read_or_wrote if flags & os.O_RDWR else usage.files.read)(os.fsdecode(path))


def _renamed(usage: Usage, source: Any, target: Any, *folders: int) -> None:
    if _is_for_the_task(usage):
        usage.files.wrote(os.fsdecode(target))


def _executed(usage: Usage, code: CodeType) -> None:
    if usage.is_users(code.co_filename) and os.path.isfile(code.co_filename):
        usage.modules.executed(Path(os.path.abspath(code.co_filename)))


def _loaded(usage: Usage, name: Any) -> None:
    if name and _is_for_the_task(usage):
        name = os.fsdecode(name)
        folders = [""] if os.sep in name else filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        if path := next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)), None):
            usage.files.loaded(path)


def _started(usage: Usage, words: Any, cwd: Any = None) -> None:
    """Count the files that a program's command line names, since what it opens cannot be heard."""
    if _is_for_the_task(usage):
        for word in map(os.fsdecode, [words] if isinstance(words, str | bytes | Path) else words):
            for name in {word, *re.split(r"""[\s"'<>=;|&]+""", word)}:
                if name and not os.path.isdir(path := os.path.join(os.fsdecode(cwd or ""), name)):
                    usage.files.read_or_wrote(path)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.rename": _renamed,
    "exec": _executed,
    "ctypes.dlopen": _loaded,
    "subprocess.Popen": lambda usage, program, words, cwd, environment: _started(usage, words, cwd),
    "os.system": _started,
    "sweep.compiled_from": lambda usage, path: usage.files.read(path),
}


@functools.cache
def _add_audit_hook() -> None:
    """Add the hook once, since Python cannot take one away."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _HANDLERS and _watched and not getattr(_hearing, "is_deaf", False):
            # A path that is no path is for the call itself to refuse.
            with _unheard(), suppress(OSError, AttributeError, TypeError, ValueError):
                _HANDLERS[event](_watched[-1], *arguments)

    sys.addaudithook(hear)
