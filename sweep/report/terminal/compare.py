"""Prints the output of `sweep compare`, as text for a terminal or as Markdown for a pull request."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from sweep.analysis.compare import REGRESSIONS, VERDICTS, Comparison, Match, Verdict
from sweep.analysis.noise import CONFIDENCE
from sweep.analysis.points import PooledPoint, by_task, dimensions, group_by
from sweep.analysis.roles import sort_by_shape
from sweep.analysis.rows import SPEEDUP
from sweep.model import units
from sweep.model.identity import CONDITION_COLUMNS
from sweep.report import describe
from sweep.report.text import Line, TextColumn, markdown_table, markdown_text, show, table_lines

# A comment on a pull request has a limit on its length.
MAX_MARKDOWN_ROWS = 100
MAX_MARKDOWN_UNMATCHED = 20

_STYLES = {
    **dict.fromkeys(REGRESSIONS, "red"),
    Verdict.FASTER: "green",
    Verdict.FIXED: "green",
    Verdict.UNSURE: "yellow",
}
_CHANGES = (*REGRESSIONS, Verdict.FASTER, Verdict.FIXED)


def print_comparison(comparison: Comparison) -> None:
    show(_lines(comparison))


def print_markdown(comparison: Comparison) -> None:
    show((line, "") for line in _markdown(comparison))


def _lines(comparison: Comparison) -> Iterator[Line]:
    """Yield the styled terminal lines of a comparison: unmatched points, tables, summary and legend."""
    for side, points in _unmatched(comparison):
        yield f"Only in {side}, {units.count(len(points), 'point')}:", "bold"
        yield from ((f"  {_full_name(point)}", "red" if point.failed else "") for point in points)
        yield "", ""
    # The worst come last, where a long table leaves them on the screen.
    worst_last = sorted(_by_size(comparison.matches), key=lambda match: -VERDICTS.index(match.verdict))
    for heading, matches, columns in _tables(comparison, worst_last):
        yield heading, "bold"
        yield from table_lines(columns, [_STYLES.get(match.verdict, "") for match in matches])
        yield "", ""
    yield from ((sentence, "") for sentence in _context(comparison))
    yield _summary(comparison), "bold red" if comparison.regressed else "bold"
    yield from ((sentence, "dim") for sentence in _legend(comparison))


def _markdown(comparison: Comparison) -> Iterator[str]:
    """Yield the Markdown lines of a comparison, with the worst verdicts first and unchanged points collapsed."""
    yield f"**{_summary(comparison)}**"
    for sentence in _context(comparison):
        yield from ("", markdown_text(sentence))
    for warning in comparison.warnings:
        yield from ("", f"> Warning: {markdown_text(warning)}")
    worst_first = sorted(comparison.matches, key=lambda m: (VERDICTS.index(m.verdict), -(m.ratio or 0)))
    shown = sorted(_by_size(worst_first[:MAX_MARKDOWN_ROWS]), key=lambda match: VERDICTS.index(match.verdict))
    yield from _markdown_tables(comparison, [match for match in shown if match.verdict in _CHANGES])
    if rest := [match for match in shown if match.verdict not in _CHANGES]:
        yield from ("", "<details><summary>Points with no clear change</summary>")
        yield from _markdown_tables(comparison, rest)
        yield from ("", "</details>")
    if left_out := worst_first[MAX_MARKDOWN_ROWS:]:
        yield from ("", f"Not listed: {_verdict_counts(left_out)}.")
    for side, points in _unmatched(comparison):
        yield from ("", f"Only in {side}, {units.count(len(points), 'point')}:", "")
        listed = sorted(points, key=lambda point: not point.failed)[:MAX_MARKDOWN_UNMATCHED]
        yield from (f"- {markdown_text(_full_name(point))}" for point in listed)
        if len(points) > len(listed):
            yield f"- and {len(points) - len(listed):,} more"
    yield from ("", " ".join(_legend(comparison)))


def _markdown_tables(comparison: Comparison, shown: Sequence[Match]) -> Iterator[str]:
    for heading, _, columns in _tables(comparison, shown):
        yield from ("", f"#### {markdown_text(heading)}", "")
        yield from markdown_table(columns)


def _by_size(matches: Sequence[Match]) -> list[Match]:
    """Group matches by task, and sort each task's matches by shape."""
    of_point = {match.new: match for match in matches}
    return [of_point[point] for points in by_task(of_point).values() for point in sort_by_shape(points)]


def _tables(
    comparison: Comparison, shown: Sequence[Match]
) -> Iterator[tuple[str, list[Match], list[TextColumn]]]:
    """Yield the heading, the matches and the table columns of each task that has a match in `shown`."""
    of_task = group_by(shown, lambda match: match.new.task)
    for task, everything in by_task(match.new for match in comparison.matches).items():
        if not (matches := of_task.get(task)):
            continue
        columns = [
            *describe.label_columns([match.new for match in matches], dimensions(everything)),
            *(_pair_columns if comparison.is_paired else _run_columns)(matches),
            TextColumn("verdict", [match.verdict for match in matches]),
            TextColumn("notes", [", ".join(_notes(match)) for match in matches]),
        ]
        yield describe.heading(everything), matches, describe.table(columns, everything[0].rows)


