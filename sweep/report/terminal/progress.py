"""Progress: a bar on a terminal or in a notebook, plain lines in a log."""

import html
import logging
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any

from rich import progress as bars
from rich.console import Console

from sweep.clock import clock
from sweep.model import units
from sweep.model.columns import Row
from sweep.model.point import Point
from sweep.model.status import FAILED_STATUSES

EVERY_LINE_UP_TO = 200  # points; a longer run logs one now and then
LINE_EVERY_S = 5.0
MAX_FAILURES_SHOWN = 200
REDRAW_EVERY_S = 0.25  # Jupyter drops a cell's output when messages come too fast

log = logging.getLogger(__name__)


class Progress:
    def __init__(self, varying: Collection[str], bar: Callable[[str, int, int], None] | None) -> None:
        """`bar` draws a text, the rows finished and their total."""
        self._varying = varying
        self._note = ""
        self._bar = bar
        self._finished = self._failed = self._total = 0
        self._logged_at = clock.monotonic()

    def expect(self, total: int, note: str) -> None:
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
        is_due = self._total <= EVERY_LINE_UP_TO or clock.monotonic() - self._logged_at >= LINE_EVERY_S
        if has_failed and self._failed <= MAX_FAILURES_SHOWN:
            log.warning("%s", self._line(point, row))
        elif is_due and not self._bar:
            log.info("%s", self._line(point, row))
            self._logged_at = clock.monotonic()

    def _update_bar(self) -> None:
        if self._bar:
            text = f"measuring, {self._failed} failed" if self._failed else "measuring"
            text += units.printable(self._note and f"; {self._note}")
            self._bar(text, self._finished, self._total)

    def _line(self, point: Point, row: Row) -> str:
        values = {**point.axes, "timer": point.timer}
        settings = [f"{name}={value}" for name, value in values.items() if name in self._varying]
        repeat = [f"repeat={row['repeat']}"] * (point.method.repeats > 1)
        label = " ".join([point.task, *settings, *repeat, *filter(None, [point.variant, row["pinned_to"]])])
        is_ok = row["status"] == "ok"
        outcome = units.seconds(row["median_s"]) if is_ok else units.failure_reason(row.get("message"))
        note = self._note and f"; {self._note}"
        return units.printable(f"[{self._finished}/{self._total}] {label}: {row['status']}, {outcome}{note}")


class _NotebookBar:
    """One output of the cell, redrawn in place. Rich's own bar would need ipywidgets, and a thread during timing."""

    def __init__(self, ipython: Any) -> None:
        self._began = self._drawn_at = clock.monotonic()
        self._state = ("starting", 0, 0)
        self._output = ipython.display.display(self._content(), raw=True, display_id=True)

    def draw(self, text: str, finished: int, total: int) -> None:
        self._state = (text, finished, total)
        if clock.monotonic() - self._drawn_at >= REDRAW_EVERY_S:
            self._drawn_at = clock.monotonic()
            self._output.update(self._content(), raw=True)

    def close(self) -> None:
        text, finished, total = self._state
        self._state = (text.replace("measuring", "measured", 1), finished, total)
        self._output.update(self._content(), raw=True)

    def _content(self) -> dict[str, str]:
        text, finished, total = self._state
        line = f"{finished:,}/{total:,} {text}, {timedelta(seconds=round(clock.monotonic() - self._began))} elapsed"
        bar = f'<progress value="{finished}" max="{max(total, 1)}"></progress>'
        return {"text/plain": line, "text/html": f"{bar} {html.escape(line)}"}


@contextmanager
def open_progress(varying: Collection[str]) -> Iterator[Progress]:
    if (ipython := sys.modules.get("IPython")) and hasattr(ipython.get_ipython(), "kernel"):
        with closing(_NotebookBar(ipython)) as notebook_bar:
            yield Progress(varying, notebook_bar.draw)
        return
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
        line = bar.add_task("starting", total=None)
        yield Progress(
            varying,
            lambda text, done, total: bar.update(line, description=text, completed=done, total=total or None),
        )
