"""The rows of the page's table, and their samples, cut to a budget of bytes."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.analysis.points import Rows, card_names
from sweep.model import units

MAX_ROWS = 20_000
MAX_BYTES = 12_000_000
MAX_SAMPLES = 500_000
MAX_MESSAGE = 4_000
MAX_CELL = 200

# Text, or text and the number that it sorts by.
Cell = str | tuple[str, float]

_IF_VARYING = ("repeat", "timer", "settings_variant", "pinned_to", "host", "source_hash", "run")


@dataclass(frozen=True)
class RowTable:
    json: str
    omissions: list[str]


def script_json(value: Any) -> str:
    """Without a `<`, no text can close the script element that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def row_table(rows: Rows) -> RowTable:
    total = len(rows.table)
    columns = _columns(rows)
    wanted = _most_telling(rows)
    sample_limit = _sample_limit([rows.sample_counts[index] for index in wanted])
    samples = rows.table["samples_s"]
    encoded: dict[int, str] = {}
    spent = 0
    for index in wanted:
        kept = _evenly(samples[index].as_py() or [], sample_limit)
        detail = [units.clip(rows["message"][index] or "", MAX_MESSAGE), rows["stop_reason"][index]]
        cells = [cell(index) for cell in columns.values()]
        times = [float(f"{time:.6g}") for time in kept]
        text = script_json([cells, rows["status"][index], *detail, rows.sample_counts[index], times])
        spent += len(text)
        if spent > MAX_BYTES:
            break
        encoded[index] = text
    omissions = []
    if len(encoded) < total:
        omissions.append(
            f"The table holds {len(encoded):,} of {total:,} rows: failures first, the rest evenly spaced."
        )
    if any(rows.sample_counts[index] > sample_limit for index in encoded):
        omissions.append(f"A row shows at most {sample_limit:,} of its samples, evenly spaced.")
    body = ",".join(encoded[index] for index in sorted(encoded))
    return RowTable(
        f'{{"columns":{script_json([units.printable(name) for name in columns])},"rows":[{body}]}}', omissions
    )


def _most_telling(rows: Rows) -> list[int]:
    """In an order of which any first part is a fair choice: failures, then the rest in ever finer steps."""
    status = rows["status"]
    golden_ratio = (math.sqrt(5) - 1) / 2
    order = sorted(range(len(status)), key=lambda i: (status[i] in ("ok", "skipped"), i * golden_ratio % 1))
    return order[:MAX_ROWS]


def _sample_limit(counts: Sequence[int]) -> int:
    limit = max(counts, default=0)
    while sum(min(count, limit) for count in counts) > MAX_SAMPLES:
        limit = limit * 3 // 4
    return limit


def _evenly(samples: list[float], limit: int) -> list[float]:
    if len(samples) <= limit:
        return samples
    return [samples[step * len(samples) // limit] for step in range(limit)]


def _cell(value: Any, text: str) -> Cell:
    sortable = type(value) in (int, float) and math.isfinite(value)
    return (text, float(f"{value:.12g}")) if sortable else units.clip(text, MAX_CELL)


def _columns(rows: Rows) -> dict[str, Callable[[int], Cell]]:
    def column(name: str, show: Callable[[Any], str]) -> Callable[[int], Cell]:
        values = rows[name]
        return lambda index: "" if values[index] is None else _cell(values[index], show(values[index]))

    def interval(index: int) -> Cell:
        centre, low, high = (rows[name][index] for name in ("median_s", "ci_low_s", "ci_high_s"))
        text = units.spread(centre, low, high) if rows.sample_counts[index] > 1 else ""
        return text and _cell(max(centre - low, high - centre) / centre, text)

    def if_filled(name: str, title: str, show: Callable[[Any], str]) -> dict[str, Callable[[int], Cell]]:
        return {title: column(name, show)} if rows.table[name].null_count < len(rows.table) else {}

    cards = card_names(rows)
    columns = {"task": column("task", units.setting)}
    for name in rows.axes:
        columns |= if_filled(name, name, units.setting)
    if len(set(cards)) > 1:
        columns["device"] = lambda index: cards[index]
    for name in ("timer_requested", *_IF_VARYING):
        varies = len(set(rows[name]) - {None}) > 1
        if name == "source_hash":  # different tasks always differ in it
            varies = len(set(zip(rows["task"], rows[name], strict=True))) > len(set(rows["task"]))
        if varies and not (name == "timer_requested" and rows[name] == rows["timer"]):
            columns[name] = column(name, units.setting)
    columns["status"] = column("status", str)
    columns |= if_filled("verified", "verified", lambda verified: "yes" if verified else "no")
    # The spaces keep these titles apart from an axis or a metric named `time`.
    columns |= if_filled("median_s", "median time", units.seconds)
    columns["its interval"] = interval
    columns |= if_filled("bytes_per_second", "byte rate", lambda v: units.quantity(v, units.BYTE_RATES))
    columns |= if_filled("items_per_second", "item rate", lambda v: units.quantity(v, units.ITEM_RATES))
    columns |= if_filled("peak_fraction", "of peak", units.share)
    for name in rows.metrics:
        columns |= if_filled(name, name, units.metric)
    if any(rows["warnings"]):
        columns["warnings"] = column("warnings", ", ".join)
    return columns
