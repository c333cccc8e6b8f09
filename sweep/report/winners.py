"""Formats the winners of rankings as a table."""

from collections.abc import Sequence

from sweep.analysis.points import PooledPoint, varies
from sweep.analysis.ranking import Ranking
from sweep.analysis.rows import BASELINE, ENERGY, MAX_ERROR, TIME
from sweep.model import units
from sweep.model.autotune import CONFIG
from sweep.report import describe
from sweep.report.text import TextColumn

_OPEN_TIES = 2
TIES_NOTE = "A tie is within the noise of the best, and names only what differs from it."


def margins_legend(by: str) -> str:
    """Return the sentence that explains the "next" and "default" columns for the objective `by`."""
    if by == TIME:
        return "Next and default: how much longer the second fastest and the task's default take."
    return f"The best has the lowest {units.title(by)}. Next and default: how much higher theirs is."


def ranking_columns(rankings: Sequence[Ranking], on_page: bool = False) -> list[TextColumn]:
    """Return the columns of a table with one row for each of a task's rankings.

    Labels that all rows share get no column. The page has room for the margins' intervals, folds a long list of
    ties, and shows the pairs in a table of their own.
    """
    first = rankings[0]
    winners = [ranking.winner for ranking in rankings]
    representatives = [ranking.winner or ranking.points[0] for ranking in rankings]
    pairs = [
        ranking.winning_pair() if ranking.points[0].is_searched and not on_page else None
        for ranking in rankings
    ]
    choices = [
        format_setting(r.winner, r.varied_axes or r.over) if r.winner else "none can win" for r in rankings
    ]
    chosen = {name for ranking in rankings for name in ranking.varied_axes or ranking.over}
    labels = [
        name for name in (*first.group, *first.over) if name not in chosen and varies(representatives, name)
    ]
    inexact = any(winner and winner.pooled(MAX_ERROR) for winner in winners)
    omit_default = on_page and not any(ranking.default for ranking in rankings)
    columns = [
        *describe.problem_columns(representatives, labels),
        TextColumn("best", choices, style="winner"),
        *(describe.value_column(winners, key) for key in dict.fromkeys([first.by, TIME])),
        *describe.speedup_columns(pairs),
        TextColumn("over", [units.format_value(pair.labels[BASELINE]) if pair else "" for pair in pairs]),
        *describe.rate_columns(winners),
        *(describe.value_column(winners, key) for key in (ENERGY, *[MAX_ERROR] * inexact) if key != first.by),
        TextColumn("next", [_margin(r, r.runner_up, on_page) for r in rankings], numeric=True),
        TextColumn(
            "default", ["" if omit_default else _default_margin(r, on_page) for r in rankings], numeric=True
        ),
        TextColumn("notes", [", ".join(ranking.notes()) for ranking in rankings], style="prose"),
        ties_column(rankings, on_page),
    ]
    return describe.table(columns, representatives[0].rows)


def format_setting(point: PooledPoint, over: Sequence[str]) -> str:
    """Format a point's values of the axes `over`, including axes that the task lacked when it was measured."""
    text = units.format_labels(dict.fromkeys(over) | point.labels, over)
    return text.removeprefix(f"{CONFIG}=")  # a config names its own parameters


def format_margin(ranking: Ranking, other: PooledPoint) -> str:
    """Format how much worse a setting is than the winner, with the interval, and say if it ties or was dropped."""
    ends = " to ".join(map(units.change, ranking.interval(other) or ()))
    kind = "tie: " if ranking.is_tie(other) else "dropped: " * ("dropped" in other.warnings)
    return f"{kind}{units.change(ranking.ratio(other))}{ends and f' ({ends})'}"


def _margin(ranking: Ranking, other: PooledPoint | None, with_interval: bool) -> str:
    return format_margin(ranking, other) if other and with_interval else units.change(ranking.ratio(other))


def _default_margin(ranking: Ranking, with_interval: bool) -> str:
    """Format how much worse the task's default setting is than the winner, or why that is unknown."""
    if ranking.default is None:
        return "" if {"task", CONFIG}.intersection(ranking.over) else "not run"
    if ranking.default is ranking.winner:
        return "is best" if ranking.varied_axes else ""
    return _margin(ranking, ranking.default, with_interval) if ranking.default.ok else ranking.default.status


def ties_column(rankings: Sequence[Ranking], is_folded: bool) -> TextColumn:
    """Return the column of each ranking's ties. With `is_folded`, all but the first few open on a click."""
    ties = [name_ties(r.ranked[:1] + r.ties(), r.over) for r in rankings]
    cells = ["; ".join(names[:_OPEN_TIES] if is_folded else names) for names in ties]
    return TextColumn(
        "ties", cells, style="prose", folded=[names[_OPEN_TIES:] for names in ties if is_folded]
    )


def name_ties(points: Sequence[PooledPoint], over: Sequence[str]) -> list[str]:
    """Name the settings that tie with the first point's, each by the axes in which it differs."""
    return [
        format_setting(tie, [name for name in over if varies((points[0], tie), name)] or over)
        for tie in points[1:]
    ]
