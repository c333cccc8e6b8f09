"""Prints the output of `sweep best --across`, and formats it for JSON."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sweep.analysis.across import AcrossRanking, Score
from sweep.analysis.noise import GPU_SPREAD
from sweep.analysis.points import group_by, varies
from sweep.model import units
from sweep.report import describe, winners, winners_file
from sweep.report.text import Line, TextColumn, show, table_lines

MAX_TIES_SHOWN = 20


def print_across(
    rankings: Sequence[AcrossRanking], missing: Callable[[AcrossRanking], Iterable[Line]]
) -> None:
    """Print a table for each task. `missing` gives the lines on what a ranking still lacks."""
    show(_lines(rankings, missing))


def _lines(
    rankings: Sequence[AcrossRanking], missing: Callable[[AcrossRanking], Iterable[Line]]
) -> Iterator[Line]:
    for members in group_by(rankings, lambda one: (one.points[0].task, tuple(one.over), one.by)).values():
        yield describe.heading([point for ranking in members for point in ranking.points]), "bold"
        yield from table_lines(_columns(members), ["" if one.winner else "red" for one in members])
        yield from (line for ranking in members for line in missing(ranking))
        yield "", ""
    points = [point for one in rankings if one.winner for point in one.winner.points.values()]
    yield from ((f"{code}: {remedy}", "yellow") for code, _, remedy in describe.warnings(points))
    if any("GPUs differ" in one.notes() for one in rankings):
        yield (
            f"GPUs differ: a tie ran on other GPUs than the best, and GPUs can differ by {GPU_SPREAD:.0%}.",
            "yellow",
        )
    for title in dict.fromkeys(units.title(one.by) for one in rankings if one.winner):
        yield f"Loss: how much higher the {title} is than each problem's best. The mean is geometric.", "dim"
        yield (
            "Next and default: how much higher the mean of the second best and of the task's default is.",
            "dim",
        )
    if any(one.ties for one in rankings):
        yield winners.TIES_NOTE, "dim"


def _format_ties(ranking: AcrossRanking, best: Score) -> str:
    names = winners.name_ties([score.point for score in (best, *ranking.ties)], ranking.over)
    rest = names[MAX_TIES_SHOWN:]
    return "; ".join([*names[:MAX_TIES_SHOWN], *[f"{len(rest):,} more"] * bool(rest)])


def _columns(rankings: Sequence[AcrossRanking]) -> list[TextColumn]:
    """Return the columns of a table with one row for each of a task's rankings."""
    first, representatives = rankings[0], [one.points[0] for one in rankings]
    labels = [n for n in first.problems[0].group if n not in first.across and varies(representatives, n)]

    def column(title: str, cell: Callable[[AcrossRanking, Score], str], numeric: bool = False) -> TextColumn:
        return TextColumn(title, [cell(one, one.winner) if one.winner else "" for one in rankings], numeric)

    choices = [
        winners.format_setting(r.winner.point, r.over) if r.winner else "none can win" for r in rankings
    ]
    columns = [
        *describe.label_columns(representatives, labels),
        TextColumn("problems", [f"{len(one.problems):,}" for one in rankings], numeric=True),
        TextColumn("best", choices),
        column("mean loss", lambda _, best: units.change(best.mean), numeric=True),
        column("worst loss", lambda _, best: units.change(best.ratios[best.worst]), numeric=True),
        column("worst at", lambda one, best: units.format_labels(best.points[best.worst].labels, one.across)),
        column("next", lambda one, _: units.change(one.ratio(one.runner_up)), numeric=True),
        column(
            "default",
            lambda one, best: "is best" if one.default is best else units.change(one.ratio(one.default)),
            numeric=True,
        ),
        TextColumn("notes", [", ".join(one.notes()) for one in rankings]),
        column("ties", _format_ties),
    ]
    return describe.table(columns, representatives[0].rows)


def across_entries(rankings: Sequence[AcrossRanking]) -> list[dict[str, Any]]:
    """Return each winner as a JSON entry. A ranking without one is left out."""
    return [_entry(ranking, ranking.winner) for ranking in rankings if ranking.winner]


def _entry(ranking: AcrossRanking, winner: Score) -> dict[str, Any]:
    over, runner_up = ranking.over, ranking.runner_up
    problems = {
        index: {
            "group": winners_file.json_labels(point, ranking.across),
            "time_s": point.time_s,
            "ratio": winner.ratios[index],
        }
        for index, point in winner.points.items()
    }
    return {
        **winners_file.entry_head(ranking.problems[0], winner.point, ranking.across),
        "across": list(ranking.across),
        "mean_ratio": winner.mean,
        "worst": problems[winner.worst],
        "problems": list(problems.values()),
        "verified": all(point.verified for point in winner.points.values()),
        "next": winners_file.json_setting(runner_up.point, over) if runner_up else None,
        "next_ratio": ranking.ratio(runner_up),
        "default_ratio": ranking.ratio(ranking.default),
        "ties": [winners_file.json_setting(tie.point, over) for tie in ranking.ties],
        "notes": ranking.notes(),
        **winners_file.entry_constraints([score.point for score in ranking.ranked], over),
    }
