"""Formats the winners of rankings as a table, and stores them as JSON."""

import json
import logging
import math
import uuid
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from sweep.analysis.best import Ranking
from sweep.analysis.constraints import constraints_of
from sweep.analysis.points import PooledPoint, split, varies
from sweep.analysis.rows import BASELINE, ENERGY, FLOP_RATE, MAX_ERROR, SPEEDUP, TIME
from sweep.model import units
from sweep.model.autotune import CONFIG
from sweep.model.columns import COLUMNS_BY_KEY
from sweep.model.identity import CONDITION_COLUMNS
from sweep.model.status import Status
from sweep.report import describe
from sweep.report.text import TextColumn
from sweep.results.files import atomic_write
from sweep.results.ownership import require_replaceable
from sweep.results.tuned_problems import as_labels

JSON_VERSION = 1
_OPEN_TIES = 2
TIES_NOTE = "A tie is within the noise of the best, and names only what differs from it."

log = logging.getLogger(__name__)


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
        *describe.label_columns(representatives, labels),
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
    return units.format_labels(dict.fromkeys(over) | point.labels, over)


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


def winner_entries(rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    """Return each winner as a JSON entry. A ranking without one is left out, so no build uses a failed setting."""
    return [_entry(ranking, ranking.winner) for ranking in rankings if ranking.winner]


def wrong_entries(rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    """Return a JSON entry for each problem that has wrong settings, so that `best_setting` avoids them near it."""
    entries = []
    for ranking in rankings:
        wrong = [p for p in ranking.points if p.status == Status.WRONG and "outdated" not in p.warnings]
        if wrong:
            entry = entry_head(ranking, wrong[0])
            del entry["best"], entry["by"]
            entries.append(entry | {"settings": [json_setting(point, ranking.over) for point in wrong]})
    return entries


def write_winners(rankings: Sequence[Ranking], path: Path) -> None:
    """Write the rankings' winners to a JSON file, replacing its contents."""
    write_entries(winner_entries(rankings), path, wrong_entries(rankings))


def update_winners(path: Path, rankings: Sequence[Ranking], new: Sequence[Ranking]) -> int:
    """Add the `new` winners to a JSON file, and those of the run's `rankings` that it lacks. Return how many it has.

    Every other entry stays as it is. The entries of a task's latest source come last.
    """
    earlier, new = ([r for r in some if r.winner and r.winner.is_finalist] for some in (rankings, new))
    stored, stored_wrong = _stored_entries(path)
    entries = {_problem_key(entry): entry for entry in stored}
    for entry in winner_entries(earlier):
        entries.setdefault(_problem_key(entry), entry)
    for entry in winner_entries(new):
        key = _problem_key(entry)
        if key in entries and entries[key].get("source_hash") != entry["source_hash"]:
            del entries[key]
        entries[key] = entry
    latest = {ranking.ranked[0].labels.get("source_hash") for ranking in new}  # an edit may have been undone
    ordered = sorted(entries.values(), key=lambda entry: entry.get("source_hash") in latest)
    ranked_sources = {point.labels.get("source_hash") for ranking in rankings for point in ranking.points}
    kept_sources = {entry.get("source_hash") for entry in ordered} - ranked_sources
    kept_wrong = [entry for entry in stored_wrong if entry.get("source_hash") in kept_sources]
    write_entries(ordered, path, [*kept_wrong, *wrong_entries(rankings)])
    return len(entries)


def _problem_key(entry: dict[str, Any]) -> Hashable:
    """Return a key for an entry's problem and GPU that ignores whether the run was pinned to that GPU model."""
    group = {
        name: value
        for name, value in entry["group"].items()
        if (name, value) != ("pinned_to", entry.get("gpu_name"))
    }
    return entry.get("task"), entry.get("device"), entry.get("gpu_name"), as_labels(group)


def _stored_entries(path: Path) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Read the winners and the wrong settings of a file. A damaged file is renamed, and counts as empty."""
    require_replaceable(path)
    if not path.exists() or not path.stat().st_size:
        return [], []
    try:
        content = json.loads(path.read_bytes())
        winners = [{**entry, "group": dict(entry["group"])} for entry in content["winners"]]
        return winners, list(map(dict, content.get("wrong", ())))
    except (ValueError, KeyError, TypeError):
        damaged = path.rename(path.with_name(f"damaged-{uuid.uuid4().hex[:8]}-{path.name}"))
        log.warning(
            "%s is damaged, so it is written anew; the old one is %s",
            units.printable(str(path)),
            damaged.name,
        )
        return [], []


def write_entries(entries: list[dict[str, Any]], path: Path, wrong: Sequence[dict[str, Any]] = ()) -> None:
    content = {"format_version": JSON_VERSION, "winners": entries} | ({"wrong": wrong} if wrong else {})
    text = json.dumps(content, indent=2)
    with atomic_write(path) as file:
        file.write(f"{text}\n".encode())


def entry_head(ranking: Ranking, winner: PooledPoint, across: Sequence[str] = ()) -> dict[str, Any]:
    """Return the keys with which every JSON entry begins: the problem, the best setting and the objective."""
    excluded = (*ranking.over, *across, "device", *["settings_variant"] * winner.is_retimed)
    others = [name for name in (*winner.rows.axes, *CONDITION_COLUMNS) if name not in excluded]
    is_built_in = ranking.by in COLUMNS_BY_KEY and COLUMNS_BY_KEY[ranking.by].name not in (
        *winner.rows.axes,
        *winner.rows.metrics,
    )
    return {
        "task": winner.task,
        "device": winner.first("device"),
        "gpu_name": winner.first("gpu_name"),
        "timer": winner.labels.get("timer"),
        "source_hash": winner.labels.get("source_hash"),
        "group": json_labels(winner, others),
        "best": json_setting(winner, ranking.over),
        "by": COLUMNS_BY_KEY[ranking.by].name if is_built_in else ranking.by,
    }


def entry_constraints(ranked: Sequence[PooledPoint], over: Sequence[str]) -> dict[str, Any]:
    """Return the keys of a JSON entry with which `best_setting` finds a valid setting for another size."""
    constraints = [
        one for one in constraints_of(ranked, over) if one.names_a_size(over) or set(over) >= one.where.names
    ]
    on_sizes = [one for one in constraints if one.names_a_size(over)]
    named = {"task", *(name for one in on_sizes for name in one.where.names)}
    # Settings that agree on the axes of the constraints are valid for the same sizes, so the best stands for all.
    fallbacks = [alike[0] for alike in split(ranked, [name for name in over if name in named])][1:]
    return {
        "constraints": [one.to_json() for one in constraints],
        "fallbacks": [json_setting(point, over) for point in fallbacks] if on_sizes else [],
    }


def _entry(ranking: Ranking, winner: PooledPoint) -> dict[str, Any]:
    """Return the JSON entry that describes one ranking's winner."""
    pair = ranking.winning_pair()
    entry = {
        **entry_head(ranking, winner),
        "value": winner.pooled(ranking.by),
        "time_s": winner.time_s,
        "bytes_per_second": winner.pooled("bytes_per_second"),
        "flops_per_second": winner.pooled(FLOP_RATE),
        "peak_fraction": winner.pooled("peak_fraction"),
        "verified": winner.verified,
        "max_error": winner.pooled(MAX_ERROR),
        "baseline": pair and pair.labels[BASELINE],
        "speedup": pair and pair.pooled(SPEEDUP),
        "next": json_setting(ranking.runner_up, ranking.over) if ranking.runner_up else None,
        "next_ratio": ranking.ratio(ranking.runner_up),
        "default_ratio": ranking.ratio(ranking.default),
        "ties": [json_setting(point, ranking.over) for point in ranking.ties()],
        "notes": ranking.notes(),
        **entry_constraints(ranking.ranked, ranking.over),
    }
    return _json_safe(entry)


def json_setting(point: PooledPoint, over: Sequence[str]) -> dict[str, Any]:
    """Return a point's values of the axes `over` for JSON. A null value is kept only for a tuned axis."""
    tuned = [name for problem in point.problems for name in problem.over]
    tuned += point.rows.tuning_axes.get(point.task, ())
    return _json_safe(
        {name: point.labels.get(name) for name in over if name in point.labels or name in tuned}
    )


def json_labels(point: PooledPoint, names: Sequence[str]) -> dict[str, Any]:
    """Return the named labels that the point has, for JSON."""
    return _json_safe({name: point.labels[name] for name in names if name in point.labels})


def _json_safe(values: dict[str, Any]) -> dict[str, Any]:
    """Replace infinities and NaN with text, since JSON cannot hold them."""
    return {n: str(v) if isinstance(v, float) and not math.isfinite(v) else v for n, v in values.items()}
