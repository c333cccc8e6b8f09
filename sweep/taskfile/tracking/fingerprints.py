"""The things that a point can use, and a short text for the state of each. The column `used` lists both."""

import hashlib
import os
import socket
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from sweep.device.monitoring import nvml
from sweep.model.hashing import short_hash
from sweep.taskfile.tracking.libraries import find_module_path, installed_version

ABSENT = "absent"
WRITTEN = "written"  # by the task itself
BUILT = "built-"  # before the hash of a library that the task both wrote and loaded
MAX_BYTES_HASHED = 64 * 2**20


class DependencyKind(StrEnum):
    FILE = "file"  # by its absolute path on the node
    IN_TASK_FOLDER = "task"  # a file, by its path from the task's folder
    IN_CWD = "cwd"  # a file, by its path from the working folder
    MODULE = "module"
    VARIABLE = "env"
    DRIVER = "driver"  # whose state is the column `driver_version`


class Dependency(NamedTuple):
    kind: DependencyKind
    name: str

    def entry(self, fingerprint: str) -> str:
        return f"{self.kind}:{quote(self.name, errors='surrogateescape')}={fingerprint}"

    def __str__(self) -> str:
        words = {
            DependencyKind.MODULE: "the module {}",
            DependencyKind.VARIABLE: "${}",
            DependencyKind.DRIVER: "the {} driver",
        }
        return words.get(self.kind, "{}").format(self.name)


def read_entry(entry: str) -> tuple[Dependency, str] | None:
    """Undo `Dependency.entry`. None for a kind that a later sweep has added."""
    kind, _, rest = entry.partition(":")
    name, _, fingerprint = rest.partition("=")
    is_known = kind in list(DependencyKind)
    return (
        (Dependency(DependencyKind(kind), unquote(name, errors="surrogateescape")), fingerprint)
        if is_known
        else None
    )


FileStatus = tuple[int, int] | None  # a file's time and size


def file_status(path: str) -> FileStatus:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size


def file_fingerprint(path: Path) -> str:
    """Hash a file, or the code in a package's folder. A large file goes by its size and time instead."""
    try:
        if path.is_dir():
            code = sorted(file for file in path.rglob("*") if file.suffix in (".py", ".so"))
            return short_hash([(str(file.relative_to(path)), file_fingerprint(file)) for file in code])
        if not path.is_file():
            return ABSENT
        if (status := path.stat()).st_size > MAX_BYTES_HASHED:
            return short_hash([status.st_size, status.st_mtime_ns])
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return ABSENT


def module_fingerprint(name: str, place: Path | None) -> str:
    """Give an installed library's version, or hash another module's code."""
    return ABSENT if place is None else installed_version(name, place) or file_fingerprint(place)


def variable_fingerprint(name: str, environment: Mapping[str, str]) -> str:
    """Hash an environment variable, whose value may be a secret."""
    return short_hash([name, environment[name]]) if name in environment else ABSENT


def current_fingerprints(
    dependencies: Sequence[tuple[str, str, Sequence[str]]],
) -> tuple[str, list[str | None]]:
    """Give this machine's name, and the state of each thing on it now, or None where it cannot tell.

    A thing comes as its kind, its name (absolute for a file) and the folders that its task imports from.
    """

    def take(kind: str, name: str, import_roots: Sequence[str]) -> str | None:
        if kind == DependencyKind.MODULE:
            return module_fingerprint(name, find_module_path(name, import_roots))
        if kind == DependencyKind.VARIABLE:
            return variable_fingerprint(name, os.environ)
        return nvml.driver_version() if kind == DependencyKind.DRIVER else file_fingerprint(Path(name))

    return socket.gethostname(), [take(*dependency) for dependency in dependencies]
