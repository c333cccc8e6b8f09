"""Stores the winners of rankings as JSON, as in best.json."""

import json
import logging
import math
import uuid
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from sweep.analysis.constraints import constraints_of
from sweep.analysis.points import PooledPoint, split
from sweep.analysis.ranking import Ranking
from sweep.analysis.rows import BASELINE, FLOP_RATE, MAX_ERROR, SPEEDUP
from sweep.model import units
from sweep.model.columns import COLUMNS_BY_KEY
from sweep.model.identity import CONDITION_COLUMNS
from sweep.model.status import Status
from sweep.results.files import atomic_write
from sweep.results.ownership import require_replaceable
from sweep.results.tuned_problems import as_labels

JSON_VERSION = 1

log = logging.getLogger(__name__)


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
    earlier, new = ([r for r in some if r.is_won_in_play_off] for some in (rankings, new))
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
