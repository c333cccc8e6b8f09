"""Which of the rows in a run's folder still hold."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sweep.engine.invocation import Invocation
from sweep.model.columns import Row
from sweep.model.identity import RowKey
from sweep.model.job import Lane
from sweep.model.point import Point
from sweep.model.status import FAILED_STATUSES

if TYPE_CHECKING:
    import pyarrow as pa


class StoredRows:
    """The rows that came from today's source and settings, on this kind of device."""

    def __init__(self, invocation: Invocation, table: "pa.Table | None") -> None:
        self._invocation = invocation
        self._table = table
        self._places: dict[RowKey, int] = {}
        self._statuses: list[str] = []
        if table is not None:
            keys = zip(*(table[name].to_pylist() for name in RowKey._fields), strict=True)
            self._places = {RowKey(*key): place for place, key in enumerate(keys)}
            self._statuses = table["status"].to_pylist()

    def is_done(self, point: Point, repeat: int, lane: Lane) -> bool:
        """Whether it has a row that did not fail."""
        place = self._places.get(self._invocation.row_key(point, repeat, lane))
        return place is not None and self._statuses[place] not in FAILED_STATUSES

    def rows(self) -> Iterator[Row]:
        """Every such row, failed ones too, keyed as a source is told them and without its samples."""
        from sweep.results.schema import with_keys

        if self._table is None:
            return
        rows = with_keys(self._table).drop_columns("samples_s").to_pylist()
        tasks = self._invocation.plan.tasks
        for key, place in self._places.items():
            task = tasks.get(rows[place]["task"])
            if task and (key.device, key.source_hash) == (self._invocation.kind, task.source_hash):
                yield rows[place]
