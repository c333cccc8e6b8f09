"""Hearing what a task's code reads, from Python's audit events, so that no function has to be replaced."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from sweep.taskfile.tracking.audit_hook import set_listener
from sweep.taskfile.tracking.usage import UsageTracker

# What these read for a task is their own: caches, settings, and source for a traceback.
_PRIVATE_READERS = re.compile(
    r"(sweep(?!\.device\.(api|memory\.input_cache|compiler\.(cuda_source|headers))$)"
    r"|ray|importlib\.(_bootstrap\w*|metadata)|_frozen_importlib\w*"
    r"|linecache|inspect|triton|numba|jax|torch\._(inductor|dynamo|functorch)|cupy\.(cuda|_environment|_core))(\.|$)"
)
_COMPILER_VARIABLES = re.compile(r"NVCC_\w+|CPATH")  # which count whoever reads them
_ENVIRON_CODE = ("os", "posixpath", "collections.abc")
_IMPORT_CODE = (
    "importlib",
    "importlib._bootstrap",
    "importlib._bootstrap_external",
    "sweep.device.import_hook",
)

# A process that a task forks as it sets up may do the work of its timed runs.
os.register_at_fork(after_in_child=lambda: set_listener(None))


@contextmanager
def track_usage(usage: UsageTracker) -> Iterator[None]:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if hearer := _HEARERS.get(event):
            with suppress(OSError, TypeError, ValueError):  # bad arguments are Python's to refuse
                hearer(usage, sys._getframe(1).f_back, *arguments)

    outer = set_listener(hear)
    try:
        with _watching_variables(usage):
            yield
    finally:
        set_listener(outer)


@contextmanager
def _watching_variables(usage: UsageTracker) -> Iterator[None]:
    """Reading a variable raises no event, but `os.environ` has each name encoded by a function that it holds."""
    environ: Any = os.environ
    encode, decode = environ.encodekey, environ.decodekey
    listed: set[str] = set()

    def listing(key: bytes) -> str:
        listed.add(name := decode(key))
        return str(name)

    def looking_up(name: str) -> bytes:
        key: bytes = encode(name)
        caller = _caller(sys._getframe(1), _ENVIRON_CODE)
        # A copy of the whole environment counts only for the names that its maker spells out.
        is_read = (
            caller
            and usage.is_user_file(caller.co_filename)
            and (name not in listed or name in caller.co_consts)
        )
        listed.discard(name)
        if is_read or _COMPILER_VARIABLES.fullmatch(name):
            usage.record_variable(name)
        return key

    environ.encodekey, environ.decodekey = looking_up, listing
    try:
        yield
    finally:
        environ.encodekey, environ.decodekey = encode, decode


def _stack(frame: FrameType | None) -> Iterator[tuple[str, CodeType]]:
    """Walk outwards, giving each frame's module and code."""
    while frame:
        yield str(frame.f_globals.get("__name__")), frame.f_code
        frame = frame.f_back


def _caller(frame: FrameType | None, passing_over: tuple[str, ...]) -> CodeType | None:
    return next((code for module, code in _stack(frame) if module not in passing_over), None)


def _is_for_the_task(usage: UsageTracker, frame: FrameType) -> bool:
    """Whether the task's code made that call, itself, through a library such as NumPy, or in a pool's thread."""
    for module, code in _stack(frame):
        if _PRIVATE_READERS.match(module):
            return False
        if usage.is_user_file(code.co_filename):
            break
    return True


def _is_imported_by_the_task(usage: UsageTracker, frame: FrameType) -> bool:
    caller = _caller(frame, _IMPORT_CODE)
    return caller is not None and usage.is_user_file(caller.co_filename)


# ---- Each of these takes the frame that raised an event, and the event's arguments.


def _opened(usage: UsageTracker, frame: FrameType, file: Any, mode: str | None, flags: int) -> None:
    if _is_for_the_task(usage, frame):
        files = usage.files
        is_owned = flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL) or "r" not in (mode or "r")
        hear = (
            files.record_write
            if is_owned
            else files.record_access
            if flags & os.O_RDWR
            else files.record_read
        )
        hear(os.fsdecode(file))


def _renamed(usage: UsageTracker, frame: FrameType, source: Any, target: Any, *_: object) -> None:
    _opened(usage, frame, target, "w", 0)


def _executed(usage: UsageTracker, frame: FrameType, code: CodeType) -> None:
    """Hear of a module's code as it is imported, by name or by its path."""
    if frame.f_globals.get("__name__") != "importlib._bootstrap" or code.co_filename.startswith("<"):
        return
    if usage.is_user_file(code.co_filename):
        usage.modules.record_executed(Path(os.path.abspath(code.co_filename)))
    elif frame.f_back and _is_imported_by_the_task(usage, frame):
        usage.modules.record_import(getattr(frame.f_back.f_locals.get("module"), "__name__", ""))


def _imported(usage: UsageTracker, frame: FrameType, name: str, file: str | None, *_: object) -> None:
    """Hear of a compiled module that the task loads, perhaps by its path, as Triton does for its own."""
    if file and _is_imported_by_the_task(usage, frame):
        usage.files.record_library(file)


def _loaded(usage: UsageTracker, frame: FrameType, name: Any) -> None:
    if name and _is_for_the_task(usage, frame):
        name = os.fsdecode(name)
        folders = [""] if os.sep in name else filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        if path := next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)), None):
            usage.files.record_library(path)


def _started(
    usage: UsageTracker, frame: FrameType, program: Any, words: Any = (), cwd: Any = None, *_: object
) -> None:
    """Count the files that a program's command line names, since what it opens cannot be heard."""
    if _is_for_the_task(usage, frame):
        for word in map(os.fsdecode, (program, *words)):
            for name in {word, *re.split(r"""[\s"'<>=;|&]+""", word)}:
                if name and not os.path.isdir(path := os.path.join(os.fsdecode(cwd or ""), name)):
                    usage.files.record_access(path)


_HEARERS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.rename": _renamed,
    "exec": _executed,
    "import": _imported,
    "ctypes.dlopen": _loaded,
    "subprocess.Popen": _started,
    "os.system": _started,
}
