"""Select and order a run's current rows, among all the rows in its parts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.identity import RowKey, format_1_id
from sweep.results import schema


def row_keys(rows: pa.Table) -> Iterator[RowKey]:
    return map(RowKey._make, zip(*(shared_values(rows[name]) for name in RowKey._fields), strict=True))


def shared_values(column: pa.ChunkedArray) -> list[Any]:
    """Convert a column to a list in which equal values share one object, to save memory in a large run."""
    distinct = column.unique()
    values = distinct.to_pylist()
    return [values[code] for code in pc.index_in(column, distinct).to_numpy().tolist()]


def row_stamps(rows: pa.Table) -> pa.ChunkedArray:
    """Return a unique string for each row. It includes the start time, so rows with the same key differ."""
    columns = [rows[name] for name in ("point_id", "repeat", "settings_hash")]
    texts = [column.cast(pa.string()) for column in (*columns, rows["started_at"].cast(pa.int64()))]
    return pc.binary_join_element_wise(*texts, " ", null_handling="replace")


class RowIndex:
    """An index of a run's current rows by `RowKey`."""

    def __init__(self, rows: pa.Table) -> None:
        self.positions = {key: position for position, key in enumerate(row_keys(rows))}
        self._variants = _variants_by_settings([rows])

    def find(self, key: RowKey) -> int | None:
        """Return the position of the row with this key, or None. Format 1's ids for the point match too."""
        variants = self._variants.get(key.settings_hash, ())
        old_keys = (key._replace(point_id=format_1_id(key.point_id, variant)) for variant in variants)
        return next(
            (self.positions[old] for old in old_keys if old in self.positions), self.positions.get(key)
        )


def _variants_by_settings(tables: Iterable[pa.Table]) -> dict[str, set[str]]:
    """Map each settings hash to the variant labels that it has in these tables."""
    variants = defaultdict(set)
    for table in tables:
        for settings, variant in _distinct(table, "settings_hash", "settings_variant"):
            if variant:
                variants[settings].add(variant)
    return variants


def upgraded_ids(parts: Sequence[pa.Table]) -> dict[str, str]:
    """Map format 1's point ids to the current ids, for the points that also have rows in a later format.

    Format 1 gave each settings variant of a point its own id.
    """
    old_variants = _variants_by_settings(part for part in parts if schema.format_version(part) == 1)
    return {
        format_1_id(point_id, variant): point_id
        for part in parts
        if old_variants and schema.format_version(part) > 1
        for point_id, settings, own_variant in _distinct(
            part, "point_id", "settings_hash", "settings_variant"
        )
        for variant in (own_variant, *old_variants.get(settings, ()))
    }


def _distinct(table: pa.Table, *names: str) -> set[tuple[str, ...]]:
    """Return the distinct combinations of values in these columns."""
    return set(zip(*(table[name].to_pylist() for name in names), strict=True))


def current_rows(
    rows: pa.Table, grid_order: Sequence[tuple[str, str | None]], outdated: Collection[str], is_search: bool
) -> Mapping[int, str | None]:
    """Select the rows that are not superseded, and map the position of each to its variant, in grid order.

    `rows` is sorted oldest first, and `grid_order` lists point ids with settings hashes. Each variant of a
    point keeps one series of repeats: the one with the source and config that were used last.

    `outdated` holds row stamps. Such a row is dropped once its series has a fresh row. A search may never
    return to a setting, so there it is dropped once its task has a later row on the same GPU.
    """
    repeats: dict[RowKey, dict[int, int]] = defaultdict(dict)
    variants: dict[tuple[tuple[str, str, str], str], str | None] = {}
    latest: dict[tuple[tuple[str, str, str], str | None], RowKey] = {}
    for position, (key, variant) in enumerate(
        zip(row_keys(rows), rows["settings_variant"].to_pylist(), strict=True)
    ):
        point, series = key.point_and_placement, key.series
        repeats[series][key.repeat] = position
        # Rows with the same settings hash are one variant, even if another grid gave it another label or none.
        earlier = variants.get((point, key.settings_hash))
        if (previous := latest.get((point, earlier))) and previous.settings_hash == key.settings_hash:
            del latest[point, earlier]
            variant = variant or earlier
        variants[point, key.settings_hash] = variant
        latest[point, variant] = series

    point_ids = dict.fromkeys([*(point_id for point_id, _ in grid_order), *(point[0] for point, _ in latest)])
    point_positions = {point_id: position for position, point_id in enumerate(point_ids)}
    variant_positions = {planned: position for position, planned in enumerate(grid_order)}
    ranked = sorted(
        (
            point_positions[key.point_id],
            point,
            variant_positions.get((key.point_id, key.settings_hash), -1),
            variant or "",
        )
        for (point, variant), key in latest.items()
    )
    stamps = row_stamps(rows).to_pylist() if outdated else []
    kept: dict[int, str | None] = {}
    for _, point, _, label in ranked:
        positions = [position for _, position in sorted(repeats[latest[point, label or None]].items())]
        fresh = [position for position in positions if outdated and stamps[position] not in outdated]
        kept |= dict.fromkeys(fresh or positions, label or None)
    if is_search and outdated:
        searches = list(zip(*rows.select(["task", "pinned_to"]).to_pydict().values(), strict=True))
        last_fresh = {
            searches[position]: position for position in sorted(kept) if stamps[position] not in outdated
        }
        return {
            position: label
            for position, label in kept.items()
            if stamps[position] not in outdated or last_fresh.get(searches[position], -1) < position
        }
    return kept
