"""Read and write single files, so that a reader never sees a partly written one."""

import mmap
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from sweep.errors import SweepError, UsageError, explain_write, one_line
from sweep.model.columns import COLUMNS_BY_KEY, RESERVED_NAMES
from sweep.results.ownership import ForeignFileError, require_replaceable, with_column_count
from sweep.results.schema import ARROW_TYPES, FORMAT_VERSION, VERSION_KEY, axis_names, with_keys

UNFINISHED_FILES = f".{'[0-9a-f]' * 32}.unfinished"  # as a glob


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, then sync it and rename it to `path`. A user's own file is never replaced."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.unfinished")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        require_replaceable(path)
        temporary.replace(path)
    except OSError as error:
        raise SweepError(
            f"cannot write {path}: {explain_write(error)} (earlier results are whole)"
        ) from error
    finally:
        with suppress(OSError):  # it has been renamed, or could not be made
            temporary.unlink()


def write_arrow(table: pa.Table, path: Path) -> None:
    table = with_column_count(table)
    with atomic_write(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def read_arrow(path: Path, mapped: bool = False) -> pa.Table:
    """Read an Arrow file. A `mapped` table uses memory only where it is read, but changes if the file does."""
    with path.open("rb") as file:  # Arrow's own opener refuses names that are not UTF-8
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else file.read()
    return pa.ipc.open_file(pa.py_buffer(content)).read_all()


def read_results(path: Path, mapped: bool = False) -> pa.Table:
    """Read a part or a merged file, and check that it is undamaged and holds sweep results."""
    try:
        table = read_arrow(path, mapped)
        table.validate(full=True)
    except FileNotFoundError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise ForeignFileError(f"{path} is not a whole Arrow file ({one_line(error)})") from error
    version = (table.schema.metadata or {}).get(VERSION_KEY, b"")
    if version.isdigit() and int(version) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {int(version)}, and this sweep reads up to {FORMAT_VERSION}; "
            "upgrade sweep to open it"
        )
    if not version.isdigit() and {"point_id", "median_s"} <= set(table.column_names):
        raise ForeignFileError(
            f"{path} has lost the metadata that tells its axes from its metrics, which pandas and Polars drop "
            "as they save (PyArrow's filter and write_feather keep it)"
        )
    if reason := _schema_error(table) if version.isdigit() else "it has no sweep.format_version":
        raise ForeignFileError(f"{path} does not hold sweep results: {reason}")
    return table


def _schema_error(table: pa.Table) -> str | None:
    """Return why the table's schema is not that of sweep results, or None if it is."""
    try:
        missing = (RESERVED_NAMES | set(axis_names(table))).difference(table.column_names)
        fields = with_keys(table).schema
    except (TypeError, ValueError):
        return "its metadata is damaged"
    if missing:
        return f"it lacks the column {min(missing)!r}"
    for field in fields:
        column = COLUMNS_BY_KEY.get(field.name)
        if column and field.type != (expected := ARROW_TYPES[column.kind]):
            return f"its column {field.name!r} is of type {field.type}, not {expected}"
    return None


def make_unique_folder(parent: Path, name: str, separator: str) -> Path:
    """Create a folder, adding a number if `name` is taken. Concurrent callers get different folders."""
    path, number = parent / name, 1
    while True:
        try:
            path.mkdir()
        except FileExistsError:
            number += 1
            path = parent / f"{name}{separator}{number}"
        else:
            return path
