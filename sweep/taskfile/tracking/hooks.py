"""Record what a task's code reads, using Python's audit events so that no function has to be patched."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from sweep.taskfile.tracking.audit_hook import set_listener
from sweep.taskfile.tracking.usage import UsageTracker

# These modules read only their own files: caches, configuration, and source for a traceback.
_UNTRACKED_MODULES = re.compile(
    r"(sweep(?!\.device\.(api|memory\.input_cache|compiler\.(cuda_source|headers))$)"
    r"|ray|importlib\.(_bootstrap\w*|metadata)|_frozen_importlib\w*"
    r"|linecache|inspect|triton|numba|jax|torch\._(inductor|dynamo|functorch)|cupy\.(cuda|_environment|_core))(\.|$)"
)
_COMPILER_VARIABLES = re.compile(r"NVCC_\w+|CPATH")  # recorded no matter who reads them
_ENVIRON_CODE = ("os", "posixpath", "collections.abc")
_IMPORT_CODE = (
    "importlib",
    "importlib._bootstrap",
    "importlib._bootstrap_external",
    "sweep.device.import_hook",
)

# A process that a task forks during setup may do timed work later, so the hook must not slow it.
os.register_at_fork(after_in_child=lambda: set_listener(None))


@contextmanager
def track_usage(usage: UsageTracker) -> Iterator[set[str]]:
    """Record in `usage` the files, modules and environment variables that the task uses inside this block.

    It yields the names of the events that have been handled, each of which has slowed the block.
    """
    handled: set[str] = set()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if handler := _HANDLERS.get(event):
            handled.add(event)
            with suppress(OSError, TypeError, ValueError):  # the audited call reports bad arguments itself
                handler(usage, sys._getframe(1).f_back, *arguments)

    outer = set_listener(on_event)
    try:
        with _tracking_variables(usage):
            yield handled
    finally:
        set_listener(outer)


class _PicklableWrapper(partial[Any]):
    """A function that is pickled and copied as the one that it wraps."""

    wrapped: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.wrapped,)


@contextmanager
def _tracking_variables(usage: UsageTracker) -> Iterator[None]:
    """Record reads of environment variables. They raise no audit event, so this wraps `environ.encodekey`."""
    environ: Any = os.environ
    encode, decode = environ.encodekey, environ.decodekey
    listed: set[str] = set()

    def decode_key(key: bytes) -> str:
        listed.add(name := decode(key))
        return str(name)

    def encode_key(name: str) -> bytes:
        key: bytes = encode(name)
        caller = _caller(sys._getframe(1), _ENVIRON_CODE)
        # Code that copies the whole environment depends only on the names that it has as literals.
        is_read = (
            caller
            and usage.is_user_file(caller.co_filename)
            and (name not in listed or name in caller.co_consts)
        )
        listed.discard(name)
        if is_read or _COMPILER_VARIABLES.fullmatch(name):
            usage.record_variable(name)
        return key

    environ.encodekey, environ.decodekey = _PicklableWrapper(encode_key), _PicklableWrapper(decode_key)
    environ.encodekey.wrapped, environ.decodekey.wrapped = encode, decode
    try:
        yield
    finally:
        environ.encodekey, environ.decodekey = encode, decode


def _stack(frame: FrameType | None) -> Iterator[tuple[str, CodeType]]:
    """Yield the module name and code object of a frame and then of each of its callers."""
    while frame:
        yield str(frame.f_globals.get("__name__")), frame.f_code
        frame = frame.f_back


def _caller(frame: FrameType | None, skipped_modules: tuple[str, ...]) -> CodeType | None:
    """Return the code of the innermost frame that is not in one of `skipped_modules`."""
    return next((code for module, code in _stack(frame) if module not in skipped_modules), None)


def _is_called_by_task(usage: UsageTracker, frame: FrameType) -> bool:
    """Return whether the task made this call: directly, through a library such as NumPy, or in a pool thread."""
    for module, code in _stack(frame):
        if _UNTRACKED_MODULES.match(module):
            return False
        if usage.is_user_file(code.co_filename):
            break
    return True


def _is_imported_by_task(usage: UsageTracker, frame: FrameType) -> bool:
    """Return whether the import that is running in `frame` was started by the user's code."""
    caller = _caller(frame, _IMPORT_CODE)
    return caller is not None and usage.is_user_file(caller.co_filename)


# ---- Each event handler takes the frame that raised an event, and the event's arguments.


def _on_open(usage: UsageTracker, frame: FrameType, file: Any, mode: str | None, flags: int) -> None:
    """Record a file that the task opens as written, read or undecided, according to the mode."""
    if not _is_called_by_task(usage, frame):
        return
    path = os.fsdecode(file)
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL) or "r" not in (mode or "r"):
        usage.files.record_write(path)
    elif flags & os.O_RDWR:
        usage.files.record_access(path)
    else:
        usage.files.record_read(path)


def _on_rename(usage: UsageTracker, frame: FrameType, source: Any, target: Any, *_: object) -> None:
    """Record the target of a rename as a file that the task wrote."""
    _on_open(usage, frame, target, "w", 0)


def _on_exec(usage: UsageTracker, frame: FrameType, code: CodeType) -> None:
    """Record a module whose code runs because it is being imported, by name or by path."""
    if frame.f_globals.get("__name__") != "importlib._bootstrap" or code.co_filename.startswith("<"):
        return
    if usage.is_user_file(code.co_filename):
        usage.modules.record_executed(Path(os.path.abspath(code.co_filename)))
    elif frame.f_back and _is_imported_by_task(usage, frame):
        usage.modules.record_import(getattr(frame.f_back.f_locals.get("module"), "__name__", ""))


def _on_import(usage: UsageTracker, frame: FrameType, name: str, file: str | None, *_: object) -> None:
    """Record an extension module that the task itself loads, perhaps by path. Triton's own are not recorded."""
    if file and _is_imported_by_task(usage, frame):
        usage.files.record_library(file)


def _on_dlopen(usage: UsageTracker, frame: FrameType, name: Any) -> None:
    """Record a shared library that the task loads with ctypes, by path or from `LD_LIBRARY_PATH`."""
    if name and _is_called_by_task(usage, frame):
        name = os.fsdecode(name)
        folders = [""] if os.sep in name else filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        if path := next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)), None):
            usage.files.record_library(path)


def _on_subprocess(
    usage: UsageTracker, frame: FrameType, program: Any, words: Any = (), cwd: Any = None, *_: object
) -> None:
    """Record the files named on a child process's command line, since its own reads cannot be intercepted."""
    if _is_called_by_task(usage, frame):
        usage.has_run_programs = True
        for word in map(os.fsdecode, (program, *words)):
            for name in {word, *re.split(r"""[\s"'<>=;|&]+""", word)}:
                if name and not os.path.isdir(path := os.path.join(os.fsdecode(cwd or ""), name)):
                    usage.files.record_access(path)
                    if found := shutil.which(path if os.sep in name else name):
                        usage.files.record_program(found)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.rename": _on_rename,
    "exec": _on_exec,
    "import": _on_import,
    "ctypes.dlopen": _on_dlopen,
    "subprocess.Popen": _on_subprocess,
    "os.system": _on_subprocess,
}
