"""Prints the output of `sweep best`."""

from collections.abc import Hashable, Iterator, Sequence

from sweep.analysis.findings import explain_limits, explain_rankings
from sweep.analysis.points import group_by
from sweep.analysis.ranking import Ranking
from sweep.model import units
from sweep.report import describe
from sweep.report.text import Line, show, table_lines
from sweep.report.winners import TIES_NOTE, margins_legend, ranking_columns


def print_best(rankings: Sequence[Ranking]) -> None:
    show(_lines(rankings) if rankings else [])


def _table_key(ranking: Ranking) -> Hashable:
    """Return the key that puts rankings with the same task, axes and objective into one table."""
    task = None if "task" in ranking.over else ranking.points[0].task
    return task, tuple(ranking.over), tuple(ranking.group), ranking.by


def _lines(rankings: Sequence[Ranking]) -> Iterator[Line]:
    """Yield the styled lines of the winners' tables, with their findings, warnings and legends."""
    shown = [ranking for ranking in rankings if ranking.varied_axes or not ranking.winner]
    if not any(ranking.winner for ranking in shown):
        shown = list(rankings)
    for members in group_by(shown, _table_key).values():
        yield describe.heading([point for ranking in members for point in ranking.points]), "bold"
        yield from table_lines(ranking_columns(members), ["" if r.winner else "red" for r in members])
        yield from ((finding, "yellow") for finding in (*explain_limits(members), *explain_rankings(members)))
        yield "", ""
    winners = [point for ranking in shown for point in ranking.winning_points()]
    yield from ((f"{code}: {remedy}", "yellow") for code, _, remedy in describe.warnings(winners))
    if unlisted := len(rankings) - len(shown):
        yield f"Not listed: {units.count(unlisted, 'group')} in which only one setting was run.", "dim"
    yield from ((margins_legend(by), "dim") for by in dict.fromkeys(ranking.by for ranking in shown))
    yield (
        TIES_NOTE if any(r.ties() for r in shown) else "No setting ties with a winner within the noise.",
        "dim",
    )
