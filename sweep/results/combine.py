"""Stacking tables whose tasks, axes and column types differ, and reordering their rows."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from sweep.model.columns import COLUMNS_BY_KEY
from sweep.results import schema

_KINDS = {arrow_type: kind for kind, arrow_type in schema.ARROW_TYPES.items()}
_SAMPLES = "samples_s"
_BLOCKS = 16


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """Join every row and column of `tables`, null where one lacks a column."""
    if not tables:
        return schema.rows_to_table([], {})
    axes = list(dict.fromkeys(name for table in tables for name in schema.axis_names(table)))
    tables = [_rename_metrics_named_like(axes, schema.with_keys(table)) for table in tables]
    # The metrics, and whatever columns a later sweep has added.
    others = dict.fromkeys(
        key for table in tables for key in table.column_names if key not in COLUMNS_BY_KEY and key not in axes
    )
    columns = {name: _stack_column(name, tables) for name in schema.column_order(axes, others)}
    notes = {
        name: {key: value for table in tables for key, value in schema.read_metadata(table, name, {}).items()}
        for name in (*schema.METADATA_BY_TASK, *schema.METADATA_BY_RUN)
    }
    unreached = sum(map(schema.unmeasured_rows, tables))
    return schema.with_names(schema.with_metadata(pa.table(columns), axes=axes, unreached=unreached, **notes))


def reorder(tables: list[pa.Table], choose: Callable[[pa.Table], Iterable[int]]) -> pa.Table:
    """Stack the tables and take the chosen rows. Empties `tables`, so that the samples are never held twice."""
    rows = stack(tables)
    tables.clear()
    order = np.fromiter(choose(rows), np.int64)
    place, chunks = rows.schema.get_field_index(_SAMPLES), rows[_SAMPLES].chunks
    rows = schema.take(rows.remove_column(place), order)
    return rows.add_column(place, _SAMPLES, _take_draining(chunks, order))


def _take_draining(chunks: list[pa.Array], order: np.ndarray) -> pa.ChunkedArray:
    """Deals each chunk out to the blocks of the result and drops it, then sorts block by block."""
    blocks = np.array_split(order, 1 if len(order) < 10_000 else _BLOCKS)
    wanted = [np.sort(block) for block in blocks]
    kind = schema.ARROW_TYPES[COLUMNS_BY_KEY[_SAMPLES].kind]
    pieces = [[pa.array([], kind)] for _ in blocks]
    start = 0
    while chunks:
        chunk = chunks.pop(0)
        for indices, of_block in zip(wanted, pieces, strict=True):
            first, last = np.searchsorted(indices, (start, start + len(chunk)))
            of_block.append(chunk.take(indices[first:last] - start))
        start += len(chunk)
    sorted_blocks = [
        pa.concat_arrays(pieces.pop(0)).take(np.searchsorted(indices, block))
        for block, indices in zip(blocks, wanted, strict=True)
    ]
    return pa.chunked_array(sorted_blocks, kind)


def _rename_metrics_named_like(axes: list[str], table: pa.Table) -> pa.Table:
    """Give a suffix to each metric that would be read as another task's axis."""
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
    if name not in COLUMNS_BY_KEY and len(types) > 1:
        kind = schema.common_kind(_KINDS.get(arrow_type, "text") for arrow_type in types)
        values = [value for piece in pieces for value in piece.to_pylist()]
        return pa.chunked_array([schema.to_array(values, kind)])
    (arrow_type,) = types or {pa.null()}
    chunks = [chunk for piece in pieces for chunk in piece.chunks]
    return pa.chunked_array([c if c.type == arrow_type else c.cast(arrow_type) for c in chunks], arrow_type)
