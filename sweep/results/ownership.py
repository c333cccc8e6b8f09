"""Recognise the files that any release of sweep wrote, so that a user's file is never replaced or removed."""

import os
import re
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from sweep.errors import UsageError

CONFIG_HEADING = "# The config as sweep resolved it.\n"
MODULE_HEADING = "# Written by sweep export, which replaces this file. Remove this line to keep your edits.\n"
_COUNT_KEY = b"sweep.column_count"
_END_BYTES = 2**20
# For each suffix, a pattern that matches the start and end of a file of ours, even a truncated one.
_SIGNATURES = {
    ".arrow": rb"\AARROW1.*sweep\.format_version",
    ".parquet": rb"\APAR1.*sweep\.format_version",
    ".csv": rb'\A"task",[^\n]*"repeat","point_id","status",',
    ".json": rb'\A\{\n +"(format_version": \d+,\n +"winners": |context": \{[^}]*"executable": "sweep")',
    ".html": rb"\A\s*<!DOCTYPE html>.{,999}(\"generator\" content=\"sweep|data:,\">\s*<title>[^<]*\xc2\xb7 sweep<)",
    ".py": rb"\A%b" % re.escape(MODULE_HEADING.rstrip().encode()),
    ".txt": rb"\A(python -m sweep\b|sweep\.(run|tune)\()",
    ".yaml": rb"\A(%b|(?!(.*\n)?defaults:)(?=.*\ncluster:\n)(?=.*\ndry_run: false\n))"
    % CONFIG_HEADING.encode(),
}


class ForeignFileError(UsageError):
    """A file that is damaged, or that sweep did not write."""


def is_replaceable(path: Path) -> bool:
    """Return whether the file is absent, empty or, judging by its content, written by sweep."""
    try:
        if not path.is_file():
            return not os.path.lexists(path)
        with path.open("rb") as file:
            ends = file.read(_END_BYTES)
            file.seek(max(file.tell(), os.fstat(file.fileno()).st_size - _END_BYTES))
            ends += file.read()
    except OSError:
        return not os.path.lexists(path)
    signature = _SIGNATURES.get(path.suffix.lower())
    return not ends or bool(
        signature and re.search(signature, ends, re.DOTALL) and not _has_added_columns(path)
    )


def with_column_count(table: pa.Table) -> pa.Table:
    """Store the number of columns in the metadata, to recognise a copy to which a user has added some."""
    return table.replace_schema_metadata(
        {**(table.schema.metadata or {}), _COUNT_KEY: str(table.num_columns)}
    )


def _has_added_columns(path: Path) -> bool:
    """Return whether an Arrow or Parquet file has more columns than when sweep wrote it."""
    with suppress(OSError, pa.ArrowException), path.open("rb") as file:
        if path.suffix.lower() == ".parquet":
            import pyarrow.parquet  # slow to load

            schema = pyarrow.parquet.read_schema(file)
        else:
            schema = pa.ipc.open_file(file).schema
        return len(schema) > int((schema.metadata or {}).get(_COUNT_KEY, len(schema)))
    return False


def require_replaceable(*paths: Path) -> None:
    """Raise `ForeignFileError` if any of these paths holds something that sweep did not write."""
    for path in paths:
        if not is_replaceable(path):
            raise ForeignFileError(
                f"{path} is not as sweep writes it, and would be lost; move it away, or choose another place"
            )


def remove_if_ours(path: Path) -> None:
    """Remove the file if it is empty or sweep wrote it."""
    if is_replaceable(path):
        path.unlink(missing_ok=True)
