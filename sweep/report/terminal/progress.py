"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from sweep.model import units
from sweep.model.columns import Row
from sweep.model.point import Point
from sweep.model.status import FAILED_STATUSES

EVERY_LINE_UP_TO = 200  # points; a longer run logs one now and then
LINE_EVERY_S = 5.0
MOST_FAILURES_SHOWN = 200

log = logging.getLogger(__name__)


class Progress:
    def __init__(self, varying: Collection[str], bar: bars.Progress | None) -> None:
        self._varying = varying
        self._note = ""
        self._bar = bar
        self._bar_id = bar.add_task("starting", total=None) if bar else None
        self._finished = self._failed = self._total = 0
        self._logged_at = time.monotonic()

    def expect(self, total: int, note: str) -> None:
        if (total, note) != (self._total, self._note):
            self._total, self._note = total, note
            self._update_bar()

    def finished(self, points: Sequence[Point], rows: Sequence[Row], printed: str) -> None:
        if printed and (self._bar or log.isEnabledFor(logging.INFO)):
            print(printed.rstrip("\n"), file=sys.stderr)
        for point, row in zip(points, rows, strict=True):
            self._count(point, row)

    def _count(self, point: Point, row: Row) -> None:
        has_failed = row["status"] in FAILED_STATUSES
        self._finished += 1
        self._failed += has_failed
        self._update_bar()
        is_due = self._total <= EVERY_LINE_UP_TO or time.monotonic() - self._logged_at >= LINE_EVERY_S
        if has_failed and self._failed <= MOST_FAILURES_SHOWN:
            log.warning("%s", self._line(point, row))
        elif is_due and not self._bar:
            log.info("%s", self._line(point, row))
            self._logged_at = time.monotonic()

    def _update_bar(self) -> None:
        if self._bar and self._bar_id is not None:
            text = f"measuring, {self._failed} failed" if self._failed else "measuring"
            text += units.printable(self._note and f"; {self._note}")
            self._bar.update(self._bar_id, total=self._total, completed=self._finished, description=text)

    def _line(self, point: Point, row: Row) -> str:
        values = {**point.axes, "timer": point.timer}
        settings = [f"{name}={value}" for name, value in values.items() if name in self._varying]
        repeat = [f"repeat={row['repeat']}"] * (point.method.repeats > 1)
        label = " ".join([point.task, *settings, *repeat, *filter(None, [point.variant, row["pinned_to"]])])
        is_ok = row["status"] == "ok"
        outcome = units.seconds(row["median_s"]) if is_ok else units.reason(row.get("message"))
        note = self._note and f"; {self._note}"
        return units.printable(f"[{self._finished}/{self._total}] {label}: {row['status']}, {outcome}{note}")


@contextmanager
def open_progress(varying: Collection[str]) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Progress(varying, None)
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("elapsed,"),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    console = Console(file=sys.stderr, soft_wrap=True)
    with bars.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, speed_estimate_period=600
    ) as bar:
        yield Progress(varying, bar)
