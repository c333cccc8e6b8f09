"""Concatenate tables whose tasks, axes and column types differ, and reorder their rows."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from sweep.model.columns import COLUMNS_BY_KEY
from sweep.results import schema

_KINDS = {arrow_type: kind for kind, arrow_type in schema.ARROW_TYPES.items()}
_SAMPLES = "samples_s"
_BLOCKS = 16


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate tables, keeping every column. A column that a table lacks is null in its rows."""
    if not tables:
        return schema.rows_to_table([], {})
    axes = list(dict.fromkeys(name for table in tables for name in schema.axis_names(table)))
    tables = [_rename_clashing_metrics(axes, schema.with_keys(table)) for table in tables]
    # The metrics, and whatever columns a later sweep has added.
    others = dict.fromkeys(
        key for table in tables for key in table.column_names if key not in COLUMNS_BY_KEY and key not in axes
    )
    columns = {name: _stack_column(name, tables) for name in schema.column_order(axes, others)}
    metadata = {
        name: {key: value for table in tables for key, value in schema.read_metadata(table, name, {}).items()}
        for name in (*schema.METADATA_BY_TASK, *schema.METADATA_BY_RUN)
    }
    unmeasured = sum(map(schema.unmeasured_rows, tables))
    return schema.with_names(
        schema.with_metadata(pa.table(columns), axes=axes, unreached=unmeasured, **metadata)
    )


def reorder(tables: list[pa.Table], choose: Callable[[pa.Table], Iterable[int]]) -> pa.Table:
    """Concatenate the tables and return the rows whose indices `choose` gives, in that order.

    This empties `tables`, so that the samples are never in memory twice.
    """
    rows = stack(tables)
    tables.clear()
    order = np.fromiter(choose(rows), np.int64)
    position, chunks = rows.schema.get_field_index(_SAMPLES), rows[_SAMPLES].chunks
    rows = schema.take(rows.remove_column(position), order)
    return rows.add_column(position, _SAMPLES, _take_and_free(chunks, order))


def _take_and_free(chunks: list[pa.Array], order: np.ndarray) -> pa.ChunkedArray:
    """Return the samples at the indices `order`, freeing each input chunk as soon as it is copied.

    Each chunk is split among the blocks of the result, and then each block is put in order.
    """
    blocks = np.array_split(order, 1 if len(order) < 10_000 else _BLOCKS)
    wanted = [np.sort(block) for block in blocks]
    kind = schema.ARROW_TYPES[COLUMNS_BY_KEY[_SAMPLES].kind]
    pieces = [[pa.array([], kind)] for _ in blocks]
    start = 0
    while chunks:
        chunk = chunks.pop(0)
        for indices, block_pieces in zip(wanted, pieces, strict=True):
            first, last = np.searchsorted(indices, (start, start + len(chunk)))
            block_pieces.append(chunk.take(indices[first:last] - start))
        start += len(chunk)
    sorted_blocks = [
        pa.concat_arrays(pieces.pop(0)).take(np.searchsorted(indices, block))
        for block, indices in zip(blocks, wanted, strict=True)
    ]
    return pa.chunked_array(sorted_blocks, kind)


def _rename_clashing_metrics(axes: list[str], table: pa.Table) -> pa.Table:
    """Add the suffix `_metric` to each metric that has the name of another task's axis."""
    clashes = set(schema.metric_names(table)).intersection(axes)
    if not clashes:
        return table
    names = [f"{name}_metric" if name in clashes else name for name in table.column_names]
    return table.rename_columns(names).replace_schema_metadata(table.schema.metadata)


def _stack_column(name: str, tables: Sequence[pa.Table]) -> pa.ChunkedArray:
    """Concatenate one column of all the tables, converting it to a common type where they differ."""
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
