"""Getting rows to disk soon after they arrive, without a file for each."""

import threading
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from sweep.model.columns import Row
from sweep.results.combine import stack
from sweep.results.files import write_arrow
from sweep.results.merge import part_number
from sweep.results.schema import rows_to_table

FLUSH_INTERVAL_S = 0.4
ROLL_UP_PARTS = 200
SMALL_PART_BYTES = 128 * 1024  # bounds the time for which a roll-up holds up newer rows


def write_part(rows: pa.Table, parts: Path) -> None:
    """Add a part, while no `PartWriter` is open."""
    write_arrow(rows, _part_path(parts, _last_number(parts) + 1))


def _last_number(parts: Path) -> int:
    return max((part_number(path.name) for path in parts.iterdir()), default=0)


def _part_path(parts: Path, number: int) -> Path:
    return parts / f"{number:09d}.arrow"


class PartWriter:
    """Writes from a thread of its own, so a driver that is stuck in a call to Ray still saves its rows."""

    def __init__(self, parts: Path, axis_kinds: Mapping[str, str]) -> None:
        self._parts = parts
        self._axis_kinds = axis_kinds
        self._number = _last_number(parts)
        self._small_parts: dict[Path, pa.Table] = {}
        self._waiting: list[Row] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._write_until_closed, name="sweep-parts", daemon=True)
        self._thread.start()

    def add(self, row: Row) -> None:
        with self._lock:
            self._waiting.append(row)

    def check(self) -> None:
        """Raise what stopped the writing, if anything did."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self.check()

    def _write_until_closed(self) -> None:
        try:
            while not self._closing.wait(FLUSH_INTERVAL_S):
                self._flush()
            self._flush()
        except Exception as failure:
            self._failure = failure

    def _next_path(self) -> Path:
        self._number += 1
        return _part_path(self._parts, self._number)

    def _flush(self) -> None:
        with self._lock:
            rows, self._waiting = self._waiting, []
        if not rows:
            return
        path, table = self._next_path(), rows_to_table(rows, self._axis_kinds)
        write_arrow(table, path)
        if table.nbytes <= SMALL_PART_BYTES:
            self._small_parts[path] = table
        if len(self._small_parts) >= ROLL_UP_PARTS:
            self._roll_up()

    def _roll_up(self) -> None:
        """Join the small parts. A kill before they are removed leaves rows twice, and the merge keeps one."""
        rows = stack(list(self._small_parts.values()))
        write_arrow(rows.combine_chunks(), self._next_path())
        while self._small_parts:
            self._small_parts.popitem()[0].unlink(missing_ok=True)
