"""Prints the output of `sweep compare`, as text for a terminal or as Markdown for a pull request."""

from collections.abc import Iterator, Sequence

from sweep.analysis.compare import REGRESSIONS, VERDICTS, Comparison, Match, Verdict
from sweep.analysis.points import PooledPoint, by_task
from sweep.analysis.roles import sort_by_shape
from sweep.model import units
from sweep.model.identity import CONDITION_COLUMNS
from sweep.report import verdicts
from sweep.report.text import Line, markdown_table, markdown_text, show, table_lines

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
    for side, points in verdicts.unmatched(comparison):
        yield f"Only in {side}, {units.count(len(points), 'point')}:", "bold"
        yield from ((f"  {_full_name(point)}", "red" if point.failed else "") for point in points)
        yield "", ""
    # The worst come last, where a long table leaves them on the screen.
    worst_last = sorted(_by_size(comparison.matches), key=lambda match: -VERDICTS.index(match.verdict))
    for heading, matches, columns in verdicts.tables(comparison, worst_last):
        yield heading, "bold"
        yield from table_lines(columns, [_STYLES.get(match.verdict, "") for match in matches])
        yield "", ""
    yield from ((sentence, "") for sentence in verdicts.context(comparison))
    yield verdicts.summary(comparison), "bold red" if comparison.regressed else "bold"
    yield from ((sentence, "dim") for sentence in verdicts.legend(comparison))


def _markdown(comparison: Comparison) -> Iterator[str]:
    """Yield the Markdown lines of a comparison, with the worst verdicts first and unchanged points collapsed."""
    yield f"**{verdicts.summary(comparison)}**"
    for sentence in verdicts.context(comparison):
        yield from ("", markdown_text(sentence))
    for warning in comparison.warnings:
        yield from ("", f"> Warning: {markdown_text(warning)}")
    worst_first = sorted(comparison.matches, key=lambda match: match.severity)
    shown = sorted(_by_size(worst_first[:MAX_MARKDOWN_ROWS]), key=lambda match: VERDICTS.index(match.verdict))
    yield from _markdown_tables(comparison, [match for match in shown if match.verdict in _CHANGES])
    if rest := [match for match in shown if match.verdict not in _CHANGES]:
        yield from ("", "<details><summary>Points with no clear change</summary>")
        yield from _markdown_tables(comparison, rest)
        yield from ("", "</details>")
    if left_out := worst_first[MAX_MARKDOWN_ROWS:]:
        yield from ("", f"Not listed: {verdicts.counts(left_out)}.")
    for side, points in verdicts.unmatched(comparison):
        yield from ("", f"Only in {side}, {units.count(len(points), 'point')}:", "")
        listed = sorted(points, key=lambda point: not point.failed)[:MAX_MARKDOWN_UNMATCHED]
        yield from (f"- {markdown_text(_full_name(point))}" for point in listed)
        if len(points) > len(listed):
            yield f"- and {len(points) - len(listed):,} more"
    yield from ("", " ".join(verdicts.legend(comparison)))


def _markdown_tables(comparison: Comparison, shown: Sequence[Match]) -> Iterator[str]:
    for heading, _, columns in verdicts.tables(comparison, shown):
        yield from ("", f"#### {markdown_text(heading)}", "")
        yield from markdown_table(columns)


def _by_size(matches: Sequence[Match]) -> list[Match]:
    """Group matches by task, and sort each task's matches by shape."""
    of_point = {match.new: match for match in matches}
    return [of_point[point] for points in by_task(of_point).values() for point in sort_by_shape(points)]


def _full_name(point: PooledPoint) -> str:
    """Format a point's task, labels and outcome for the list of unmatched points."""
    settings = units.format_labels(point.labels, [*point.rows.axes, *CONDITION_COLUMNS])
    why = f": {units.failure_reason(point.first('message'))}" if point.failed else ""
    return f"{units.format_value(point.task)} {settings} ({verdicts.outcome(point)}{why})"
