"""`sweep compare` as text for a terminal and as Markdown for a pull request."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sweep.analysis.compare import REGRESSIONS, VERDICTS, Comparison, Match
from sweep.analysis.noise import CONFIDENCE
from sweep.analysis.points import PooledPoint, dimensions, group_by
from sweep.model import units
from sweep.model.identity import CONDITIONS
from sweep.report import describe
from sweep.report.text import Line, TextColumn, markdown_table, markdown_text, show, table_lines

# A comment on a pull request has a limit on its length.
MAX_MARKDOWN_ROWS = 100
MAX_MARKDOWN_UNMATCHED = 20

_STYLES = {"broken": "bold red", "slower": "red", "faster": "green", "fixed": "green", "unsure": "yellow"}
_CHANGES = (*REGRESSIONS, "faster", "fixed")


def print_comparison(comparison: Comparison) -> None:
    show(_lines(comparison))


def print_markdown(comparison: Comparison) -> None:
    show((line, "") for line in _markdown(comparison))


def _lines(comparison: Comparison) -> Iterator[Line]:
    for side, points in _unmatched(comparison):
        yield f"Only in {side}, {units.count(len(points), 'point')}:", "bold"
        yield from ((f"  {_full_name(point)}", "") for point in points)
        yield "", ""
    for pairs in group_by(comparison.pairs, lambda pair: pair.new.task).values():
        points = [pair.new for pair in pairs]
        # The worst come last, where a long table leaves them on the screen.
        pairs.sort(key=lambda pair: -VERDICTS.index(pair.verdict))
        yield describe.heading(points), "bold"
        columns = _columns(pairs, dimensions(points))
        yield from table_lines(columns, [_STYLES.get(pair.verdict, "") for pair in pairs])
        yield "", ""
    yield _summary(comparison), "bold red" if comparison.regressed else "bold"
    yield from ((sentence, "dim") for sentence in _legend(comparison))


def _markdown(comparison: Comparison) -> Iterator[str]:
    yield f"**{_summary(comparison)}**"
    for warning in comparison.warnings:
        yield from ("", f"> Warning: {markdown_text(warning)}")
    worst_first = sorted(
        comparison.pairs, key=lambda pair: (VERDICTS.index(pair.verdict), -(pair.ratio or 0))
    )
    shown = worst_first[:MAX_MARKDOWN_ROWS]
    yield from _markdown_tables(comparison, [pair for pair in shown if pair.verdict in _CHANGES])
    if rest := [pair for pair in shown if pair.verdict not in _CHANGES]:
        yield from ("", "<details><summary>Points with no clear change</summary>")
        yield from _markdown_tables(comparison, rest)
        yield from ("", "</details>")
    if left_out := worst_first[MAX_MARKDOWN_ROWS:]:
        yield from ("", f"Not listed: {_verdict_counts(left_out)}.")
    for side, points in _unmatched(comparison):
        yield from ("", f"Only in {side}, {units.count(len(points), 'point')}:", "")
        yield from (f"- {markdown_text(_full_name(point))}" for point in points[:MAX_MARKDOWN_UNMATCHED])
        if len(points) > MAX_MARKDOWN_UNMATCHED:
            yield f"- and {len(points) - MAX_MARKDOWN_UNMATCHED:,} more"
    yield from ("", " ".join(_legend(comparison)))


def _markdown_tables(comparison: Comparison, shown: Sequence[Match]) -> Iterator[str]:
    for task, pairs in group_by(shown, lambda pair: pair.new.task).items():
        points = [pair.new for pair in comparison.pairs if pair.new.task == task]
        yield from ("", f"#### {markdown_text(describe.heading(points))}", "")
        yield from markdown_table(_columns(pairs, dimensions(points)))


def _columns(pairs: Sequence[Match], names: Sequence[str]) -> list[TextColumn]:
    intervals = [" to ".join(map(_ratio, pair.interval or ())) for pair in pairs]
    return [
        *describe.label_columns([pair.new for pair in pairs], names),
        TextColumn("base", [_outcome(pair.base) for pair in pairs], numeric=True),
        TextColumn("new", [_outcome(pair.new) for pair in pairs], numeric=True),
        TextColumn("new/base", [_ratio(pair.ratio) for pair in pairs], numeric=True),
        TextColumn("interval", intervals, numeric=True),
        TextColumn("verdict", [pair.verdict for pair in pairs]),
        TextColumn("notes", [", ".join(_notes(pair)) for pair in pairs]),
    ]


def _ratio(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if 0.01 <= value < 1000 else f"{value:.2g}"


def _outcome(point: PooledPoint) -> str:
    return units.seconds(point.time_s) if point.ok else point.status


def _notes(pair: Match) -> Iterator[str]:
    for before, after in pair.differences().values():
        yield f"{units.setting(before)} -> {units.setting(after)}"
    if pair.work_differs():
        yield "work differs"
    if pair.verdict != "same":
        yield from dict.fromkeys([*pair.base.warnings, *pair.new.warnings])
    if not pair.new.ok:
        yield units.reason(pair.new.first("message"))


def _unmatched(comparison: Comparison) -> list[tuple[str, list[PooledPoint]]]:
    sides = (("BASE", comparison.only_base), ("NEW", comparison.only_new))
    return [(side, points) for side, points in sides if points]


def _full_name(point: PooledPoint) -> str:
    settings = units.settings(point.labels, [*point.rows.axes, *CONDITIONS])
    return f"{units.setting(point.task)} {settings} ({_outcome(point)})"


def _verdict_counts(pairs: Sequence[Match]) -> str:
    counts = Counter(pair.verdict for pair in pairs)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict])


def _summary(comparison: Comparison) -> str:
    if not comparison.pairs:
        return "No point is in both runs."
    outcome = "Regression" if comparison.regressed else "No regression found"
    alone = "".join(f" {len(points):,} only in {side}." for side, points in _unmatched(comparison))
    return (
        f"{outcome} in {units.count(len(comparison.pairs), 'point')} at a threshold of "
        f"{100 * comparison.threshold:g}%: {_verdict_counts(comparison.pairs)}.{alone}"
    )


def _legend(comparison: Comparison) -> Iterator[str]:
    if any(pair.interval for pair in comparison.pairs):
        yield f"The intervals allow for noise between runs, and all hold with {CONFIDENCE:.0%} confidence."
    if any(pair.verdict == "unsure" for pair in comparison.pairs):
        yield "An unsure point may have moved past the threshold; repeats=5 in both runs may settle it."
