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
from sweep.taskfile.tracking.libraries import installed_version, locate

ABSENT = "absent"
WRITTEN = "written"  # by the task itself
BUILT = "built-"  # before the hash of a library that the task both wrote and loaded
MOST_BYTES_HASHED = 64 * 2**20


class Kind(StrEnum):
    FILE = "file"  # by its absolute path on the node
    BESIDE_TASK = "task"  # a file, by its path from the task's folder
    IN_CWD = "cwd"  # a file, by its path from the working folder
    MODULE = "module"
    VARIABLE = "env"
    DRIVER = "driver"  # whose state is the column `driver_version`


class Thing(NamedTuple):
    kind: Kind
    name: str

    def entry(self, fingerprint: str) -> str:
        return f"{self.kind}:{quote(self.name, errors='surrogateescape')}={fingerprint}"

    def __str__(self) -> str:
        words = {Kind.MODULE: "the module {}", Kind.VARIABLE: "${}", Kind.DRIVER: "the {} driver"}
        return words.get(self.kind, "{}").format(self.name)


def read_entry(entry: str) -> tuple[Thing, str] | None:
    """Undo `Thing.entry`. None for a kind that a later sweep has added."""
    kind, _, rest = entry.partition(":")
    name, _, fingerprint = rest.partition("=")
    is_known = kind in list(Kind)
    return (Thing(Kind(kind), unquote(name, errors="surrogateescape")), fingerprint) if is_known else None


FileStatus = tuple[int, int] | None  # a file's time and size


def file_status(path: str) -> FileStatus:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size


def of_file(path: Path) -> str:
    """Hash a file, or the code in a package's folder. A large file goes by its size and time instead."""
    try:
        if path.is_dir():
            code = sorted(file for file in path.rglob("*") if file.suffix in (".py", ".so"))
            return short_hash([(str(file.relative_to(path)), of_file(file)) for file in code])
        if not path.is_file():
            return ABSENT
        if (status := path.stat()).st_size > MOST_BYTES_HASHED:
            return short_hash([status.st_size, status.st_mtime_ns])
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return ABSENT


def of_module(name: str, place: Path | None) -> str:
    """Give an installed library's version, or hash another module's code."""
    return ABSENT if place is None else installed_version(name, place) or of_file(place)


def of_variable(name: str, environment: Mapping[str, str]) -> str:
    """Hash an environment variable, whose value may be a secret."""
    return short_hash([name, environment[name]]) if name in environment else ABSENT


def take_here(things: Sequence[tuple[str, str, Sequence[str]]]) -> tuple[str, list[str | None]]:
    """Give this machine's name, and the state of each thing on it now, or None where it cannot tell.

    A thing comes as its kind, its name (absolute for a file) and the folders that its task imports from.
    """

    def take(kind: str, name: str, import_roots: Sequence[str]) -> str | None:
        if kind == Kind.MODULE:
            return of_module(name, locate(name, import_roots))
        if kind == Kind.VARIABLE:
            return of_variable(name, os.environ)
        return nvml.driver_version() if kind == Kind.DRIVER else of_file(Path(name))

    return socket.gethostname(), [take(*thing) for thing in things]
