"""The winners of rankings, as a table for the terminal or the page, and as JSON."""

import json
import logging
import math
import uuid
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from sweep.analysis.best import Ranking
from sweep.analysis.points import PooledPoint, varies
from sweep.analysis.rows import BASELINE, ENERGY, FLOP_RATE, MAX_ERROR, SPEEDUP, TIME
from sweep.model import units
from sweep.model.columns import COLUMNS_BY_KEY
from sweep.model.identity import CONDITION_COLUMNS
from sweep.report import describe
from sweep.report.text import TextColumn
from sweep.results.files import atomic_write
from sweep.results.ownership import require_replaceable
from sweep.results.tuned_problems import as_labels

JSON_VERSION = 1
TIES_NOTE = "A tie is within the noise of the best, and names only what differs from it."

log = logging.getLogger(__name__)


def margins_legend(by: str) -> str:
    if by == TIME:
        return "Next and default: how much longer the second fastest and the task's default take."
    return f"The best has the lowest {units.title(by)}. Next and default: how much higher theirs is."


def ranking_columns(rankings: Sequence[Ranking], max_ties: int | None = None) -> list[TextColumn]:
    """A line for each of one task's rankings. What all of them share gets no column, and belongs in a heading."""
    first = rankings[0]
    winners = [ranking.winner for ranking in rankings]
    leaders = [ranking.winner or ranking.points[0] for ranking in rankings]
    pairs = [ranking.winning_pair() if ranking.points[0].is_searched else None for ranking in rankings]
    choices = [_choice(r.winner, r.varied_axes or r.over) if r.winner else "none can win" for r in rankings]
    chosen = {name for ranking in rankings for name in ranking.varied_axes or ranking.over}
    labels = [name for name in (*first.group, *first.over) if name not in chosen and varies(leaders, name)]
    inexact = any(winner and winner.pooled(MAX_ERROR) for winner in winners)
    values = [
        *(describe.value_column(winners, key) for key in (first.by, TIME)),
        *describe.speedup_columns(pairs),
        TextColumn("over", [units.format_value(pair.labels[BASELINE]) if pair else "" for pair in pairs]),
        *describe.rate_columns(winners),
        *(describe.value_column(winners, key) for key in (ENERGY, *[MAX_ERROR] * inexact)),
    ]
    columns = [
        *describe.label_columns(leaders, labels),
        TextColumn("best", choices, style="winner"),
        *{(column.title, column.is_user_defined): column for column in values if any(column.cells)}.values(),
        TextColumn("next", [units.change(r.ratio(r.runner_up)) for r in rankings], numeric=True),
        TextColumn("default", [_default_margin(ranking) for ranking in rankings], numeric=True),
        TextColumn("notes", [", ".join(ranking.notes()) for ranking in rankings], style="prose"),
        TextColumn("ties", [_ties(ranking, max_ties) for ranking in rankings], style="prose"),
    ]
    return describe.table(columns, leaders[0].rows)


def _choice(point: PooledPoint, over: Sequence[str]) -> str:
    """A point's setting of these axes, even one that the task did not have when it was measured."""
    return units.format_labels(dict.fromkeys(over) | point.labels, over)


def _default_margin(ranking: Ranking) -> str:
    if ranking.default is None:
        return "" if "task" in ranking.over else "not run"
    if ranking.default is ranking.winner:
        return "is best" if ranking.varied_axes else ""
    return units.change(ranking.ratio(ranking.default)) if ranking.default.ok else ranking.default.status


def _ties(ranking: Ranking, limit: int | None) -> str:
    ties = ranking.ties()
    pairs = ((ranking.ranked[0], point) for point in ties[:limit])
    names = [_choice(pair[1], [n for n in ranking.over if varies(pair, n)] or ranking.over) for pair in pairs]
    if len(ties) > len(names):
        names.append(f"{len(ties) - len(names):,} more")
    return "; ".join(names)


