"""Getting rows to disk soon after they arrive, without a file for each."""

import threading
from collections.abc import Mapping
from pathlib import Path

from sweep.columns import Row
from sweep.results.combine import stack
from sweep.results.files import read_results, write_arrow
from sweep.results.schema import rows_to_table

FLUSH_INTERVAL_S = 0.4
ROLL_UP_PARTS = 500


class PartWriter:
    """Writes from a thread of its own, so a driver that is stuck in a call to Ray still saves its rows."""

    def __init__(self, parts: Path, axis_kinds: Mapping[str, str]) -> None:
        self._parts = parts
        self._axis_kinds = axis_kinds
        numbers = (path.name.partition(".")[0] for path in parts.iterdir())
        self._number = max((int(number) for number in numbers if number.isdecimal()), default=0)
        self._small_parts: list[Path] = []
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
        return self._parts / f"{self._number:09d}.arrow"

    def _flush(self) -> None:
        with self._lock:
            rows, self._waiting = self._waiting, []
        if not rows:
            return
        path = self._next_path()
        write_arrow(rows_to_table(rows, self._axis_kinds), path)
        self._small_parts.append(path)
        if len(self._small_parts) >= ROLL_UP_PARTS:
            self._roll_up()

    def _roll_up(self) -> None:
        """A kill between the write and the removals leaves rows twice, and the merge keeps one of each."""
        rows = stack([read_results(path) for path in self._small_parts])
        write_arrow(rows.combine_chunks(), self._next_path())
        while self._small_parts:
            self._small_parts.pop().unlink()
