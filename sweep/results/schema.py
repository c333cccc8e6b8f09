"""Define the Arrow schema: built-in columns, typed axes and metrics, and the metadata that tells them apart."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.api.axes import Axis
from sweep.model.columns import COLUMNS_BY_KEY, KEY_PREFIX, Row
from sweep.model.units import as_text

FORMAT_VERSION = 3
VERSION_KEY = b"sweep.format_version"

# The metadata of a merged table that is keyed by task or by commit, and by the `run` column.
METADATA_BY_TASK = ("defaults", "tuning", "tuned_by", "commits")
METADATA_BY_RUN = ("commands", "specs", "problems", "grid_failures", "calibration", "constraints")
SAMPLE_COUNT = f"{KEY_PREFIX}sample_count"  # replaces `samples_s` when that is not loaded; never stored

ARROW_TYPES = {
    "text": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "texts": pa.list_(pa.string()),
    "floats": pa.list_(pa.float64()),
    "time": pa.timestamp("us", tz="UTC"),
}


def read_metadata(table: pa.Table, name: str, default: Any) -> Any:
    """Return the value that `with_metadata` stored under `name`, or `default` if there is none."""
    text = (table.schema.metadata or {}).get(f"sweep.{name}".encode())
    return default if text is None else json.loads(text)


def format_version(table: pa.Table) -> int:
    return int(table.schema.metadata[VERSION_KEY])


def axis_names(table: pa.Table) -> list[str]:
    return list(read_metadata(table, "axes", []))


def metric_names(table: pa.Table) -> list[str]:
    """Return the names of the tasks' metrics: the columns that are neither built in nor axes."""
    axes = axis_names(table)
    keys = with_keys(table).column_names
    return [
        key
        for key in keys
        if key not in COLUMNS_BY_KEY and key not in axes and not key.startswith(KEY_PREFIX)
    ]


def with_keys(table: pa.Table) -> pa.Table:
    """Rename the built-in columns to their keys, which no axis or metric can have. Add missing ones as nulls."""
    added = read_metadata(table, "added", [])
    keys = [f"{KEY_PREFIX}{name}" if name in added else name for name in table.column_names]
    keyed = table.rename_columns(keys).replace_schema_metadata(table.schema.metadata)
    nulls = cache(partial(pa.nulls, len(table)))  # columns of one type share their memory
    for key, column in COLUMNS_BY_KEY.items():
        if key not in keys:
            keyed = keyed.append_column(key, nulls(ARROW_TYPES[column.kind]))
    return with_metadata(keyed, added=[])


def with_names(table: pa.Table) -> pa.Table:
    """Rename the built-in columns from their keys to their public names, unless an axis or metric has the name."""
    keys = table.column_names
    bare = [key.removeprefix(KEY_PREFIX) for key in keys]
    names = [key if name in keys else name for key, name in zip(keys, bare, strict=True)]
    named = table.rename_columns(names).replace_schema_metadata(table.schema.metadata)
    return with_metadata(named, added=[name for key, name in zip(keys, names, strict=True) if key != name])


def without_columns(table: pa.Table, keys: Collection[str]) -> pa.Table:
    """Copy a table without these built-in columns, so that the memory of its file can be freed."""
    if not keys:
        return table
    version = {VERSION_KEY: table.schema.metadata[VERSION_KEY]}  # it tells how the rows' ids were made
    table = with_keys(table)
    table = table.replace_schema_metadata(table.schema.metadata | version)
    if "samples_s" in keys:
        table = table.append_column(SAMPLE_COUNT, pc.list_value_length(table["samples_s"]).fill_null(0))
    return take(table.drop_columns(list(keys)), np.arange(len(table)))


def take(table: pa.Table, indices: np.ndarray) -> pa.Table:
    """Copy the rows at `indices`. All-null columns of one type share their memory."""
    nulls = cache(partial(pa.nulls, len(indices)))
    columns = [nulls(one.type) if one.null_count == len(one) else one.take(indices) for one in table.columns]
    return pa.table(columns, schema=table.schema)


