"""Reading and writing single files, so that a reader sees a whole file or none."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from sweep.errors import SweepError, UsageError, one_line
from sweep.model.columns import COLUMNS, RESERVED_NAMES
from sweep.results.schema import ARROW_TYPES, FORMAT_VERSION, VERSION_KEY, axis_names

UNFINISHED_SUFFIX = ".unfinished"


class ForeignFileError(UsageError):
    """A file that is damaged, or that sweep did not write."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, reach the disk, then take its name."""
    scratch = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED_SUFFIX}")
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise SweepError(
            f"cannot write {path}: {error.strerror or error}; "
            "free some space there or choose another place (earlier results are whole)"
        ) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_arrow(table: pa.Table, path: Path) -> None:
    with replacing(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def read_arrow(path: Path) -> pa.Table:
    with path.open("rb") as file:  # Arrow's own opener refuses names that are not UTF-8
        return pa.ipc.open_file(pa.py_buffer(file.read())).read_all()


def read_results(path: Path) -> pa.Table:
    """A part or a merged file, checked to be whole and ours."""
    try:
        table = read_arrow(path)
        table.validate(full=True)
    except FileNotFoundError:
        raise
    except (OSError, pa.ArrowException) as error:
        raise ForeignFileError(f"{path} is not a whole Arrow file ({one_line(error)})") from error
    version = (table.schema.metadata or {}).get(VERSION_KEY, b"")
    if version.isdigit() and int(version) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {int(version)}, and this sweep reads up to {FORMAT_VERSION}; "
            "upgrade sweep to open it"
        )
    if not version.isdigit() or not _has_our_columns(table):
        raise ForeignFileError(f"{path} does not hold sweep results")
    return table


def _has_our_columns(table: pa.Table) -> bool:
    types = dict(zip(table.schema.names, table.schema.types, strict=True))
    try:
        has_axes = all(name in types for name in axis_names(table))
    except (TypeError, ValueError):
        return False
    return has_axes and all(types.get(name) == ARROW_TYPES[COLUMNS[name].kind] for name in RESERVED_NAMES)


def make_unique_folder(parent: Path, name: str, separator: str) -> Path:
    """Numbered where `name` is taken. Creating it is the test of its being free, so no two callers share one."""
    path, number = parent / name, 1
    while True:
        try:
            path.mkdir()
        except FileExistsError:
            number += 1
            path = parent / f"{name}{separator}{number}"
        else:
            return path
