"""Track the files that a task reads, excluding those that it writes itself."""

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

MAX_INHERITED = 1000  # files passed on to later rows; with a file per point, rows would keep growing
_SYSTEM_PATHS = re.compile(
    rf"/(proc|sys|etc|dev(?!/shm)|(usr/)?(bin|lib\w*)|usr/local/(nvidia|cuda[^/]*))/|{re.escape(sys.prefix)}/(bin|lib)/"
)
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cu")

# Each shared library's fingerprint when first loaded. The process keeps that build even if the file changes.
_loaded: dict[str, str] = {}


class UsedFiles:
    """The input files of one task, with their fingerprints, and the files that it has written."""

    def __init__(self, is_user_file: Callable[[str], bool]) -> None:
        self._is_user_file = is_user_file
        self._read: dict[str, tuple[DependencyKind, str, FileStatus]] = {}  # by absolute path
        self._named: set[str] = set()  # files that the source names but Python has not opened
        self._outputs: set[str] = set()
        self._just_written: set[str] = set()
        self._undecided: dict[str, FileStatus] = {}
        self.stale_libraries: list[str] = []  # libraries of which this process holds an older build
        self.programs: set[str] = set()
        self._libraries: set[str] = set()
        self._just_loaded: set[str] = set()
        self._unscanned_libraries: list[str] = []
        self._began_ns = 0

    def begin(self) -> None:
        """Note when the task's code starts, so that files modified later count as its outputs."""
        self._began_ns = clock.time_ns()

    def record_named(self, path: str) -> None:
        """Record a file named in the task's source, since reads from C code cannot be intercepted."""
        if path not in self._read and path not in self._outputs:
            self._read[path] = (
                DependencyKind.FILE,
                fingerprints.file_fingerprint(Path(path)),
                file_status(path),
            )
            self._named.add(path)

    def record_read(self, file: str) -> None:
        """Record a file as an input, unless it is the task's own output or a system or library file."""
        path = os.path.abspath(file)
        if (
            path in self._outputs
            or _SYSTEM_PATHS.match(path)
            or os.path.isdir(path)
            or not self._is_user_file(path)
        ):
            return
        status, known = file_status(path), self._read.get(path)
        if not known and status and self._began_ns <= status[0] <= clock.time_ns():
            self._mark_as_output(path)  # a program that the task ran has just made it
            return
        if not status:
            self._undecided[path] = None
        state = known[1] if known and known[2] == status else fingerprints.file_fingerprint(Path(path))
        self._read[path] = (
            DependencyKind.FILE if os.path.isabs(file) else DependencyKind.IN_CWD,
            _loaded.get(path, state),
            status,
        )
        self._named.discard(path)

    def record_access(self, file: str) -> None:
        """Record a file that counts as an output if it changes before `end`, and as an input otherwise."""
        self._undecided.setdefault(os.path.abspath(file), file_status(file))

    def record_write(self, file: str) -> None:
        """Record a file as an output of the task, so that it is not a dependency."""
        self._mark_as_output(path := os.path.abspath(file))
        self._just_written.add(path)

    def record_program(self, file: str) -> None:
        """Record an executable that a command line names, unless it is the system's."""
        if not _SYSTEM_PATHS.match(path := os.path.abspath(file)):
            self.programs.add(path)

    def is_output(self, path: str) -> bool:
        return path in self._outputs

    def record_library(self, file: str) -> None:
        """Record a loaded shared library. `end` adds the libraries that it is linked to."""
        self.record_read(file)
        if (path := os.path.abspath(file)) in self._read or path in self._outputs:
            self._just_loaded.add(path)
            if path not in self._libraries:
                self._libraries.add(path)
                self._unscanned_libraries.append(path)
                if _loaded.setdefault(path, now := fingerprints.file_fingerprint(Path(path))) != now:
                    self.stale_libraries.append(path)

    def end(self) -> None:
        """Classify the undecided files as inputs or outputs, and add included headers and linked libraries."""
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
            self._mark_as_output(path)
        while self._unscanned_libraries:
            for linked in _linked_libraries(self._unscanned_libraries.pop()):
                self.record_library(linked)
        for path in filter(os.path.isfile, self._just_loaded & self._outputs):
            self._read[path] = (DependencyKind.FILE, BUILT + fingerprints.file_fingerprint(Path(path)), None)
            self._just_written.discard(path)
        self._just_loaded.clear()

    def dependencies(self) -> dict[Dependency, str]:
        """Return the input files recorded so far, with their fingerprints."""
        return {Dependency(kind, path): state for path, (kind, state, _) in self._read.items()}

    def take(self) -> dict[Dependency, str]:
        """Return the files read so far, and the files written since the last call."""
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

    def _mark_as_output(self, path: str) -> None:
        self._outputs.add(path)
        self._read.pop(path, None)
        self._named.discard(path)


def _linked_libraries(library: str) -> list[str]:
    """Return the paths of the shared libraries that `ldd` lists for a library."""
    with suppress(OSError):
        return re.findall(
            r"(/.*) \(0x", os.fsdecode(subprocess.run(["ldd", library], capture_output=True).stdout)
        )
    return []
