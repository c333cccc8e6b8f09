"""Define a point's dependencies and their fingerprints, which the column `used` lists."""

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
WRITTEN = "written"  # the file was written by the task itself
BUILT = "built-"  # the prefix of the hash of a library that the task both wrote and loaded
MAX_BYTES_HASHED = 64 * 2**20


class DependencyKind(StrEnum):
    FILE = "file"  # by its absolute path on the node
    IN_TASK_FOLDER = "task"  # a file, by its path from the task's folder
    IN_CWD = "cwd"  # a file, by its path from the working folder
    MODULE = "module"
    VARIABLE = "env"
    DRIVER = "driver"  # its fingerprint is the column `driver_version`


class Dependency(NamedTuple):
    """A file, module, environment variable or driver that a point used."""

    kind: DependencyKind
    name: str

    def entry(self, fingerprint: str) -> str:
        """Format this dependency as an entry of the column `used`: `kind:name=fingerprint`."""
        return f"{self.kind}:{quote(self.name, errors='surrogateescape')}={fingerprint}"

    def __str__(self) -> str:
        words = {
            DependencyKind.MODULE: "the module {}",
            DependencyKind.VARIABLE: "${}",
            DependencyKind.DRIVER: "the {} driver",
        }
        return words.get(self.kind, "{}").format(self.name)


def read_entry(entry: str) -> tuple[Dependency, str] | None:
    """Parse an entry of `used` into its dependency and fingerprint. Return None if its kind is unknown.

    A later release of sweep may add kinds.
    """
    kind, _, rest = entry.partition(":")
    name, _, fingerprint = rest.partition("=")
    if kind not in list(DependencyKind):
        return None
    return Dependency(DependencyKind(kind), unquote(name, errors="surrogateescape")), fingerprint


FileStatus = tuple[int, int] | None  # a file's modification time and size, or None if it is missing


def file_status(path: str) -> FileStatus:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size


def file_fingerprint(path: Path) -> str:
    """Hash a file's content, or the code in a package's folder. For a large file, hash its size and time."""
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


def module_fingerprint(name: str, path: Path | None) -> str:
    """Return an installed library's version, or a hash of any other module's code."""
    return ABSENT if path is None else installed_version(name, path) or file_fingerprint(path)


def variable_fingerprint(name: str, environment: Mapping[str, str]) -> str:
    """Hash an environment variable, whose value may be a secret."""
    return short_hash([name, environment[name]]) if name in environment else ABSENT


def current_fingerprints(
    dependencies: Sequence[tuple[str, str, Sequence[str]]],
) -> tuple[str, list[str | None]]:
    """Return this host's name and each dependency's current fingerprint here, or None where it is unknown.

    Each dependency is given as its kind, its name (an absolute path for a file) and its task's import roots.
    """

    def fingerprint(kind: str, name: str, import_roots: Sequence[str]) -> str | None:
        if kind == DependencyKind.MODULE:
            return module_fingerprint(name, find_module_path(name, import_roots))
        if kind == DependencyKind.VARIABLE:
            return variable_fingerprint(name, os.environ)
        return nvml.driver_version() if kind == DependencyKind.DRIVER else file_fingerprint(Path(name))

    return socket.gethostname(), [fingerprint(*dependency) for dependency in dependencies]
