"""Describes a comparison in words and as tables, for both the terminal and the page."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from sweep.analysis.compare import REGRESSIONS, VERDICTS, Comparison, Match, Verdict
from sweep.analysis.noise import CONFIDENCE
from sweep.analysis.points import PooledPoint, by_task, dimensions, group_by
from sweep.analysis.rows import SPEEDUP
from sweep.model import units
from sweep.report import describe
from sweep.report.text import TextColumn


def tables(
    comparison: Comparison, shown: Sequence[Match]
) -> Iterator[tuple[str, list[Match], list[TextColumn]]]:
    """Yield the heading, the matches and the table columns of each task that has a match in `shown`."""
    of_task = group_by(shown, lambda match: match.new.task)
    for task, everything in by_task(match.new for match in comparison.matches).items():
        if matches := of_task.get(task):
            yield (
                describe.heading(everything),
                matches,
                columns(matches, dimensions(everything), comparison.is_paired),
            )


def columns(matches: Sequence[Match], names: Sequence[str], is_paired: bool) -> list[TextColumn]:
    """Return the table columns of one task's matches, which the labels `names` distinguish."""
    found = [
        *describe.label_columns([match.new for match in matches], names),
        *(_pair_columns if is_paired else _run_columns)(matches),
        TextColumn("verdict", [match.verdict for match in matches], style="verdict"),
        TextColumn("notes", [", ".join(_notes(match)) for match in matches], style="prose"),
    ]
    return describe.table(found, matches[0].new.rows)


def _run_columns(matches: Sequence[Match]) -> Iterator[TextColumn]:
    """Yield the columns of a comparison of two runs: both times, their ratio and its interval."""
    cells_by_title = {
        "base": (outcome(match.base) for match in matches if match.base),
        "new": (outcome(match.new) for match in matches),
        "new/base": (units.ratio(match.ratio) for match in matches),
        "interval": (units.ratio_range(match.interval) for match in matches),
    }
    for title, cells in cells_by_title.items():
        # Interning saves memory, since most cells of a large run repeat.
        yield TextColumn(title, list(map(sys.intern, map(str, cells))), numeric=True)


def _pair_columns(matches: Sequence[Match]) -> Iterator[TextColumn]:
    """Yield the columns of a comparison with baselines: the speed-up, its interval and both times."""
    points = [match.new for match in matches]
    yield describe.value_column(points, SPEEDUP)
    yield TextColumn("interval", list(map(speedup_range, matches)), numeric=True)
    yield TextColumn("time", list(map(outcome, points)), numeric=True)
    yield describe.value_column(points, "sweep.baseline_s")


def speedup_range(match: Match) -> str:
    """Format the interval of a pair's speed-up, which is the inverse of its ratio."""
    return units.ratio_range([1 / end for end in reversed(match.interval or ())])


def outcome(point: PooledPoint) -> str:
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


def unmatched(comparison: Comparison) -> list[tuple[str, list[PooledPoint]]]:
    """Return the name and the unmatched points of each run that has any."""
    sides = (("BASE", comparison.only_base), ("NEW", comparison.only_new))
    return [(side, points) for side, points in sides if points]


def counts(matches: Sequence[Match]) -> str:
    found = Counter(match.verdict for match in matches)
    return ", ".join(f"{found[verdict]:,} {verdict}" for verdict in VERDICTS if found[verdict])


def context(comparison: Comparison) -> Iterator[str]:
    """Yield sentences on how the runs' versions differ and, for pairs, on the mean speed-up."""
    if comparison.differences:
        changes = "; ".join(f"{what} {base} -> {new}" for what, base, new in comparison.differences)
        yield f"The runs differ in: {changes}."
    if comparison.is_paired:
        yield from describe.speedup_sentences([match.new for match in comparison.matches])


def summary(comparison: Comparison) -> str:
    """Return the overall result: whether anything regressed, and the count of each verdict."""
    if not comparison.matches:
        return "No point is in both runs."
    failures = comparison.new_failures
    result = "Unfinished, with" if comparison.unmeasured_rows else "No regression found in"
    if worse := len(failures) + sum(match.verdict in REGRESSIONS for match in comparison.matches):
        result = f"Regression in {worse:,} of"
    sentences = [
        f"{result} {units.count(len(comparison.matches) + len(failures), 'point')} "
        f"at a threshold of {100 * comparison.threshold:g}%: {counts(comparison.matches)}.",
        *(f"{len(points):,} only in {side}." for side, points in unmatched(comparison)),
    ]
    if failures:
        sentences.append(f"{units.count(len(failures), 'new point')} failed.")
    if comparison.unmeasured_rows:
        sentences.append(
            f"The run stopped {units.count(comparison.unmeasured_rows, 'row')} short of its plan; resume it."
        )
    return " ".join(sentences)


def legend(comparison: Comparison) -> Iterator[str]:
    """Yield the sentences that explain the intervals, the ratios and the verdict "unsure", where those appear."""
    if any(match.interval for match in comparison.matches):
        allowance = "" if comparison.is_paired else "allow for noise between runs, and "
        yield f"The intervals {allowance}all hold with {CONFIDENCE:.0%} confidence."
    if any(match.gpus.ratio != 1 for match in comparison.matches):
        yield "The times are as measured, and the ratios are corrected for the measured differences between GPUs."
    if any(m.verdict == Verdict.UNSURE and not m.gpus_may_explain_change() for m in comparison.matches):
        where = "" if comparison.is_paired else " in both runs"
        yield f"An unsure point may have moved past the threshold; repeats=5{where} may settle it."
