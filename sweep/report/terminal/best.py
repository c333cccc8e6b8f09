"""`sweep best`: choosing the axes, and its table and JSON."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from sweep.analysis.best import Ranking, rank
from sweep.analysis.points import PooledPoint, Rows, by_task, distinct, group_by, pool, varies
from sweep.errors import UsageError, suggest
from sweep.model import units
from sweep.model.identity import CONDITIONS
from sweep.report import describe
from sweep.report.text import Line, TextColumn, show, table_lines
from sweep.results import schema
from sweep.results.files import replacing

JSON_VERSION = 1
MARGINS = "Next and default: how much longer the second fastest and the task's default take."
TIES = "A tie is within the noise of the best, and names only what differs from it."

log = logging.getLogger(__name__)


def find_best(table: pa.Table, over: Sequence[str]) -> list[Ranking]:
    rows = Rows(table)
    axes = list(dict.fromkeys(_axis_named(word, rows.axes) for word in over))
    defaults = schema.axis_defaults(table)
    rankings = []
    for task, points in by_task(pool(rows, across_runs=True)).items():
        if own := [axis for axis in axes if distinct(points, axis) != [None]]:
            rankings += rank(points, own, defaults.get(task, {}))
        else:
            log.warning("%s has none of those axes; leaving it out", units.setting(task))
    return rankings


def _axis_named(word: str, axes: list[str]) -> str:
    matches = [word] if word in axes else [axis for axis in axes if axis.casefold() == word.casefold()]
    if len(matches) != 1:
        remedy = suggest(word, axes) if axes else "its tasks have no axes to choose among"
        raise UsageError(f"the run has no axis '{units.printable(word)}'; {remedy}")
    return matches[0]


def ranking_columns(rankings: Sequence[Ranking], max_ties: int | None = None) -> list[TextColumn]:
    """For rankings of one task. What all of them share gets no column, and belongs in a heading."""
    leaders = [ranking.winner or ranking.points[0] for ranking in rankings]
    rates = [units.rate(p.pooled("bytes_per_second"), p.pooled("items_per_second")) for p in leaders]
    winners = [_choice(r.winner, r.contested or r.over) if r.winner else "none is ok" for r in rankings]
    chosen = {name for ranking in rankings for name in ranking.contested or ranking.over}
    labels = [n for n in (*rankings[0].group, *rankings[0].over) if n not in chosen and varies(leaders, n)]
    return [
        *describe.label_columns(leaders, labels),
        TextColumn("best", winners),
        TextColumn("time", [units.seconds(point.time_s) for point in leaders], numeric=True),
        TextColumn("rate", rates, numeric=True),
        TextColumn(
            "of peak", [units.share(point.pooled("peak_fraction")) for point in leaders], numeric=True
        ),
        TextColumn("next", [units.change(r.ratio(r.runner_up)) for r in rankings], numeric=True),
        TextColumn("default", [_default_margin(ranking) for ranking in rankings], numeric=True),
        TextColumn("notes", [", ".join(_notes(ranking)) for ranking in rankings]),
        TextColumn("ties", [_ties(ranking, max_ties) for ranking in rankings]),
    ]


def _choice(point: PooledPoint, over: Sequence[str]) -> str:
    """Names every axis, even one that the task did not have when the point was measured."""
    return units.settings(dict.fromkeys(over) | point.labels, over)


def _default_margin(ranking: Ranking) -> str:
    if ranking.default is None:
        return "not run"
    if ranking.default is ranking.winner:
        return "is best" if ranking.contested else ""
    return units.change(ranking.ratio(ranking.default)) if ranking.default.ok else ranking.default.status


def _notes(ranking: Ranking) -> list[str]:
    return [*ranking.caveats(), *(ranking.winner.warnings if ranking.winner else ())]


def _ties(ranking: Ranking, limit: int | None) -> str:
    shown = ranking.ties[:limit]
    pairs = ((ranking.ranked[0], point) for point in shown)
    names = [_choice(pair[1], [n for n in ranking.over if varies(pair, n)] or ranking.over) for pair in pairs]
    if len(ranking.ties) > len(shown):
        names.append(f"{len(ranking.ties) - len(shown):,} more")
    return "; ".join(names)


def print_best(rankings: Sequence[Ranking]) -> None:
    show(_lines(rankings))


def _lines(rankings: Sequence[Ranking]) -> Iterator[Line]:
    shown = [ranking for ranking in rankings if ranking.contested or not ranking.winner]
    if not any(ranking.winner for ranking in shown):
        shown = list(rankings)
    for members in group_by(shown, lambda ranking: ranking.points[0].task).values():
        yield describe.heading([point for ranking in members for point in ranking.points]), "bold"
        yield from table_lines(ranking_columns(members), ["" if r.winner else "red" for r in members])
        yield "", ""
    if lone := len(rankings) - len(shown):
        yield f"Not listed: {units.count(lone, 'group')} in which only one setting was run.", "dim"
    yield MARGINS, "dim"
    yield TIES if any(r.ties for r in shown) else "No setting ties with a winner within the noise.", "dim"


def write_winners(rankings: Sequence[Ranking], path: Path) -> None:
    """Groups without an ok point are left out, so that a build never reads a setting that failed."""
    winners = [_entry(ranking, ranking.winner) for ranking in rankings if ranking.winner]
    with replacing(path) as file:
        file.write(
            json.dumps({"format_version": JSON_VERSION, "winners": winners}, indent=2).encode() + b"\n"
        )


def _entry(ranking: Ranking, winner: PooledPoint) -> dict[str, Any]:
    others = [name for name in (*winner.rows.axes, *CONDITIONS) if name not in (*ranking.over, "device")]
    return {
        "task": winner.task,
        "device": winner.first("device"),
        "gpu_name": winner.first("gpu_name"),
        "timer": winner.labels.get("timer"),
        "source_hash": winner.labels.get("source_hash"),
        "group": _values(winner, others),
        "best": _values(winner, ranking.over),
        "time_s": winner.time_s,
        "bytes_per_second": winner.pooled("bytes_per_second"),
        "peak_fraction": winner.pooled("peak_fraction"),
        "next": _values(ranking.runner_up, ranking.over) if ranking.runner_up else None,
        "next_ratio": ranking.ratio(ranking.runner_up),
        "default_ratio": ranking.ratio(ranking.default),
        "ties": [_values(point, ranking.over) for point in ranking.ties],
        "notes": _notes(ranking),
    }


def _values(point: PooledPoint, names: Sequence[str]) -> dict[str, Any]:
    """JSON has no infinity, so such a value becomes text."""
    values = {name: point.labels[name] for name in names if name in point.labels}
    return {n: str(v) if isinstance(v, float) and not math.isfinite(v) else v for n, v in values.items()}
