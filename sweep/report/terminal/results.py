"""The table at the end of a run, and the notes under it."""

import sys
from collections.abc import Iterator, Sequence

import pyarrow as pa

from sweep.analysis.points import PooledPoint, Rows, by_task, dimensions, distinct, pool
from sweep.model import units
from sweep.report import describe
from sweep.report.terminal.excerpt import excerpt
from sweep.report.text import Line, TextColumn, show, table_lines

# A run of more points than this gets an excerpt, whose lines its tasks share.
MAX_POINTS = 60
EXCERPT_LINES, LEAST_EXCERPT_LINES = 30, 15
MAX_PROBLEMS = 10
MAX_METRICS = 4

_LESSER_METRICS = ("cycles_stddev",)


def print_results(table: pa.Table) -> None:
    """A table for each task on standard output; warnings and failures on standard error."""
    points = pool(Rows(table))
    tasks = by_task(points)
    several_runs = len(distinct(points, "run")) > 1
    lines: list[Line] = []
    limit = MAX_POINTS if len(points) <= MAX_POINTS else max(EXCERPT_LINES // len(tasks), LEAST_EXCERPT_LINES)
    for members in tasks.values():
        lines += _task_lines(members, limit, several_runs)
    show([*lines, (describe.tally(points), "bold")])
    show(_notes(points), sys.stderr)


def _task_lines(points: list[PooledPoint], limit: int, several_runs: bool) -> Iterator[Line]:
    names = dimensions(points)
    if several_runs and "run" not in names:
        names.append("run")
    timers = {point.key(["timer_requested", "timer"]) for point in points if point.ok}
    if "timer" not in names and len({used for _, used in timers}) > 1 and any(a != b for a, b in timers):
        names.append("timer")
    shown, rule = excerpt(points, limit) if len(points) > limit else (points, "")
    columns = [*describe.label_columns(shown, names), *_result_columns(shown), *_metric_columns(shown)]
    columns.append(TextColumn("warnings", [",".join(point.warnings) for point in shown]))
    yield describe.heading(points), "bold"
    yield from table_lines(columns, ["red" if p.failed else "" if p.ok else "dim" for p in shown])
    if rule:
        yield f"Shown, {len(shown)} of {len(points):,} points: {rule}. results.arrow has them all.", "dim"
    if any(point.ok and len(point.indices) > 1 for point in shown):
        yield (
            "A time is the geometric mean of its repeats' medians, and the interval spans all of theirs.",
            "dim",
        )
    yield "", ""


def _result_columns(points: Sequence[PooledPoint]) -> Iterator[TextColumn]:
    yield TextColumn("status", [point.status for point in points])
    yield TextColumn("verified", [("yes" if p.verified else "no") * p.ok for p in points])
    if any(len(point.indices) > 1 for point in points):
        yield TextColumn("repeats", [str(len(point.indices)) for point in points], numeric=True)
    rates = [units.rate(p.pooled("bytes_per_second"), p.pooled("items_per_second")) for p in points]
    yield TextColumn("time", [units.seconds(point.time_s) for point in points], numeric=True)
    yield TextColumn("interval", [units.spread(p.time_s, *p.interval()) for p in points], numeric=True)
    yield TextColumn("rate", rates, numeric=True)
    yield TextColumn(
        "of peak", [units.share(point.pooled("peak_fraction")) for point in points], numeric=True
    )


def _metric_columns(points: Sequence[PooledPoint]) -> list[TextColumn]:
    """The first few that say something: `threads_used` does only where it is not `threads`."""
    columns = []
    for name in points[0].rows.metrics:
        cells = [units.metric(point.pooled(name)) for point in points]
        asked = [units.metric(point.labels.get(name.removesuffix("_used"))) for point in points]
        if name not in _LESSER_METRICS and any(
            cell not in ("", a) for cell, a in zip(cells, asked, strict=True)
        ):
            columns.append(TextColumn(units.title(name), cells, numeric=True))
    return columns[:MAX_METRICS]


def _notes(points: Sequence[PooledPoint]) -> Iterator[Line]:
    for code, amount, remedy in describe.warnings(points):
        yield f"{code} ({units.count(amount, 'point')}): {remedy}", "yellow"
    problems = describe.problems(points)
    for problem in problems[:MAX_PROBLEMS]:
        others = f" and {len(problem.points) - 1:,} more" if len(problem.points) > 1 else ""
        style = "red" if problem.points[0].failed else "dim"
        yield f"{problem.status}: {problem.example}{others}: {problem.reason}", style
    if rest := [point for problem in problems[MAX_PROBLEMS:] for point in problem.points]:
        yield f"For other reasons, given in the message column of results.arrow, {describe.tally(rest)}", ""
    for notice in describe.mixed_sources(points):
        yield notice, "yellow"