def axis_defaults(table: pa.Table) -> dict[str, dict[str, Any]]:
    """Return the default values of the axes, by task and then by axis."""
    return dict(read_metadata(table, "defaults", {}))


def tuning_axes(table: pa.Table) -> dict[str, list[str]]:
    """Return the tuned axes of each task that declares some or was tuned."""
    return dict(read_metadata(table, "tuning", {}))


def commits(table: pa.Table) -> dict[str, dict[str, Any]]:
    """Return the `subject`, first `parent` and `time` of the commits that the rows may name, by hash."""
    return dict(read_metadata(table, "commits", {}))


def run_commands(table: pa.Table) -> dict[str, list[str]]:
    """Return the commands that filled each run, oldest first, keyed by the `run` column."""
    return dict(read_metadata(table, "commands", {}))


def task_specs(table: pa.Table) -> dict[str, dict[str, str]]:
    """Return, by run and then by task, the `task=` value that finds the task from any folder, if known."""
    return dict(read_metadata(table, "specs", {}))


def unmeasured_rows(table: pa.Table) -> int:
    """Return how many rows of the runs' latest plans were never measured, or 0 if that is unknown."""
    return int(read_metadata(table, "unreached", 0))


def with_metadata(table: pa.Table, **values: Any) -> pa.Table:
    """Set the format version, and store each value as JSON in the metadata under `sweep.<name>`."""
    metadata = {**(table.schema.metadata or {}), VERSION_KEY: str(FORMAT_VERSION).encode()}
    metadata |= {f"sweep.{name}".encode(): json.dumps(value).encode() for name, value in values.items()}
    return table.replace_schema_metadata(metadata)


def column_order(axes: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return the column keys in table order: `task`, the axes, the other built-in columns, then `others`."""
    first, *rest = COLUMNS_BY_KEY
    return [first, *axes, *rest, *others]


def with_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Replace a column's values, keeping its position."""
    return table.set_column(table.schema.get_field_index(name), name, values)


def without_time_zones(table: pa.Table) -> pa.Table:
    """Remove the UTC zone from time columns. Arrow needs a time-zone database for it, which slim images lack."""
    for field in table.schema:
        if field.type == ARROW_TYPES["time"]:
            table = with_column(table, field.name, table[field.name].cast(pa.timestamp("us")))
    return table


def common_kind(kinds: Iterable[str]) -> str:
    """Return the column kind that can hold values of all these kinds."""
    distinct = set(kinds)
    if len(distinct) == 1:
        return distinct.pop()
    return "float" if distinct == {"int", "float"} else "text"


def to_array(values: Sequence[Any], kind: str) -> pa.Array:
    """Convert values to an Arrow array of that kind, or to text if a float would round one of them."""
    if kind == "float" and any(isinstance(value, int) and abs(value) > 2**53 for value in values):
        kind = "text"
    if kind == "text":
        values = [value if value is None or isinstance(value, str) else as_text(value) for value in values]
    return pa.array(values, ARROW_TYPES[kind])


def rows_to_table(rows: Sequence[Row], axis_kinds: Mapping[str, str]) -> pa.Table:
    """Build a table from rows that use column keys. Any unknown key is a metric, typed by its values."""
    kinds = {**{key: column.kind for key, column in COLUMNS_BY_KEY.items()}, **axis_kinds}
    metrics = list(dict.fromkeys(name for row in rows for name in row if name not in kinds))
    scalar_kinds = {bool: "bool", int: "int", float: "float", str: "text"}
    arrays = {}
    for name in column_order(axis_kinds, metrics):
        values = [row.get(name) for row in rows]
        if name in kinds:
            arrays[name] = to_array(values, kinds[name])
        elif seen := {scalar_kinds[type(value)] for value in values if value is not None}:
            arrays[name] = to_array(values, common_kind(seen))
    return with_names(with_metadata(pa.table(arrays), axes=list(axis_kinds)))


def axis_kinds(axes: Mapping[str, Iterable[Axis]]) -> dict[str, str]:
    """Return the column kind for each axis name, which several tasks may declare with different types."""
    return {name: common_kind(axis.kind for axis in same_name) for name, same_name in axes.items()}