def _run_columns(matches: Sequence[Match]) -> Iterator[TextColumn]:
    """Yield the columns of a comparison of two runs: both times, their ratio and its interval."""
    columns = {
        "base": (_outcome(match.base) for match in matches if match.base),
        "new": (_outcome(match.new) for match in matches),
        "new/base": (units.ratio(match.ratio) for match in matches),
        "interval": (units.ratio_range(match.interval) for match in matches),
    }
    for title, cells in columns.items():
        # Interning saves memory, since most cells of a large run repeat.
        yield TextColumn(title, list(map(sys.intern, map(str, cells))), numeric=True)


def _pair_columns(matches: Sequence[Match]) -> Iterator[TextColumn]:
    """Yield the columns of a comparison with baselines: the speed-up, its interval and both times."""
    points = [match.new for match in matches]
    intervals = [[1 / end for end in reversed(match.interval or ())] for match in matches]
    yield describe.value_column(points, SPEEDUP)
    yield TextColumn("interval", list(map(units.ratio_range, intervals)), numeric=True)
    yield TextColumn("time", list(map(_outcome, points)), numeric=True)
    yield describe.value_column(points, "sweep.baseline_s")


def _outcome(point: PooledPoint) -> str:
    """Format a point's time, or its status if it is not ok."""
    return units.seconds(point.time_s) if point.ok else point.status


def _notes(match: Match) -> Iterator[str]:
    """Yield the notes on one match: changed conditions, warnings, and why it has no ratio."""
    for before, after in match.changed_conditions().values():
        yield f"{units.format_value(before)} -> {units.format_value(after)}"
    if match.gpus_may_explain_change():
        yield "GPUs differ"
    if match.work_differs():
        yield "work differs"
    if match.verdict != Verdict.SAME:
        yield from dict.fromkeys([*(match.base.warnings if match.base else ()), *match.new.warnings])
    if not match.new.ok:
        yield units.failure_reason(match.new.first("message"))
    elif match.base is None and match.ratio is None:
        yield from (units.shorten(" ".join(text.split()), 300) for text in match.new.values("message")[:1])


def _unmatched(comparison: Comparison) -> list[tuple[str, list[PooledPoint]]]:
    """Return the name and the unmatched points of each run that has any."""
    sides = (("BASE", comparison.only_base), ("NEW", comparison.only_new))
    return [(side, points) for side, points in sides if points]


def _full_name(point: PooledPoint) -> str:
    """Format a point's task, labels and outcome for the list of unmatched points."""
    settings = units.format_labels(point.labels, [*point.rows.axes, *CONDITION_COLUMNS])
    why = f": {units.failure_reason(point.first('message'))}" if point.failed else ""
    return f"{units.format_value(point.task)} {settings} ({_outcome(point)}{why})"


def _verdict_counts(matches: Sequence[Match]) -> str:
    counts = Counter(match.verdict for match in matches)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict])


def _context(comparison: Comparison) -> Iterator[str]:
    """Yield sentences on how the runs' versions differ and, for pairs, on the mean speed-up."""
    if comparison.differences:
        changes = "; ".join(f"{what} {base} -> {new}" for what, base, new in comparison.differences)
        yield f"The runs differ in: {changes}."
    if comparison.is_paired:
        yield from describe.speedup_sentences([match.new for match in comparison.matches])


def _summary(comparison: Comparison) -> str:
    """Return the overall result: whether anything regressed, and the count of each verdict."""
    if not comparison.matches:
        return "No point is in both runs."
    outcome = (
        "Regression in"
        if comparison.has_regression
        else "Unfinished, with"
        if comparison.unmeasured_rows
        else "No regression found in"
    )
    sentences = [
        f"{outcome} {units.count(len(comparison.matches), 'point')} "
        f"at a threshold of {100 * comparison.threshold:g}%: {_verdict_counts(comparison.matches)}.",
        *(f"{len(points):,} only in {side}." for side, points in _unmatched(comparison)),
    ]
    if failures := comparison.new_failures:
        sentences.append(f"{units.count(len(failures), 'new point')} failed.")
    if comparison.unmeasured_rows:
        sentences.append(
            f"The run stopped {units.count(comparison.unmeasured_rows, 'row')} short of its plan; resume it."
        )
    return " ".join(sentences)


def _legend(comparison: Comparison) -> Iterator[str]:
    """Yield the sentences that explain the intervals, the ratios and the verdict "unsure", where those appear."""
    if any(match.interval for match in comparison.matches):
        allowance = "" if comparison.is_paired else "allow for noise between runs, and "
        yield f"The intervals {allowance}all hold with {CONFIDENCE:.0%} confidence."
    if any(match.gpus.ratio != 1 for match in comparison.matches):
        yield "The times are as measured, and the ratios are corrected for the measured differences between GPUs."
    if any(m.verdict == Verdict.UNSURE and not m.gpus_may_explain_change() for m in comparison.matches):
        where = "" if comparison.is_paired else " in both runs"
        yield f"An unsure point may have moved past the threshold; repeats=5{where} may settle it."
