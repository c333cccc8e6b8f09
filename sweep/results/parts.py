"""Write rows to disk in batches, called parts, soon after they arrive."""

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
SMALL_PART_BYTES = 128 * 1024  # limits how long combining parts can delay newer rows


def write_part(rows: pa.Table, parts: Path) -> None:
    """Write the rows as the next numbered part. No `PartWriter` may be open on the folder."""
    write_arrow(rows, _part_path(parts, _last_number(parts) + 1))


def _last_number(parts: Path) -> int:
    return max((part_number(path.name) for path in parts.iterdir()), default=0)


def _part_path(parts: Path, number: int) -> Path:
    return parts / f"{number:09d}.arrow"


class PartWriter:
    """Writes rows to parts from a background thread, so that a driver stuck in a Ray call still saves them."""

    def __init__(self, parts: Path, axis_kinds: Mapping[str, str]) -> None:
        self.written = 0  # the number of parts that it has written
        self._parts = parts.absolute()  # an inline task runs in its own working folder meanwhile
        self._axis_kinds = axis_kinds
        self._number = _last_number(parts)
        self._small_parts: dict[Path, pa.Table] = {}
        self._pending: list[Row] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._write_until_closed, name="sweep-parts", daemon=True)
        self._thread.start()

    def add(self, row: Row) -> None:
        """Queue a row for the next part."""
        with self._lock:
            self._pending.append(row)

    def check(self) -> None:
        """Raise the error that stopped the writer thread, if there was one."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Write the remaining rows and stop the thread."""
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
        """Write the queued rows as one part, and combine the small parts once there are many."""
        with self._lock:
            rows, self._pending = self._pending, []
        if not rows:
            return
        path, table = self._next_path(), rows_to_table(rows, self._axis_kinds)
        write_arrow(table, path)
        self.written += 1
        if table.nbytes <= SMALL_PART_BYTES:
            self._small_parts[path] = table
        if len(self._small_parts) >= ROLL_UP_PARTS:
            self._compact()

    def _compact(self) -> None:
        """Combine the small parts into one. A kill before they are removed leaves duplicates, which a merge drops."""
        rows = stack(list(self._small_parts.values()))
        write_arrow(rows.combine_chunks(), self._next_path())
        while self._small_parts:
            self._small_parts.popitem()[0].unlink(missing_ok=True)
