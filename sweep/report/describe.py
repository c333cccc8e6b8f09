"""Builds the headings, table columns and sentences that the terminal and the HTML page share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sweep.analysis.causes import Cause
from sweep.analysis.pairs import MeanSpeedup, mean_speedups
from sweep.analysis.points import WORK_COLUMNS, PooledPoint, distinct, fixed_labels, group_by, varies
from sweep.analysis.quantities import is_compute_bound
from sweep.analysis.rows import BASELINE, FLOP_RATE, SPEEDUP, TIME, Rows
from sweep.model import units
from sweep.model.autotune import KEY
from sweep.model.columns import COLUMNS_BY_KEY, KEY_PREFIX
from sweep.model.identity import GIT
from sweep.model.warnings import WARNINGS
from sweep.report.text import TextColumn, non_empty

POOLED_NOTE = "A time is the geometric mean of its repeats' medians, and its interval spans all of theirs."


def task_and_gpu(points: Sequence[PooledPoint]) -> str:
    """Return the points' task names, followed by their GPU if they all ran on one."""
    tasks, gpus = ", ".join(map(units.format_value, distinct(points, "task"))), distinct(points, "device")
    return f"{tasks} on {units.format_value(gpus[0])}" if len(gpus) == 1 else tasks


def heading(points: Sequence[PooledPoint]) -> str:
    """Return a heading that names the task, and the GPU, labels and baseline that all its points share."""
    gpus = distinct(points, "device")
    labels = points[0].labels
    names = [name for name in fixed_labels(points) if name != "pinned_to" or [labels[name]] != gpus]
    fixed = units.format_labels(labels, names)
    timers = [timer for timer in distinct(points, "timer") if timer]
    if len(timers) == 1 and timers != distinct(points, "timer_requested"):
        fixed += f" (timer used: {units.format_value(timers[0])})"
    baselines = distinct(points, BASELINE)
    has_one_baseline = len(baselines) == 1 and baselines[0]
    against = f", against {units.format_label(BASELINE, baselines[0])}" if has_one_baseline else ""
    return f"{task_and_gpu(points)}{': ' if fixed else ''}{fixed}{against}"


def measured_in(point: PooledPoint) -> str:
    """Name the kind of measurement that gave an ok point's figures, unless it is the ordinary kind."""
    if point.is_finalist:
        return "in the play-off"
    if point.pooled("sweep.baseline_s") and not point.is_own_baseline:
        return "in a pair"
    return "in the search" * point.is_searched


def how_measured(point: PooledPoint) -> str:
    """Say how an ok point was measured, as in "timed in a pair with the hot timer, at the power limit"."""
    state = "sustained at" if point.first("stop_reason") in ("sustained", "paired") else "at"
    limit = f", {state} the power limit" * ("power_limited" in point.warnings)
    place, timer = measured_in(point), units.format_value(point.labels.get("timer"))
    return f"timed {place}{place and ' '}with the {timer} timer{limit}"


def unique_title(title: str, rows: Rows) -> str:
    """Return a built-in column's title, with the prefix "sweep." if an axis or a metric has the same name."""
    is_taken = any(title.casefold() == name.casefold() for name in (*rows.axes, *rows.metrics))
    return f"{KEY_PREFIX}{title}" if is_taken else title


def table(columns: Iterable[TextColumn], rows: Rows) -> list[TextColumn]:
    """Drop the empty columns, and prefix the titles of built-in columns that clash with the user's names."""
    return [
        c if c.is_user_defined else replace(c, title=unique_title(c.title, rows)) for c in non_empty(columns)
    ]


def label_columns(points: Sequence[PooledPoint], names: Iterable[str]) -> list[TextColumn]:
    """Return a table column for each named label of the points."""
    columns = []
    for name in names:
        values = [point.labels.get(name) for point in points]
        numeric = any(type(value) in (int, float) for value in values)
        cells = [units.format_label(name, value) for value in values]
        columns.append(
            TextColumn(units.title(name), cells, numeric, is_user_defined=name not in COLUMNS_BY_KEY)
        )
    return columns


def problem_columns(points: Sequence[PooledPoint], names: Sequence[str]) -> list[TextColumn]:
    """Return the label columns of a table with one point for each problem.

    Triton's long key keeps only the words that tell apart the points whose other labels are equal.
    """
    columns = dict(zip(names, label_columns(points, names), strict=True))
    if KEY in columns:
        others, keys = [name for name in names if name != KEY], list(columns[KEY].cells)
        for indices in group_by(range(len(points)), lambda index: points[index].key(others)).values():
            for index, key in zip(indices, _without_shared_words([keys[i] for i in indices]), strict=True):
                keys[index] = key
        columns[KEY] = replace(columns[KEY], cells=keys, style="prose")
    return list(columns.values())


def _without_shared_words(texts: list[str]) -> list[str]:
    """Remove the words that all the texts have, unless that would make two of them equal."""
    shared = set.intersection(*(set(text.split()) for text in texts))
    short = [" ".join(word for word in text.split() if word not in shared) for text in texts]
    return short if len(set(short)) == len(short) else texts


def value_column(points: Sequence[PooledPoint | None], key: str) -> TextColumn:
    """Return a table column with the points' formatted values of a built-in column or a metric."""
    cells = [units.format_cell(key, point.pooled(key)) if point else "" for point in points]
    return TextColumn(units.title(key), cells, numeric=True, is_user_defined=key not in COLUMNS_BY_KEY)


