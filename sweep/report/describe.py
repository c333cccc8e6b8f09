"""What the terminal and the page both say about points: their names, columns, failures and warnings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sweep.analysis.causes import Cause
from sweep.analysis.pairs import MeanSpeedup, mean_speedups
from sweep.analysis.points import PooledPoint, distinct, fixed_labels, group_by, varies
from sweep.analysis.quantities import is_arithmetic_bound
from sweep.analysis.rows import BASELINE, FLOP_RATE, SPEEDUP, Rows
from sweep.model import units
from sweep.model.columns import COLUMNS_BY_KEY, KEY_PREFIX
from sweep.model.warnings import WARNINGS
from sweep.report.text import TextColumn, non_empty

POOLED_NOTE = "A time is the geometric mean of its repeats' medians, and its interval spans all of theirs."


def heading(points: Sequence[PooledPoint]) -> str:
    """The task, and the GPU, settings and baseline that all its points share."""
    gpus = distinct(points, "device")
    place = f" on {units.format_value(gpus[0])}" if len(gpus) == 1 else ""
    labels = points[0].labels
    names = [name for name in fixed_labels(points) if name != "pinned_to" or [labels[name]] != gpus]
    fixed = units.format_labels(labels, names)
    timers = [timer for timer in distinct(points, "timer") if timer]
    if len(timers) == 1 and timers != distinct(points, "timer_requested"):
        fixed += f" (timer used: {units.format_value(timers[0])})"
    baselines = distinct(points, BASELINE)
    against = f", against {units.format_value(baselines[0])}" if len(baselines) == 1 and baselines[0] else ""
    tasks = ", ".join(map(units.format_value, distinct(points, "task")))
    return f"{tasks}{place}{': ' if fixed else ''}{fixed}{against}"


def unique_title(title: str, rows: Rows) -> str:
    """A heading of ours, which steps aside for an axis or a metric of that name."""
    is_taken = any(title.casefold() == name.casefold() for name in (*rows.axes, *rows.metrics))
    return f"{KEY_PREFIX}{title}" if is_taken else title


def table(columns: Iterable[TextColumn], rows: Rows) -> list[TextColumn]:
    """The columns that hold anything, each under a title that no other has."""
    return [
        c if c.is_user_defined else replace(c, title=unique_title(c.title, rows)) for c in non_empty(columns)
    ]


def label_columns(points: Sequence[PooledPoint], names: Iterable[str]) -> list[TextColumn]:
    columns = []
    for name in names:
        values = [point.labels.get(name) for point in points]
        numeric = any(type(value) in (int, float) for value in values)
        cells = [units.format_value(value) for value in values]
        columns.append(
            TextColumn(units.title(name), cells, numeric, is_user_defined=name not in COLUMNS_BY_KEY)
        )
    return columns


def value_column(points: Sequence[PooledPoint | None], key: str) -> TextColumn:
    """One of our numeric columns, as the registry describes it, or a metric."""
    cells = [units.format_cell(key, point.pooled(key)) if point else "" for point in points]
    return TextColumn(units.title(key), cells, numeric=True, is_user_defined=key not in COLUMNS_BY_KEY)


def rate_columns(points: Sequence[PooledPoint | None]) -> list[TextColumn]:
    """The rates that tell something: that of bytes unless arithmetic is the limit, that of items for want of others."""
    by_memory = [point if point and not is_arithmetic_bound(point) else None for point in points]
    only_items = [
        p if p and not (p.pooled(FLOP_RATE) or p.pooled("bytes_per_second")) else None for p in points
    ]
    return [
        value_column(points, FLOP_RATE),
        value_column(points if any(by_memory) else by_memory, "bytes_per_second"),
        value_column(only_items, "items_per_second"),
        value_column(by_memory, "peak_fraction"),
    ]


def speedup_columns(points: Sequence[PooledPoint | None]) -> list[TextColumn]:
    intervals = [units.ratio_range(point.speedup_interval()) if point else "" for point in points]
    return [value_column(points, SPEEDUP), TextColumn("95% interval", intervals, numeric=True)]


def alternative_speedups(mean: MeanSpeedup) -> str:
    named = (
        (units.format_labels(rival.points[0].labels, mean.differing), rival.mean)
        for rival in mean.by_alternative()
    )
    return ", ".join(f"{name} {units.format_cell(SPEEDUP, value)}" for name, value in named)


def speedup_sentences(points: Sequence[PooledPoint]) -> Iterator[str]:
    for mean in mean_speedups(points):
        where = f" on {units.format_value(mean.points[0].gpu)}" if varies(points, "device") else ""
        interval = f" ({units.ratio_range(mean.interval)})" if mean.interval else ""
        of = f", the geometric mean of {len(mean.points):,} pairs" if len(mean.points) > 1 else ""
        parts = [f"{units.format_cell(SPEEDUP, mean.mean)}{interval}{of}", alternative_speedups(mean)]
        parts += [f"{mean.without:,} more got none"] * bool(mean.without)
        yield f"Speed-up over {units.format_value(mean.baseline)}{where}: {'; '.join(filter(None, parts))}."


def status_counts(points: Sequence[PooledPoint]) -> str:
    statuses = Counter(point.status for point in points)
    parts = ", ".join(f"{amount:,} {status}" for status, amount in statuses.most_common())
    return f"{units.count(len(points), 'point')}: {parts}" if points else "no points"


def affected_points(cause: Cause) -> str:
    """The first point of a cause, how many follow, and what they all have in common."""
    first, *others = cause.points
    named = f"{units.format_value(first.task)} {units.format_labels(first.labels, cause.names)}".strip()
    if not others:
        return named
    shared = units.format_labels(first.labels, cause.shared)
    return f"{named} and {len(others):,} more{shared and f', all with {shared}'}"


def warnings(points: Sequence[PooledPoint]) -> list[tuple[str, int, str]]:
    """Each code that occurred, on how many points, and what to do about it."""
    counts = Counter(code for point in points if any(point.values("warnings")) for code in point.warnings)
    unknown = "this version of sweep does not know the code."
    return [(code, amount, str(WARNINGS.get(code, unknown))) for code, amount in counts.most_common()]


def mixed_sources(points: Sequence[PooledPoint]) -> Iterator[str]:
    for (task, run), members in group_by(points, lambda point: (point.task, point.labels.get("run"))).items():
        sources = [source for source in distinct(members, "source_hash") if source]
        if len(sources) > 1:
            yield (
                f"the rows of {units.format_value(task)} in {units.format_value(run)} come from {len(sources)} "
                "versions of its source (see source_hash); run the whole grid again to measure it with one"
            )
