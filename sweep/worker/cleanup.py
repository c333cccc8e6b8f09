"""Undo what a job leaves behind in its process, and report what cannot be undone."""

import ctypes
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

import psutil

from sweep.device.backend import Backend
from sweep.model.numbers import format_bytes
from sweep.process_options.tracker import ProcessOptions
from sweep.taskfile.loading.import_options import LibraryImports, is_library

MAX_LEAKED_FRACTION = 0.05  # of the GPU's memory; libraries' code and workspaces stay below it
# Children that idle until their library needs them again.
_LIBRARY_PROCESSES = ("compile_worker", "resource_tracker")
# Compilers set variables with such names for themselves while they work.
_PATH_SUFFIXES = (b"_DIR", b"_PATH")
_SET_CHILD_SUBREAPER = 36


class JobImports(LibraryImports):
    """An import hook that also records imports that would affect later points, as a module is imported once."""

    def __init__(self, options: ProcessOptions) -> None:
        super().__init__(options)
        self.task_variables: Collection[bytes] | None = None  # set by the tasks' modules; None until imported
        self.permanent_changes: list[str] = []
        self.has_imported = False

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """Wrap an import, and record it if it changes a process option or may have read one that a point set."""
        name, self.has_imported = module.__name__, True
        if self.is_in_a_library or self.task_variables is None:
            with super().importing(module):
                yield
        elif is_library(module.__file__ or ""):
            changed = self.options.changed_variables().keys() - self.task_variables
            if "." not in name and name not in sys.stdlib_module_names:
                relevant = [
                    os.fsdecode(variable) for variable in changed if not variable.endswith(_PATH_SUFFIXES)
                ]
                self.permanent_changes += [
                    f"{name} as it was imported under {variable}" for variable in relevant[:1]
                ]
            with super().importing(module):
                yield
        else:
            earlier = self.options.changes()
            yield
            if self.options.changes() != earlier:
                self.permanent_changes.append(
                    f"the module {name}, which changes a setting only as it is imported"
                )


def become_subreaper() -> None:
    """Make orphaned background processes of a task children of this process, so that they can be found."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def _child_pids(threads: Collection[threading.Thread]) -> set[int]:
    """Return the ids of the child processes of these threads, the current thread and the main thread.

    Reading those of all of Ray's threads would take a millisecond.
    """
    found: set[int] = set()
    for thread in {os.getpid(), threading.get_native_id(), *(thread.native_id for thread in threads)}:
        with suppress(OSError), open(f"/proc/self/task/{thread}/children", "rb", buffering=0) as file:
            found.update(map(int, file.read().split()))
    return found


class ProcessCleanup:
    """Restores the process after each job, and detects leaked threads, processes and GPU memory."""

    def __init__(self, backend: Backend, imports: JobImports) -> None:
        self._backend = backend
        self._imports = imports
        self._threads = set(threading.enumerate())
        self._children = _child_pids(())
        self._alarm_was_set = bool(signal.getitimer(signal.ITIMER_REAL)[0])
        self._untracked_bytes = backend.untracked_bytes()
        self._leaked_by_jobs = 0

    def ignore_memory_changes(self) -> None:
        """Exclude from the leak check what was allocated or freed on the GPU since the last job."""
        self._untracked_bytes = self._backend.untracked_bytes() - self._leaked_by_jobs

    @contextmanager
    def importing_task(self) -> Iterator[None]:
        """Treat a task's import inside this block like one before the first job: what it starts is no leak."""
        self._imports.task_variables = None
        yield
        self.ignore_memory_changes()
        self._children |= _child_pids(self._new_threads())
        self._threads = set(threading.enumerate())

    def clean_up(self) -> str | None:
        """Undo the last job's changes to the process. Return a description of what remains, or None."""
        if self._imports.has_imported:
            self._imports.has_imported = False
            gc.freeze()  # or every later collection would walk through those modules
        found = self._imports.permanent_changes + self._imports.options.apply({})
        if signal.getitimer(signal.ITIMER_REAL)[0] and not self._alarm_was_set:
            signal.setitimer(signal.ITIMER_REAL, 0)
        found += [
            f"the thread {thread.name}" for thread in self._new_threads() if not _is_library_thread(thread)
        ]
        found += [f"the process {child.pid}" for child in self.leaked_children()]
        leaked = self._leaked_by_jobs = self._leaked_bytes()
        if leaked > MAX_LEAKED_FRACTION * self._backend.properties.memory_bytes:
            found.append(f"{format_bytes(leaked)} of the GPU's memory")
        return ", ".join(dict.fromkeys(found)) or None

    def leaked_children(self) -> list[psutil.Process]:
        """Return the running child processes that jobs have left, except libraries' idle workers."""
        found = []
        for pid in _child_pids(self._new_threads()) - self._children:
            with suppress(psutil.Error):
                child = psutil.Process(pid)
                command = " ".join(child.cmdline())
                is_library_process = any(word in command for word in _LIBRARY_PROCESSES)
                if child.status() != psutil.STATUS_ZOMBIE and not is_library_process:
                    found.append(child)
        return found

    def _leaked_bytes(self) -> int:
        return self._backend.untracked_bytes() - self._untracked_bytes

    def _new_threads(self) -> set[threading.Thread]:
        return set(threading.enumerate()) - self._threads


def _is_library_thread(thread: threading.Thread) -> bool:
    """Return whether a thread is running only library code, as an idle thread of a pool does."""
    frame = sys._current_frames().get(thread.ident or 0)
    if frame is None or isinstance(thread, threading._DummyThread):
        return True
    files = {caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)}
    return all(map(is_library, files)) and files != {threading.__file__}
