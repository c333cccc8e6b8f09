"""The files that a task has read, apart from those that it makes itself."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sweep.clock import clock
from sweep.device.compiler.cuda_source import included_files, read_source
from sweep.taskfile.tracking import fingerprints
from sweep.taskfile.tracking.fingerprints import (
    BUILT,
    WRITTEN,
    Dependency,
    DependencyKind,
    FileStatus,
    file_status,
)

MAX_INHERITED = 1000  # or a task with a file for each point would make ever larger rows
_SYSTEM = re.compile(
    rf"/(proc|sys|etc|dev(?!/shm)|(usr/)?(bin|lib\w*)|usr/local/(nvidia|cuda[^/]*))/|{re.escape(sys.prefix)}/(bin|lib)/"
)
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cu")

# A process keeps a shared library as it first loaded it, whatever becomes of the file.
_loaded: dict[str, str] = {}


class UsedFiles:
    def __init__(self, is_user_file: Callable[[str], bool]) -> None:
        self._is_user_file = is_user_file
        self._read: dict[str, tuple[DependencyKind, str, FileStatus]] = {}  # by absolute path
        self._named: set[str] = set()  # of those, the ones that Python has not opened
        self._made: set[str] = set()
        self._just_written: set[str] = set()
        self._undecided: dict[str, FileStatus] = {}
        self.stale_libraries: list[str] = []  # libraries of which this process holds an older build
        self._libraries: set[str] = set()
        self._just_loaded: set[str] = set()
        self._unlinked: list[str] = []
        self._began_ns = 0

    def begin(self) -> None:
        self._began_ns = clock.time_ns()

    def record_named(self, path: str) -> None:
        """Count a file that the task's source names, since C may read it unheard."""
        if path not in self._read and path not in self._made:
            self._read[path] = (
                DependencyKind.FILE,
                fingerprints.file_fingerprint(Path(path)),
                file_status(path),
            )
            self._named.add(path)

    def record_read(self, typed: str) -> None:
        path = os.path.abspath(typed)
        if path in self._made or _SYSTEM.match(path) or os.path.isdir(path) or not self._is_user_file(path):
            return
        status, known = file_status(path), self._read.get(path)
        if not known and status and self._began_ns <= status[0] <= clock.time_ns():
            self._disown(path)  # a program that the task ran has just made it
            return
        if not status:
            self._undecided[path] = None
        state = known[1] if known and known[2] == status else fingerprints.file_fingerprint(Path(path))
        self._read[path] = (
            DependencyKind.FILE if os.path.isabs(typed) else DependencyKind.IN_CWD,
            _loaded.get(path, state),
            status,
        )
        self._named.discard(path)

    def record_access(self, typed: str) -> None:
        """Hear of a file that is an output if it changes before `end`, and otherwise an input."""
        self._undecided.setdefault(os.path.abspath(typed), file_status(typed))

    def record_write(self, typed: str) -> None:
        self._disown(path := os.path.abspath(typed))
        self._just_written.add(path)

    def record_library(self, typed: str) -> None:
        """Hear of a shared library, which brings those that it is linked to."""
        self.record_read(typed)
        if (path := os.path.abspath(typed)) in self._read or path in self._made:
            self._just_loaded.add(path)
            if path not in self._libraries:
                self._libraries.add(path)
                self._unlinked.append(path)
                if _loaded.setdefault(path, now := fingerprints.file_fingerprint(Path(path))) != now:
                    self.stale_libraries.append(path)

    def end(self) -> None:
        for path, before in list(self._undecided.items()):
            if file_status(path) != before:
                self.record_write(path)
            elif os.path.isfile(path):
                self.record_read(path)
                if path.endswith(_C_SUFFIXES):
                    for header in included_files(read_source(Path(path)), [Path(path).parent]):
                        self.record_read(str(header))
        self._undecided.clear()
        for path in [path for path in self._named if file_status(path) != self._read[path][2]]:
            self._disown(path)
        while self._unlinked:
            for linked in _linked_to(self._unlinked.pop()):
                self.record_library(linked)
        for path in filter(os.path.isfile, self._just_loaded & self._made):
            self._read[path] = (DependencyKind.FILE, BUILT + fingerprints.file_fingerprint(Path(path)), None)
            self._just_written.discard(path)
        self._just_loaded.clear()

    def dependencies(self) -> dict[Dependency, str]:
        return {Dependency(kind, path): state for path, (kind, state, _) in self._read.items()}

    def take(self) -> dict[Dependency, str]:
        """Give the files read so far, and those written since the last call."""
        written = {
            Dependency(DependencyKind.FILE, path): WRITTEN
            for path in self._just_written
            if os.path.isfile(path)
        }
        dependencies = self.dependencies() | written
        self._just_written.clear()
        while len(self._read) > MAX_INHERITED:
            self._named.discard(self._read.popitem()[0])
        return dependencies

    def _disown(self, path: str) -> None:
        self._made.add(path)
        self._read.pop(path, None)
        self._named.discard(path)


def _linked_to(library: str) -> list[str]:
    with suppress(OSError):
        return re.findall(
            r"(/.*) \(0x", os.fsdecode(subprocess.run(["ldd", library], capture_output=True).stdout)
        )
    return []