def rate_columns(points: Sequence[PooledPoint | None]) -> list[TextColumn]:
    """Return the table columns for FLOP rate, bandwidth, item rate and fraction of peak bandwidth.

    Bandwidth is blank if every point is compute-bound, and the item rate is shown only where there is no other.
    """
    memory_bound = [point if point and not is_compute_bound(point) else None for point in points]
    only_items = [
        p if p and not (p.pooled(FLOP_RATE) or p.pooled("bytes_per_second")) else None for p in points
    ]
    return [
        value_column(points, FLOP_RATE),
        value_column(points if any(memory_bound) else memory_bound, "bytes_per_second"),
        value_column(only_items, "items_per_second"),
        value_column(memory_bound, "peak_fraction"),
    ]


def speedup_columns(points: Sequence[PooledPoint | None]) -> list[TextColumn]:
    intervals = [units.ratio_range(point.speedup_interval()) if point else "" for point in points]
    return [value_column(points, SPEEDUP), TextColumn("95% interval", intervals, numeric=True)]


def alternative_speedups(mean: MeanSpeedup) -> str:
    """Format the mean speed-up of each alternative to the baseline as one comma-separated text."""
    named = (
        (units.format_labels(alternative.points[0].labels, mean.differing), alternative.mean)
        for alternative in mean.by_alternative()
    )
    return ", ".join(f"{name} {units.format_cell(SPEEDUP, value)}" for name, value in named)


def speedup_sentences(points: Sequence[PooledPoint]) -> Iterator[str]:
    """Yield a sentence with the mean speed-up for each baseline and GPU model."""
    for mean in mean_speedups(points):
        where = f" on {units.format_value(mean.points[0].gpu)}" if varies(points, "device") else ""
        interval = f" ({units.ratio_range(mean.interval)})" if mean.interval else ""
        of = f", the geometric mean of {len(mean.points):,} pairs" if len(mean.points) > 1 else ""
        parts = [f"{units.format_cell(SPEEDUP, mean.mean)}{interval}{of}", alternative_speedups(mean)]
        parts += [f"{mean.without:,} more got none"] * bool(mean.without)
        baseline = units.format_label(BASELINE, mean.baseline)
        yield f"Speed-up over {baseline}{where}: {'; '.join(filter(None, parts))}."


def status_counts(points: Sequence[PooledPoint]) -> str:
    """Format the number of points with each status, as in "5 points: 4 ok, 1 wrong"."""
    statuses = Counter(point.status for point in points)
    parts = ", ".join(f"{amount:,} {status}" for status, amount in statuses.most_common())
    return f"{units.count(len(points), 'point')}: {parts}" if points else "no points"


def affected_points(cause: Cause) -> str:
    """Name the first point of a cause, the number of others, and the labels that they all share."""
    first, *others = cause.points
    named = f"{units.format_value(first.task)} {units.format_labels(first.labels, cause.names)}".strip()
    if not others:
        return named
    shared = units.format_labels(first.labels, cause.shared)
    return f"{named} and {len(others):,} more{shared and f', all with {shared}'}"


def warnings(points: Sequence[PooledPoint]) -> list[tuple[str, int, str]]:
    """Return each warning code that occurred, with its number of points and its explanation."""
    counts = Counter(code for point in points if any(point.values("warnings")) for code in point.warnings)
    unknown = "this version of sweep does not know the code."
    return [
        (code, amount, _explanation(code, points[0].rows) if code in WARNINGS else unknown)
        for code, amount in counts.most_common()
    ]


def _explanation(code: str, rows: Rows) -> str:
    """Return a warning's cause and remedy, without the advice that the run has already followed."""
    kind = WARNINGS[code]
    match code:
        case "noisy" if all(str(rule).startswith("count") for rule in set(rows["stop_rule"])):
            remedy = "Free the machine of other work, or raise stop.samples"
        case "noisy" if any(rows["repeat"]):
            remedy = "Free the machine of other work, or raise stop.max_time"
        case "drift" if any(rows["repeat"]):
            remedy = "Let the GPU reach a steady temperature"
        case "power_limited" if rows.has(BASELINE):
            remedy = "That is normal for tensor cores"
        case "cache_resident" if {"rotate", "cold"}.intersection(rows["timer"]):
            remedy = (
                "Go by this run's rotate or cold times, unless your program also reuses this data at once"
            )
        case "launch_bound" if _has_larger_size_without(code, rows):
            remedy = "The largest or slowest point of this run does not have this warning"
        case _:
            remedy = kind.remedy
    return str(kind._replace(remedy=remedy))


def _has_larger_size_without(code: str, rows: Rows) -> bool:
    """Return whether each task with this warning has a larger row without it, by stated work or else by time."""
    largest: dict[tuple[str, bool], list[float]] = {}
    columns = (rows[key] for key in ("task", "warnings", TIME, *WORK_COLUMNS))
    for task, codes, time_s, *work in zip(*columns, strict=True):
        key, size = (
            (task, code in (codes or ())),
            [amount or 0 for amount in (work if any(work) else [time_s])],
        )
        largest[key] = max(largest.get(key, []), size)
    return all(largest.get((task, False), []) > size for (task, warned), size in largest.items() if warned)


def mixed_sources(points: Sequence[PooledPoint]) -> Iterator[str]:
    """Yield a notice for each task whose rows in one run come from several versions of its source."""
    for (task, run, _), members in group_by(points, lambda point: point.key(("task", "run", GIT))).items():
        sources = [source for source in distinct(members, "source_hash") if source]
        if len(sources) > 1:
            yield (
                f"the rows of {units.format_value(task)} in {units.format_value(run)} come from {len(sources)} "
                "versions of its source (see source_hash); run the whole grid again to measure it with one"
            )
