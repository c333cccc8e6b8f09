"""Stacking tables whose tasks, axes and column types differ."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from sweep.columns import COLUMNS
from sweep.results import schema

_KINDS = {arrow_type: kind for kind, arrow_type in schema.ARROW_TYPES.items()}


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """Every row and column of `tables`, null where one lacks a column."""
    if not tables:
        return schema.rows_to_table([], {})
    axes = list(dict.fromkeys(name for table in tables for name in schema.axis_names(table)))
    tables = [_rename_metrics_named_like(axes, table) for table in tables]
    metrics = list(dict.fromkeys(name for table in tables for name in schema.metric_names(table)))
    defaults: dict[str, Any] = {}
    commands: dict[str, Any] = {}
    for table in tables:
        defaults |= schema.axis_defaults(table)
        commands |= schema.run_commands(table)
    columns = {name: _stack_column(name, tables) for name in schema.column_order(axes, metrics)}
    return schema.annotate(pa.table(columns), axes=axes, defaults=defaults, commands=commands)


def _rename_metrics_named_like(axes: list[str], table: pa.Table) -> pa.Table:
    """One task's metric must not be read as another task's axis."""
    clashes = set(schema.metric_names(table)).intersection(axes)
    if not clashes:
        return table
    names = [f"{name}_metric" if name in clashes else name for name in table.column_names]
    return table.rename_columns(names).replace_schema_metadata(table.schema.metadata)


def _stack_column(name: str, tables: Sequence[pa.Table]) -> pa.ChunkedArray:
    pieces = [
        table[name] if table.schema.get_field_index(name) >= 0 else pa.chunked_array([pa.nulls(len(table))])
        for table in tables
    ]
    types = {piece.type for piece in pieces if piece.type != pa.null()}
    if name not in COLUMNS and len(types) > 1:
        kind = schema.common_kind(_KINDS.get(arrow_type, "text") for arrow_type in types)
        values = [value for piece in pieces for value in piece.to_pylist()]
        return pa.chunked_array([schema.to_array(values, kind)])
    (arrow_type,) = types
    chunks = [chunk for piece in pieces for chunk in piece.chunks]
    return pa.chunked_array([c if c.type == arrow_type else c.cast(arrow_type) for c in chunks], arrow_type)
