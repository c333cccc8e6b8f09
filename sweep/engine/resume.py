"""Deciding which of the rows in a run's folder are still valid."""

import dataclasses
import logging
import math
import random
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC

import pyarrow as pa

from sweep.engine.calibrating_source import Calibration
from sweep.engine.invocation import Invocation
from sweep.engine.staleness import UsageRecord, find_changes
from sweep.model import units
from sweep.model.columns import COLUMNS, Row
from sweep.model.identity import RowKey, commit_source_hash
from sweep.model.job import GpuGroup, Job
from sweep.model.point import Point
from sweep.model.status import FAILED_STATUSES, Status
from sweep.results import schema
from sweep.results.calibration import reference_points
from sweep.results.current import RowIndex, row_stamps, shared_values

MAX_CHANGES_NAMED = 5

log = logging.getLogger(__name__)


class StoredRows:
    """The stored rows that match the current source, config, files, libraries and kind of device."""

    def __init__(self, invocation: Invocation, table: pa.Table) -> None:
        self._invocation = invocation
        self._table = schema.with_keys(table)
        self._index = RowIndex(self._table)
        self.calibration = Calibration(reference_points(table))
        self._statuses: list[str] = self._table["status"].to_pylist()
        plan = invocation.plan
        sources = {(name, loaded.source_hash) for name, loaded in plan.tasks.items()}
        sources |= {(name, commit_source_hash(commit.hash)) for name in plan.tasks for commit in plan.commits}
        tasks = self._table["task"].to_pylist()
        self._same_source = {
            key: position
            for key, position in self._index.positions.items()
            if key.device == invocation.kind and (tasks[position], key.source_hash) in sources
        }
        self._stale = self._find_stale()
        planned = {point.id for point in invocation.plan.points}
        edited = {
            tasks[position]
            for key, position in self._index.positions.items()
            if key.point_id in planned and key.device == invocation.kind and key not in self._same_source
        }
        for task in sorted(edited):
            log.warning(
                "the source of %s has changed, so its stored rows do not count", units.printable(task)
            )

    def is_done(self, point: Point, repeat: int, gpu_group: GpuGroup) -> bool:
        """Return whether this repeat of the point has a valid stored row that did not fail."""
        position = self._index.find(self._invocation.row_key(point, repeat, gpu_group))
        return (
            position is not None
            and position not in self._stale
            and self._statuses[position] not in FAILED_STATUSES
        )

    def rows(self) -> Iterator[Row]:
        """Yield every valid row, including failed ones, by column key and without its samples."""
        positions = [position for position in self._same_source.values() if position not in self._stale]
        table = self._table.drop_columns("samples_s").take(pa.array(positions, pa.int64()))
        for row in schema.without_time_zones(table).to_pylist():
            yield row | {"started_at": row["started_at"] and row["started_at"].replace(tzinfo=UTC)}

    def some_of_each_gpu(self, count: int) -> Iterator[tuple[Job, Row]]:
        """Yield up to `count` valid ok rows of each GPU, each with a job that would measure it again."""
        uuids, by_gpu = shared_values(self._table["gpu_uuid"]), defaultdict(list)
        for position in self._same_source.values():
            if uuids[position] and self._statuses[position] == Status.OK and position not in self._stale:
                by_gpu[uuids[position]].append(position)
        if not by_gpu:
            return
        plan = self._invocation.plan
        searched = (
            dataclasses.replace(problem.point(setting), baseline=None)
            for problem in {problem.task: problem for problem in plan.problems}.values()
            for setting in problem.space.sample(1, random.Random(0))
        )
        planned = {(point.task, point.settings_hash): point for point in (*plan.points, *searched)}
        positions = [position for own in by_gpu.values() for position in own[-count:]]
        for row in schema.without_time_zones(self._table.take(positions)).to_pylist():
            # The row may be from an earlier grid, so its point is made from one that is measured alike.
            if alike := planned.get((row["task"], row["settings_hash"])):
                axes = {name: row.get(name) for name in alike.axes}
                point = dataclasses.replace(alike, axes=axes, timer=row["timer_requested"])
                if point.id == row["point_id"]:
                    baseline = point.baseline.point if point.baseline else None
                    yield (
                        Job((point,), row["repeat"], None, baseline, math.inf if plan.problems else None),
                        row,
                    )

    def outdated(self, earlier: set[str]) -> list[str]:
        """Return the stamps of the stale rows, updating `earlier`. Undoing a change makes its rows valid again."""
        if not (earlier or self._stale):
            return []
        stamps = row_stamps(self._table).to_pylist()
        checked = {stamps[position] for position in self._same_source.values()}
        return sorted(earlier - checked | {stamps[position] for position in self._stale})

    def relabelled(self) -> pa.Table:
        """Return updated copies of the rows to which the current grid gives another `settings_variant`."""
        labels = self._table["settings_variant"].to_pylist()
        points = [point for point in self._invocation.plan.points if point.variant]
        gpu_groups = {key.pinned_to for key in self._same_source}
        repeats = range(1 + max((key.repeat for key in self._same_source), default=-1))
        changed = {
            position: point
            for point in points
            for gpu_group in gpu_groups
            for repeat in repeats
            if (position := self._index.find(self._invocation.row_key(point, repeat, gpu_group))) is not None
            and labels[position] != point.variant
        }
        rows = self._table.take(pa.array(list(changed), pa.int64()))
        rows = schema.with_column(
            rows, "point_id", pa.array([point.id for point in changed.values()], pa.string())
        )
        variants = pa.array([point.variant for point in changed.values()], pa.string())
        return schema.with_names(schema.with_column(rows, "settings_variant", variants))

    def _find_stale(self) -> set[int]:
        """Return the positions of rows whose dependencies changed, with their other repeats, and log why."""
        records = self._records()
        changes = find_changes(self._invocation, set(records.values()))
        if not changes:
            return set()
        series = {key.series for key, record in records.items() if record in changes}
        causes = sorted({cause for record_causes in changes.values() for cause in record_causes})
        more = f", and {len(causes) - MAX_CHANGES_NAMED} more" * (len(causes) > MAX_CHANGES_NAMED)
        stale = {position for key, position in self._same_source.items() if key.series in series}
        named = units.printable("; ".join(causes[:MAX_CHANGES_NAMED]))
        log.warning("%s out of date: %s%s", units.count(len(stale), "row"), named, more)
        return stale

    def _records(self) -> dict[RowKey, UsageRecord]:
        """Return each row's usage record, if it has one. Equal records share one object, to save memory."""
        table = self._table.select(["task", "host", "driver_version", COLUMNS["used"].key])
        distinct: dict[UsageRecord, UsageRecord] = {}
        by_position: list[UsageRecord | None] = []
        for batch in table.to_batches(max_chunksize=1000):
            for task, host, driver_version, used in zip(*batch.to_pydict().values(), strict=True):
                record = None if used is None else UsageRecord(task, host, driver_version, tuple(used))
                by_position.append(record and distinct.setdefault(record, record))
        return {
            key: record for key, position in self._same_source.items() if (record := by_position[position])
        }
