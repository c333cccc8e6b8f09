"""The Arrow schema: fixed columns, typed axes and metrics, and the metadata that tells them apart."""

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

FORMAT_VERSION = 2
VERSION_KEY = b"sweep.format_version"

# The notes of a merged table that are keyed by task, and by the `run` column.
METADATA_BY_TASK = ("defaults", "tuning", "tuned_by")
METADATA_BY_RUN = ("commands", "specs", "problems", "grid_failures")
SAMPLE_COUNT = f"{KEY_PREFIX}sample_count"  # stands in for samples that were not read; never stored

ARROW_TYPES = {
    "text": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "texts": pa.list_(pa.string()),
    "floats": pa.list_(pa.float64()),
    "time": pa.timestamp("us", tz="UTC"),
}


def read_metadata(table: pa.Table, name: str, absent: Any) -> Any:
    """Read what `with_metadata` stored."""
    text = (table.schema.metadata or {}).get(f"sweep.{name}".encode())
    return absent if text is None else json.loads(text)


def format_version(table: pa.Table) -> int:
    return int(table.schema.metadata[VERSION_KEY])


def axis_names(table: pa.Table) -> list[str]:
    return list(read_metadata(table, "axes", []))


def metric_names(table: pa.Table) -> list[str]:
    axes = axis_names(table)
    keys = with_keys(table).column_names
    return [
        key
        for key in keys
        if key not in COLUMNS_BY_KEY and key not in axes and not key.startswith(KEY_PREFIX)
    ]


def with_keys(table: pa.Table) -> pa.Table:
    """Rename our columns to their keys, which no axis or metric can share. Those that it lacks are added, null."""
    added = read_metadata(table, "added", [])
    keys = [f"{KEY_PREFIX}{name}" if name in added else name for name in table.column_names]
    keyed = table.rename_columns(keys).replace_schema_metadata(table.schema.metadata)
    nulls = cache(partial(pa.nulls, len(table)))  # columns of one type share their memory
    for key, column in COLUMNS_BY_KEY.items():
        if key not in keys:
            keyed = keyed.append_column(key, nulls(ARROW_TYPES[column.kind]))
    return with_metadata(keyed, added=[])


def with_names(table: pa.Table) -> pa.Table:
    """Undo `with_keys`, for users. A column of ours keeps its key where an axis or a metric has its name."""
    keys = table.column_names
    bare = [key.removeprefix(KEY_PREFIX) for key in keys]
    names = [key if name in keys else name for key, name in zip(keys, bare, strict=True)]
    named = table.rename_columns(names).replace_schema_metadata(table.schema.metadata)
    return with_metadata(named, added=[name for key, name in zip(keys, names, strict=True) if key != name])


def without_columns(table: pa.Table, keys: Collection[str]) -> pa.Table:
    """Copy a table but for these columns of ours, so that the memory of its file can be freed."""
    if not keys:
        return table
    version = {VERSION_KEY: table.schema.metadata[VERSION_KEY]}  # it tells how the rows' ids were made
    table = with_keys(table)
    table = table.replace_schema_metadata(table.schema.metadata | version)
    if "samples_s" in keys:
        table = table.append_column(SAMPLE_COUNT, pc.list_value_length(table["samples_s"]).fill_null(0))
    return take(table.drop_columns(list(keys)), np.arange(len(table)))


def take(table: pa.Table, indices: np.ndarray) -> pa.Table:
    """Copy some rows. Null columns of one type share their memory."""
    nulls = cache(partial(pa.nulls, len(indices)))
    columns = [nulls(one.type) if one.null_count == len(one) else one.take(indices) for one in table.columns]
    return pa.table(columns, schema=table.schema)


def axis_defaults(table: pa.Table) -> dict[str, dict[str, Any]]:
    """For each task, the default of each of its axes that has one."""
    return dict(read_metadata(table, "defaults", {}))


def tuning_axes(table: pa.Table) -> dict[str, list[str]]:
    """For each task that declares tuning axes or was tuned, those axes."""
    return dict(read_metadata(table, "tuning", {}))


def run_commands(table: pa.Table) -> dict[str, list[str]]:
    """For each value of the `run` column, the commands that filled that run, oldest first."""
    return dict(read_metadata(table, "commands", {}))


def task_specs(table: pa.Table) -> dict[str, dict[str, str]]:
    """For each value of the `run` column, what `task=` takes to name each task from any folder, if known."""
    return dict(read_metadata(table, "specs", {}))


def unmeasured_rows(table: pa.Table) -> int:
    """How many rows of its runs' latest plans were never measured. Zero when that is not known."""
    return int(read_metadata(table, "unreached", 0))


def with_metadata(table: pa.Table, **notes: Any) -> pa.Table:
    """Stamp the format version, and store each note as JSON under `sweep.<name>`."""
    metadata = {**(table.schema.metadata or {}), VERSION_KEY: str(FORMAT_VERSION).encode()}
    metadata |= {f"sweep.{name}".encode(): json.dumps(value).encode() for name, value in notes.items()}
    return table.replace_schema_metadata(metadata)


def column_order(axes: Iterable[str], others: Iterable[str]) -> list[str]:
    first, *rest = COLUMNS_BY_KEY
    return [first, *axes, *rest, *others]


def with_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Give a column other values, in the same place."""
    return table.set_column(table.schema.get_field_index(name), name, values)


def without_time_zones(table: pa.Table) -> pa.Table:
    """Drop the label UTC from times, which Arrow reads only with a time-zone database that slim images lack."""
    for field in table.schema:
        if field.type == ARROW_TYPES["time"]:
            table = with_column(table, field.name, table[field.name].cast(pa.timestamp("us")))
    return table


def common_kind(kinds: Iterable[str]) -> str:
    """The kind that holds values of all these kinds."""
    distinct = set(kinds)
    if len(distinct) == 1:
        return distinct.pop()
    return "float" if distinct == {"int", "float"} else "text"


def to_array(values: Sequence[Any], kind: str) -> pa.Array:
    """`values` as that kind, or as text when a float would round one of them."""
    if kind == "float" and any(isinstance(value, int) and abs(value) > 2**53 for value in values):
        kind = "text"
    if kind == "text":
        values = [value if value is None or isinstance(value, str) else as_text(value) for value in values]
    return pa.array(values, ARROW_TYPES[kind])


def rows_to_table(rows: Sequence[Row], axis_kinds: Mapping[str, str]) -> pa.Table:
    """Make a table of keyed rows. What is neither our column nor an axis is a metric, typed by its values."""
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
    """For axes that several tasks may have under one name."""
    return {name: common_kind(axis.kind for axis in namesakes) for name, namesakes in axes.items()}