def winner_entries(rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    """The winners as plain data. A group without one is left out, so that no build reads a failed setting."""
    return [_entry(ranking, ranking.winner) for ranking in rankings if ranking.winner]


def write_winners(rankings: Sequence[Ranking], path: Path) -> None:
    _write_entries(winner_entries(rankings), path)


def update_winners(path: Path, new: Sequence[Ranking], earlier: Sequence[Ranking] = ()) -> int:
    """Store `new` winners, and the `earlier` ones that the file lacks. Returns how many entries it then has.

    Every other entry stays as it is. The entries of a task's latest source come last.
    """
    entries = {_problem_key(entry): entry for entry in _stored_entries(path)}
    for entry in winner_entries(earlier):
        entries.setdefault(_problem_key(entry), entry)
    for entry in winner_entries(new):
        key = _problem_key(entry)
        if key in entries and entries[key].get("source_hash") != entry["source_hash"]:
            del entries[key]
        entries[key] = entry
    _write_entries(list(entries.values()), path)
    return len(entries)


def _problem_key(entry: dict[str, Any]) -> Hashable:
    """Name an entry's problem and GPU, whether or not the run was pinned to that GPU's model."""
    group = {
        name: value
        for name, value in entry["group"].items()
        if (name, value) != ("pinned_to", entry.get("gpu_name"))
    }
    return entry.get("task"), entry.get("device"), entry.get("gpu_name"), as_labels(group)


def _stored_entries(path: Path) -> list[dict[str, Any]]:
    require_replaceable(path)
    if not path.exists() or not path.stat().st_size:
        return []
    try:
        return [
            {**entry, "group": dict(entry["group"])} for entry in json.loads(path.read_bytes())["winners"]
        ]
    except (ValueError, KeyError, TypeError):
        damaged = path.rename(path.with_name(f"damaged-{uuid.uuid4().hex[:8]}-{path.name}"))
        log.warning(
            "%s is damaged, so it is written anew; the old one is %s",
            units.printable(str(path)),
            damaged.name,
        )
        return []


def _write_entries(entries: list[dict[str, Any]], path: Path) -> None:
    text = json.dumps({"format_version": JSON_VERSION, "winners": entries}, indent=2)
    with atomic_write(path) as file:
        file.write(f"{text}\n".encode())


def _entry(ranking: Ranking, winner: PooledPoint) -> dict[str, Any]:
    apart = (*ranking.over, "device", *["settings_variant"] * winner.is_retimed)
    others = [name for name in (*winner.rows.axes, *CONDITION_COLUMNS) if name not in apart]
    pair = ranking.winning_pair()
    is_ours = ranking.by in COLUMNS_BY_KEY and COLUMNS_BY_KEY[ranking.by].name not in (
        *winner.rows.axes,
        *winner.rows.metrics,
    )
    entry = {
        "task": winner.task,
        "device": winner.first("device"),
        "gpu_name": winner.first("gpu_name"),
        "timer": winner.labels.get("timer"),
        "source_hash": winner.labels.get("source_hash"),
        "group": _values(winner, others),
        "best": _setting(winner, ranking.over),
        "by": COLUMNS_BY_KEY[ranking.by].name if is_ours else ranking.by,
        "value": winner.pooled(ranking.by),
        "time_s": winner.time_s,
        "bytes_per_second": winner.pooled("bytes_per_second"),
        "flops_per_second": winner.pooled(FLOP_RATE),
        "peak_fraction": winner.pooled("peak_fraction"),
        "verified": winner.verified,
        "max_error": winner.pooled(MAX_ERROR),
        "baseline": pair and pair.labels[BASELINE],
        "speedup": pair and pair.pooled(SPEEDUP),
        "next": _setting(ranking.runner_up, ranking.over) if ranking.runner_up else None,
        "next_ratio": ranking.ratio(ranking.runner_up),
        "default_ratio": ranking.ratio(ranking.default),
        "ties": [_setting(point, ranking.over) for point in ranking.ties()],
        "notes": ranking.notes(),
    }
    return _finite(entry)


def _setting(point: PooledPoint, over: Sequence[str]) -> dict[str, Any]:
    """Its values of these axes. A null is left out as an axis that the task lacks, unless the task tunes it."""
    tuned = [name for problem in point.problems for name in problem.over]
    tuned += point.rows.tuning_axes.get(point.task, ())
    return _finite({name: point.labels.get(name) for name in over if name in point.labels or name in tuned})


def _values(point: PooledPoint, names: Sequence[str]) -> dict[str, Any]:
    return _finite({name: point.labels[name] for name in names if name in point.labels})


def _finite(values: dict[str, Any]) -> dict[str, Any]:
    """These values with any infinity as text, since JSON has none."""
    return {n: str(v) if isinstance(v, float) and not math.isfinite(v) else v for n, v in values.items()}
