"""Shows a run's progress: a bar in a terminal or a notebook, and plain lines in a log."""

import html
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from rich import progress as bars
from rich.console import Console

from sweep.clock import clock
from sweep.model import units
from sweep.model.columns import Row
from sweep.model.point import Point
from sweep.model.status import FAILED_STATUSES, Status

MAX_POINTS_LOGGED_IN_FULL = 200  # points; a longer run logs a line at intervals
LOG_INTERVAL_S = 5.0
MAX_FAILURES_SHOWN = 200
REDRAW_INTERVAL_S = 0.25  # Jupyter drops a cell's output when messages come too fast

log = logging.getLogger(__name__)


class _BarState(NamedTuple):
    """The counts and the note that a progress bar shows."""

    finished: int
    total: int
    failed: int
    note: str

    def text(self, verb: str) -> str:
        failed = f", {self.failed} failed" if self.failed else ""
        return f"{verb}{failed}{units.printable(self.note and f'; {self.note}')}"


class Progress:
    """Counts a run's finished rows, and reports them on a progress bar or in the log."""

    def __init__(self, varying: Collection[str], bar: Callable[[_BarState], None] | None) -> None:
        """Log lines name the axes in `varying`. Without a `bar` to draw the state, progress is logged."""
        self._varying = varying
        self._note = ""
        self._bar = bar
        self._finished = self._failed = self._total = 0
        self._logged_at = clock.monotonic()

    def expect(self, total: int, note: str) -> None:
        """Set the expected number of rows, and the note shown beside the progress."""
        self._total, self._note = total, note
        self._update_bar()

    def finished(self, points: Sequence[Point], rows: Sequence[Row], printed: str) -> None:
        """Report the rows of a finished job, and print what the task printed."""
        if printed and (self._bar or log.isEnabledFor(logging.INFO)):
            print(printed.rstrip("\n"), file=sys.stderr)
        for point, row in zip(points, rows, strict=True):
            self._count(point, row)

    def _count(self, point: Point, row: Row) -> None:
        """Count one finished row, and log it if it failed or a log line is due."""
        has_failed = row["status"] in FAILED_STATUSES
        self._finished += 1
        self._failed += has_failed
        self._update_bar()
        is_due = (
            self._total <= MAX_POINTS_LOGGED_IN_FULL or clock.monotonic() - self._logged_at >= LOG_INTERVAL_S
        )
        if has_failed and self._failed <= MAX_FAILURES_SHOWN:
            log.warning("%s", self._line(point, row))
        elif is_due and not self._bar:
            log.info("%s", self._line(point, row))
            self._logged_at = clock.monotonic()

    def _update_bar(self) -> None:
        if self._bar:
            self._bar(_BarState(self._finished, self._total, self._failed, self._note))

    def _line(self, point: Point, row: Row) -> str:
        """Format the log line of one finished row."""
        values = {**point.axes, "timer": point.timer}
        settings = [f"{name}={value}" for name, value in values.items() if name in self._varying]
        settings += [f"git={point.commit}"] if point.commit else []
        repeat = [f"repeat={row['repeat']}"] * (point.method.repeats > 1)
        label = " ".join([point.task, *settings, *repeat, *filter(None, [point.variant, row["pinned_to"]])])
        is_ok = row["status"] == Status.OK
        outcome = units.seconds(row["median_s"]) if is_ok else units.failure_reason(row.get("message"))
        note = self._note and f"; {self._note}"
        return units.printable(f"[{self._finished}/{self._total}] {label}: {row['status']}, {outcome}{note}")


class _NotebookBar:
    """A progress bar in a notebook cell. Rich's own bar would need ipywidgets, and a thread during timing."""

    def __init__(self, ipython: Any) -> None:
        self._started_at = self._drawn_at = clock.monotonic()
        self._state: _BarState | None = None
        self._output = ipython.display.display(self._content("measuring"), raw=True, display_id=True)

    def draw(self, state: _BarState) -> None:
        self._state = state
        if clock.monotonic() - self._drawn_at >= REDRAW_INTERVAL_S:
            self._drawn_at = clock.monotonic()
            self._output.update(self._content("measuring"), raw=True)

    def close(self) -> None:
        self._output.update(self._content("measured"), raw=True)

    def _content(self, verb: str) -> dict[str, str]:
        """Return the bar as plain text and HTML, keyed by MIME type."""
        state = self._state
        text, finished, total = (
            (state.text(verb), state.finished, state.total) if state else ("starting", 0, 0)
        )
        elapsed = timedelta(seconds=round(clock.monotonic() - self._started_at))
        line = f"{finished:,}/{total:,} {text}, {elapsed} elapsed"
        bar = f'<progress value="{finished}" max="{max(total, 1)}"></progress>'
        return {"text/plain": line, "text/html": f"{bar} {html.escape(line)}"}


@contextmanager
def open_progress(varying: Collection[str]) -> Iterator[Progress]:
    """Provide a `Progress` that suits the output: a notebook bar, a terminal bar or log lines."""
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
    # The bar has a descriptor of its own, because an inline run captures what is written to standard error.
    with (
        open(
            os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding, errors="backslashreplace"
        ) as terminal,
        bars.Progress(
            *columns,
            console=Console(file=terminal, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=600,
        ) as bar,
    ):
        line = bar.add_task("starting", total=None)
        yield Progress(
            varying,
            lambda state: bar.update(
                line, description=state.text("measuring"), completed=state.finished, total=state.total or None
            ),
        )
