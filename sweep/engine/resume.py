"""Which of the rows in a run's folder still hold."""

import logging
from collections.abc import Iterator
from datetime import UTC

import pyarrow as pa

from sweep.engine.invocation import Invocation
from sweep.engine.staleness import UsageRecord, find_changes
from sweep.model import units
from sweep.model.columns import COLUMNS, Row
from sweep.model.identity import RowKey
from sweep.model.job import GpuGroup
from sweep.model.point import Point
from sweep.model.status import FAILED_STATUSES
from sweep.results import schema
from sweep.results.current import RowIndex, row_stamps

MAX_CHANGES_NAMED = 5

log = logging.getLogger(__name__)


class StoredRows:
    """The rows that came from today's source, settings, files and libraries, on this kind of device."""

    def __init__(self, invocation: Invocation, table: pa.Table) -> None:
        self._invocation = invocation
        self._table = schema.with_keys(table)
        self._index = RowIndex(self._table)
        self._statuses: list[str] = self._table["status"].to_pylist()
        source_hashes = {name: found.source_hash for name, found in invocation.plan.tasks.items()}
        tasks = self._table["task"].to_pylist()
        self._of_this_source = {
            key: place
            for key, place in self._index.positions.items()
            if (key.device, key.source_hash) == (invocation.kind, source_hashes.get(tasks[place]))
        }
        self._stale = self._find_stale()
        planned = {point.id for point in invocation.plan.points}
        edited = {
            tasks[place]
            for key, place in self._index.positions.items()
            if key.point_id in planned and key.device == invocation.kind and key not in self._of_this_source
        }
        for task in sorted(edited):
            log.warning(
                "the source of %s has changed, so its stored rows do not count", units.printable(task)
            )

    def is_done(self, point: Point, repeat: int, gpu_group: GpuGroup) -> bool:
        """Whether it has a row that holds and did not fail."""
        place = self._index.find(self._invocation.row_key(point, repeat, gpu_group))
        return place is not None and place not in self._stale and self._statuses[place] not in FAILED_STATUSES

    def rows(self) -> Iterator[Row]:
        """Give every row that holds, failed ones too, keyed as a source is told them and without its samples."""
        places = [place for place in self._of_this_source.values() if place not in self._stale]
        table = self._table.drop_columns("samples_s").take(pa.array(places, pa.int64()))
        for row in schema.without_time_zones(table).to_pylist():
            yield row | {"started_at": row["started_at"] and row["started_at"].replace(tzinfo=UTC)}

    def outdated(self, earlier: set[str]) -> list[str]:
        """Bring a list of the stamps of stale rows up to date. A change that is undone makes its rows good again."""
        if not (earlier or self._stale):
            return []
        stamps = row_stamps(self._table).to_pylist()
        judged = {stamps[place] for place in self._of_this_source.values()}
        return sorted(earlier - judged | {stamps[place] for place in self._stale})

    def relabelled(self) -> pa.Table:
        """Copy the rows that today's grid tells apart by another `settings_variant` than they have."""
        labels = self._table["settings_variant"].to_pylist()
        points = [point for point in self._invocation.plan.points if point.variant]
        gpu_groups = {key.pinned_to for key in self._of_this_source}
        repeats = range(1 + max((key.repeat for key in self._of_this_source), default=-1))
        changed = {
            place: point
            for point in points
            for gpu_group in gpu_groups
            for repeat in repeats
            if (place := self._index.find(self._invocation.row_key(point, repeat, gpu_group))) is not None
            and labels[place] != point.variant
        }
        rows = self._table.take(pa.array(list(changed), pa.int64()))
        rows = schema.with_column(
            rows, "point_id", pa.array([point.id for point in changed.values()], pa.string())
        )
        variants = pa.array([point.variant for point in changed.values()], pa.string())
        return schema.with_names(schema.with_column(rows, "settings_variant", variants))

    def _find_stale(self) -> set[int]:
        """Find the rows whose record no longer holds, with their other repeats, and say what has changed."""
        records = self._records()
        changes = find_changes(self._invocation, set(records.values()))
        if not changes:
            return set()
        series = {key.series for key, record in records.items() if record in changes}
        causes = sorted({cause for of_record in changes.values() for cause in of_record})
        more = f", and {len(causes) - MAX_CHANGES_NAMED} more" * (len(causes) > MAX_CHANGES_NAMED)
        stale = {place for key, place in self._of_this_source.items() if key.series in series}
        named = units.printable("; ".join(causes[:MAX_CHANGES_NAMED]))
        log.warning("%s out of date: %s%s", units.count(len(stale), "row"), named, more)
        return stale

    def _records(self) -> dict[RowKey, UsageRecord]:
        """Read what each row used, where it says. Equal records are one object, which keeps a large run small."""
        table = self._table.select(["task", "host", "driver_version", COLUMNS["used"].key])
        distinct: dict[UsageRecord, UsageRecord] = {}
        by_place: list[UsageRecord | None] = []
        for batch in table.to_batches(max_chunksize=1000):
            for task, host, driver_version, used in zip(*batch.to_pydict().values(), strict=True):
                record = None if used is None else UsageRecord(task, host, driver_version, tuple(used))
                by_place.append(record and distinct.setdefault(record, record))
        return {key: record for key, place in self._of_this_source.items() if (record := by_place[place])}
