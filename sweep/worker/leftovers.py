"""Undoing what a job leaves in its process, and naming what cannot be undone."""

import gc
import os
import signal
import sys
import sysconfig
import threading
import traceback
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import ModuleType

import psutil

from sweep.device.backend import Backend
from sweep.device.import_hook import ImportHook
from sweep.model.numbers import format_bytes
from sweep.paths import PACKAGE
from sweep.taskfile.libraries import is_in_library

MOST_FOREIGN_SHARE = 0.05  # of the card's memory; libraries' code and workspaces stay below it
# Children that idle until their library needs them again.
_LIBRARIES_CHILDREN = ("compile_worker", "resource_tracker")
# Compilers set variables with such names for themselves while they work.
_PLACES = (b"_DIR", b"_PATH")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def _is_library(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen", str(PACKAGE))) or is_in_library(Path(file))


def _children() -> set[int]:
    with suppress(OSError):
        return set(map(int, Path("/proc/thread-self/children").read_bytes().split()))
    return set()


class Leftovers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.accept_the_present()

    def accept_the_present(self) -> None:
        """Count nothing that is here now as a job's doing."""
        self._threads = set(threading.enumerate())
        self._children = _children()
        self._alarm_was_set = bool(signal.getitimer(signal.ITIMER_REAL)[0])
        self._foreign_bytes = self._backend.foreign_bytes()

    @contextmanager
    def watching(self, standing_variables: Collection[bytes]) -> Iterator[None]:
        """Surround a job. The standing variables are those that its tasks' modules set for all their points."""
        self._standing_variables = standing_variables
        self._for_good: list[str] = []
        self._has_imported = self._is_in_a_library = False
        with closing(ImportHook(self._importing)):
            yield

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        """Notice what an import makes lasting, as a module is imported only once."""
        settings, self._has_imported = self._backend.settings, True
        if self._is_in_a_library:
            yield
        elif _is_library(module.__file__ or ""):
            before = settings.changed_variables()
            theirs = [
                name for name in before if name not in self._standing_variables and not name.endswith(_PLACES)
            ]
            if theirs and "." not in module.__name__ and module.__name__ not in sys.stdlib_module_names:
                self._for_good.append(f"{module.__name__} as it was imported under {os.fsdecode(theirs[0])}")
            self._is_in_a_library = True
            try:
                yield
            finally:
                self._is_in_a_library = False
            settings.keep_variables(settings.changed_variables().items() - before.items())
        else:
            earlier = settings.changes()
            yield
            if settings.changes() != earlier:
                self._for_good.append(
                    f"the module {module.__name__}, which changes a setting only as it is imported"
                )

    def clear(self) -> str | None:
        """Undo what can be undone of the last job, and name the rest."""
        if self._has_imported:
            gc.freeze()  # or every later collection would walk through those modules
        found = self._for_good + self._backend.settings.apply({})
        if signal.getitimer(signal.ITIMER_REAL)[0] and not self._alarm_was_set:
            signal.setitimer(signal.ITIMER_REAL, 0)
        threads = set(threading.enumerate()) - self._threads
        found += [f"the thread {thread.name}" for thread in threads if not _is_a_librarys(thread)]
        found += [f"the process {child.pid}" for child in self.stray_children()]
        held = self._backend.foreign_bytes() - self._foreign_bytes
        if held > MOST_FOREIGN_SHARE * self._backend.properties.memory_bytes:
            found.append(f"{format_bytes(held)} of the card's memory")
        return ", ".join(found) or None

    def stray_children(self) -> list[psutil.Process]:
        found = []
        for pid in _children() - self._children:
            with suppress(psutil.Error):
                child = psutil.Process(pid)
                command = " ".join(child.cmdline())
                if child.status() != psutil.STATUS_ZOMBIE and not any(
                    word in command for word in _LIBRARIES_CHILDREN
                ):
                    found.append(child)
        return found


def _is_a_librarys(thread: threading.Thread) -> bool:
    """Whether a thread runs a library's code and nothing else, as the idle members of a pool do."""
    frame = sys._current_frames().get(thread.ident or 0)
    if frame is None or isinstance(thread, threading._DummyThread):
        return True
    files = {caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)}
    return all(map(_is_library, files)) and files != {threading.__file__}
