"""Prints the table of results at the end of a run, and the notes under it."""

import shutil
import sys
from collections.abc import Iterator, Sequence

import pyarrow as pa

from sweep.analysis import causes
from sweep.analysis.excerpt import excerpt
from sweep.analysis.findings import slow_gpus
from sweep.analysis.points import PooledPoint, by_task, dimensions, distinct, pool
from sweep.analysis.rows import ENERGY, MAX_ERROR, TIME, Rows
from sweep.model import units
from sweep.report import describe
from sweep.report.text import Line, TextColumn, column_width, show, table_lines

# A run of more points than this is cut to an excerpt, whose lines are divided among its tasks.
MAX_POINTS = 60
EXCERPT_LINES, MIN_EXCERPT_LINES = 30, 15
MAX_CAUSES = 10


def print_results(table: pa.Table) -> None:
    """Print a table for each task on standard output, and warnings and failures on standard error."""
    points = pool(Rows(table))
    tasks = by_task(points)
    several_runs = len(distinct(points, "run")) > 1
    lines: list[Line] = []
    limit = MAX_POINTS if len(points) <= MAX_POINTS else max(EXCERPT_LINES // len(tasks), MIN_EXCERPT_LINES)
    for members in tasks.values():
        lines += _task_lines(members, limit, several_runs)
    show([*lines, (describe.status_counts(points), "bold")])
    show(_notes(points), sys.stderr)


def _task_lines(points: list[PooledPoint], limit: int, several_runs: bool) -> Iterator[Line]:
    """Yield the heading, table and footnotes of one task. More than `limit` points are cut to an excerpt."""
    names = dimensions(points)
    if several_runs and "run" not in names:
        names.append("run")
    timers = {point.key(["timer_requested", "timer"]) for point in points if point.ok}
    if "timer" not in names and len({used for _, used in timers}) > 1 and any(a != b for a, b in timers):
        names.append("timer")
    shown, rule = excerpt(points, limit) if len(points) > limit else (points, "")
    warnings = TextColumn("warnings", [",".join(point.warnings) for point in shown])
    fixed = describe.table([*describe.label_columns(shown, names), *_result_columns(shown)], points[0].rows)
    extras = describe.table(_extra_columns(shown), points[0].rows)
    kept = _columns_that_fit(
        extras, sum(map(column_width, describe.table([*fixed, warnings], points[0].rows)))
    )
    yield describe.heading(points), "bold"
    yield from table_lines(
        [*fixed, *kept, warnings], ["red" if p.failed else "" if p.ok else "dim" for p in shown]
    )
    yield from ((sentence, "bold") for sentence in describe.speedup_sentences(points))
    if left_out := [column.title for column in extras if column not in kept]:
        yield (
            f"Left out for lack of width: {', '.join(left_out)}. The page and results.arrow have them.",
            "dim",
        )
    if rule:
        yield f"Shown, {len(shown)} of {len(points):,} points: {rule}. results.arrow has them all.", "dim"
    if any(point.ok and len(point.indices) > 1 for point in shown):
        yield describe.POOLED_NOTE, "dim"
    yield "", ""


def _result_columns(points: Sequence[PooledPoint]) -> Iterator[TextColumn]:
    """Yield the columns that are shown at any terminal width: speed-up, status, time, rates and energy."""
    yield from describe.speedup_columns(points)
    yield TextColumn("status", [point.status for point in points])
    yield TextColumn("verified", [("yes" if p.verified else "no") * p.ok for p in points])
    if any(len(point.indices) > 1 for point in points):
        yield TextColumn("repeats", [str(len(point.indices)) for point in points], numeric=True)
    yield describe.value_column(points, TIME)
    yield TextColumn(
        "interval", [units.relative_error(p.time_s, *p.interval()) for p in points], numeric=True
    )
    yield describe.value_column([p if "lumpy" in p.warnings else None for p in points], "mean_s")
    yield from describe.rate_columns(points)
    yield describe.value_column(points, ENERGY)


def _extra_columns(points: Sequence[PooledPoint]) -> Iterator[TextColumn]:
    """Yield the columns that are shown only if they fit: the metrics and the maximum error.

    A metric such as `threads_used` is left out if it always equals the axis `threads`.
    """
    for name in points[0].rows.metrics:
        column = describe.value_column(points, name)
        asked = [units.metric(point.labels.get(name.removesuffix("_used"))) for point in points]
        if any(cell not in ("", value) for cell, value in zip(column.cells, asked, strict=True)):
            yield column
    if any(point.pooled(MAX_ERROR) for point in points):
        yield describe.value_column(points, MAX_ERROR)


def _columns_that_fit(columns: Sequence[TextColumn], used: int) -> list[TextColumn]:
    """Return the columns that fit the terminal after `used` characters, and always the first metric.

    Every column fits when the output is a pipe.
    """
    room = shutil.get_terminal_size(fallback=(sys.maxsize, 1)).columns + 2 - used
    kept: list[TextColumn] = []
    for column in columns:
        if column_width(column) <= room or (column.is_user_defined and not kept):
            kept.append(column)
            room -= column_width(column)
    return kept


def _notes(points: Sequence[PooledPoint]) -> Iterator[Line]:
    """Yield the lines that explain the points' warnings and failures."""
    for code, amount, remedy in describe.warnings(points):
        yield f"{code} ({units.count(amount, 'point')}): {remedy}", "yellow"
    for found in (causes.warning_messages(points), causes.failures(points)):
        for cause in found[:MAX_CAUSES]:
            first = cause.points[0]
            word, style = ("note", "yellow") if first.ok else (cause.status, "red" if first.failed else "dim")
            yield f"{word}: {describe.affected_points(cause)}: {cause.reason}", style
        if rest := list(dict.fromkeys(point for cause in found[MAX_CAUSES:] for point in cause.points)):
            yield f"The message column of results.arrow explains {describe.status_counts(rest)}", ""
    for notice in (*describe.mixed_sources(points), *slow_gpus(points)):
        yield notice, "yellow"
