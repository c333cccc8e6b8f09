"""Which of all the rows in a run's parts are its results, and in what order."""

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
    """List a column with one object for each distinct value, which keeps a large run small."""
    distinct = column.unique()
    values = distinct.to_pylist()
    return [values[code] for code in pc.index_in(column, distinct).to_numpy().tolist()]


def row_stamps(rows: pa.Table) -> pa.ChunkedArray:
    """Name each row, apart from an earlier or later one with the same key."""
    columns = [rows[name] for name in ("point_id", "repeat", "settings_hash")]
    texts = [column.cast(pa.string()) for column in (*columns, rows["started_at"].cast(pa.int64()))]
    return pc.binary_join_element_wise(*texts, " ", null_handling="replace")


class RowIndex:
    """Finds the row with a given key among a run's current rows, under format 1's id too."""

    def __init__(self, rows: pa.Table) -> None:
        self.positions = {key: place for place, key in enumerate(row_keys(rows))}
        self._variants = _variants_by_settings([rows])

    def find(self, key: RowKey) -> int | None:
        variants = self._variants.get(key.settings_hash, ())
        old_keys = (key._replace(point_id=format_1_id(key.point_id, variant)) for variant in variants)
        return next(
            (self.positions[old] for old in old_keys if old in self.positions), self.positions.get(key)
        )


def _variants_by_settings(tables: Iterable[pa.Table]) -> dict[str, set[str]]:
    variants = defaultdict(set)
    for table in tables:
        for settings, variant in _distinct(table, "settings_hash", "settings_variant"):
            if variant:
                variants[settings].add(variant)
    return variants


def upgraded_ids(parts: Sequence[pa.Table]) -> dict[str, str]:
    """Map format 1's ids of settings variants to today's, for the points that have gained rows since."""
    old_variants = _variants_by_settings(part for part in parts if schema.format_version(part) == 1)
    return {
        format_1_id(point_id, variant): point_id
        for part in parts
        if old_variants and schema.format_version(part) > 1
        for point_id, settings, own in _distinct(part, "point_id", "settings_hash", "settings_variant")
        for variant in (own, *old_variants.get(settings, ()))
    }


def _distinct(table: pa.Table, *names: str) -> set[tuple[str, ...]]:
    return set(zip(*(table[name].to_pylist() for name in names), strict=True))


def current_rows(
    rows: pa.Table, grid_order: Sequence[tuple[str, str | None]], outdated: Collection[str], is_search: bool
) -> Mapping[int, str | None]:
    """Choose among `rows`, oldest first. Returns the place of each one kept, in order, and its variant.

    A point has one series of repeats for each variant: that with the source and settings last used for it.
    `grid_order` has ids and settings hashes. `outdated` rows, by stamp, go once their series has another.
    A search may never return to a setting, so there they go once their task has a later row on that GPU.
    """
    repeats: dict[RowKey, dict[int, int]] = defaultdict(dict)
    variants: dict[tuple[tuple[str, str, str], str], str | None] = {}
    latest: dict[tuple[tuple[str, str, str], str | None], RowKey] = {}
    for place, (key, variant) in enumerate(
        zip(row_keys(rows), rows["settings_variant"].to_pylist(), strict=True)
    ):
        point, series = key.point_and_placement, key.series
        repeats[series][key.repeat] = place
        # The same settings are the same variant, whatever another grid calls it, or none.
        earlier = variants.get((point, key.settings_hash))
        if (held := latest.get((point, earlier))) and held.settings_hash == key.settings_hash:
            del latest[point, earlier]
            variant = variant or earlier
        variants[point, key.settings_hash] = variant
        latest[point, variant] = series

    point_ids = dict.fromkeys([*(point_id for point_id, _ in grid_order), *(point[0] for point, _ in latest)])
    point_places = {point_id: place for place, point_id in enumerate(point_ids)}
    variant_places = {planned: place for place, planned in enumerate(grid_order)}
    ranked = sorted(
        (
            point_places[key.point_id],
            point,
            variant_places.get((key.point_id, key.settings_hash), -1),
            variant or "",
        )
        for (point, variant), key in latest.items()
    )
    stamps = row_stamps(rows).to_pylist() if outdated else []
    kept: dict[int, str | None] = {}
    for _, point, _, label in ranked:
        places = [place for _, place in sorted(repeats[latest[point, label or None]].items())]
        fresh = [place for place in places if outdated and stamps[place] not in outdated]
        kept |= dict.fromkeys(fresh or places, label or None)
    if is_search and outdated:
        searches = list(zip(*rows.select(["task", "pinned_to"]).to_pydict().values(), strict=True))
        last_fresh = {searches[place]: place for place in sorted(kept) if stamps[place] not in outdated}
        return {
            place: label
            for place, label in kept.items()
            if stamps[place] not in outdated or last_fresh.get(searches[place], -1) < place
        }
    return kept
