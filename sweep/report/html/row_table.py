"""Encodes the rows of the page's table, with their samples, as JSON within a size limit."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

from sweep.analysis.causes import Cause
from sweep.analysis.points import REQUEST_COLUMNS
from sweep.analysis.rows import BASELINE, ENERGY, MAX_ERROR, RATES, SPEEDUP, TIME, Rows
from sweep.model import units
from sweep.model.columns import COLUMNS_BY_KEY
from sweep.model.identity import GIT, ORIGIN_COLUMNS
from sweep.model.status import FAILED_STATUSES
from sweep.report.describe import unique_title
from sweep.report.html.document import script_json
from sweep.report.html.figure_parts import downsample
from sweep.report.html.row_command import OVERRIDES, Command, RowCommands

MAX_ROWS = 20_000
MAX_BYTES = 12_000_000
MAX_SAMPLES = 500_000
MAX_MESSAGE = 4_000
MAX_CELL = 200
MAX_KERNELS = 20

# Text, or text and the number that it sorts by.
Cell = str | tuple[str, float]
# A label names a row, and a result says how it ended. Both stay in view, and the other columns follow them.
# A detail shows only when its row is selected.
Role = Literal["label", "result", "other", "detail"]

_SHOWN_IF_VARYING = (
    "gpu_name",
    "repeat",
    *(key for key in (*REQUEST_COLUMNS, *ORIGIN_COLUMNS) if key != "device"),
    "host",
)
_KERNEL = ("sweep.registers", "sweep.local_bytes", "sweep.shared_bytes", "sweep.occupancy")
_KERNEL_NAMES, _KERNEL_TIMES = "sweep.kernel_names", "sweep.kernel_times_s"
_PRINTED = "sweep.printed"
# Every other column shows when its row is selected. These are too long, or are shown in another form.
_LEFT_OUT = (
    *("message", "samples_s", "started_at", "sweep.used", "ci_low_s", "ci_high_s", "point_id"),
    *(_KERNEL_NAMES, _KERNEL_TIMES, _PRINTED, OVERRIDES),
)


@dataclass(frozen=True)
class _Column:
    """A column of the page's table, with the function that gives its cell for a row index."""

    title: str
    cell: Callable[[int], Cell]
    role: Role
    names: Sequence[str] = ()  # other names that the filter accepts
    unit: str = ""
    is_list: bool = False
    is_constant: bool = False


@dataclass(frozen=True)
class RowTable:
    """The page's table as JSON, and sentences that say what was left out of it."""

    json: str
    omissions: list[str]
    reason_column: str  # the title of the column that numbers the causes


def row_table(rows: Rows, causes: Sequence[Cause]) -> RowTable:
    """Encode as many rows as fit MAX_BYTES, each with its cells, message, output, commands and samples.

    The rows of each cause get its number, from 1, so that the filter can find them.
    """
    total = len(rows.table)
    reasons = _reasons(rows, causes)
    columns = [*_columns(rows), *[reasons] * bool(causes)] if total else []
    columns.sort(key=lambda column: column.is_constant)
    varying = [column.cell for column in columns if not column.is_constant]
    commands = RowCommands(rows)
    shared: dict[tuple[Command, ...], int] = {}  # each is stored once, and a row holds its position
    wanted = _rows_by_priority(rows)
    sample_limit = _sample_limit([rows.sample_counts[index] for index in wanted])
    samples = rows.table["samples_s"]
    encoded: dict[int, str] = {}
    spent = 0
    for index in wanted:
        kept = downsample(samples[index].as_py() or [], sample_limit)
        detail = [
            units.shorten(rows["message"][index] or "", MAX_MESSAGE),
            _printed(rows, index),
            shared.setdefault(commands.commands(index), len(shared)),
            commands.axes(index),
        ]
        cells = [cell(index) for cell in varying]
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
    described = [
        {"title": c.title, "names": c.names, "role": c.role, "unit": c.unit, "list": c.is_list}
        | ({"constant": c.cell(0)} if c.is_constant else {})
        for c in columns
    ]
    head = f'"columns":{script_json(described)},"commands":{script_json(list(shared))},"total":{total}'
    return RowTable(f'{{{head},"rows":[{body}]}}', omissions, reasons.title)


def filter_term(key: str, value: str) -> str:
    """Return the filter's term for the rows that have this text in a built-in column."""
    text = units.shorten(units.printable(value), MAX_CELL)
    return f"{key}={text if text.isalnum() else json.dumps(text, ensure_ascii=False)}"


def _reasons(rows: Rows, causes: Sequence[Cause]) -> _Column:
    """Return the column that lists the numbers of each row's causes."""
    numbers = defaultdict(list)
    for number, cause in enumerate(causes, 1):
        for point in cause.points:
            for index in point.indices:
                numbers[index].append(str(number))
    title = unique_title("reason", rows)
    return _Column(title, lambda index: ", ".join(numbers.get(index, ())), "detail", is_list=True)


def _printed(rows: Rows, index: int) -> str:
    """Return what a row's point printed, with its control characters escaped."""
    return "\n".join(map(units.printable, (rows[_PRINTED][index] or "").expandtabs().splitlines()))


def _rows_by_priority(rows: Rows) -> list[int]:
    """Return row indices with failures first, and the rest ordered so that any prefix is evenly spaced."""
    status = rows["status"]
    golden_ratio = (math.sqrt(5) - 1) / 2
    order = sorted(range(len(status)), key=lambda i: (status[i] not in FAILED_STATUSES, i * golden_ratio % 1))
    return order[:MAX_ROWS]


def _sample_limit(counts: Sequence[int]) -> int:
    """Return a limit on samples per row that keeps the total within MAX_SAMPLES."""
    limit = max(counts, default=0)
    while sum(min(count, limit) for count in counts) > MAX_SAMPLES:
        limit = limit * 3 // 4
    return limit


def _cell(value: Any, text: str) -> Cell:
    """Return a cell's text, with its numeric sort key if the value is a finite number."""
    sortable = type(value) in (int, float) and math.isfinite(value)
    return (text, float(f"{value:.12g}")) if sortable else units.shorten(text, MAX_CELL)


def _columns(rows: Rows) -> Iterator[_Column]:
    """Yield every column that has a value, the visible ones first."""

    def interval(index: int) -> Cell:
        centre, low, high = (rows[name][index] for name in (TIME, "ci_low_s", "ci_high_s"))
        text = units.relative_error(centre, low, high) if rows.sample_counts[index] > 1 else ""
        return text and _cell(max(centre - low, high - centre) / centre, text)

    def speedup_interval(index: int) -> Cell:
        return units.ratio_range([rows[f"{SPEEDUP}_{end}"][index] for end in ("low", "high")])

    labels = ("task", *rows.axes, *filter(partial(_distinguishes_rows, rows), _SHOWN_IF_VARYING))
    others = ("verified", *RATES, ENERGY, MAX_ERROR, *_KERNEL, *rows.metrics, "warnings")
    roles: dict[str, Role] = dict.fromkeys(labels, "label")
    roles |= dict.fromkeys(("status", TIME, SPEEDUP), "result")
    roles |= dict.fromkeys(others, "other")
    for key in dict.fromkeys([*roles, *COLUMNS_BY_KEY]):
        if key not in _LEFT_OUT and (rows.has(key) or key == "gpu_name"):
            yield _column(rows, key, roles.get(key, "detail"))
            if key == TIME:
                yield _Column(unique_title("interval", rows), interval, "result", unit="fraction")
            if key == SPEEDUP:
                yield _Column(unique_title("95% interval", rows), speedup_interval, "result")
    if any(len(names or ()) > 1 for names in rows[_KERNEL_NAMES]):
        title = unique_title(units.title(_KERNEL_TIMES), rows)
        yield _Column(title, partial(_kernel_times, rows), "detail")


def _kernel_times(rows: Rows, index: int) -> Cell:
    """Return a row's longest kernels, one on each line after its time."""
    names = rows[_KERNEL_NAMES][index] or []
    times = rows[_KERNEL_TIMES][index] or [None] * len(names)
    lines = [
        f"{units.seconds(time)} {units.shorten(units.printable(name), MAX_CELL)}".lstrip()
        for name, time in zip(names[:MAX_KERNELS], times, strict=False)
    ]
    return "\n".join(lines + [f"and {len(names) - MAX_KERNELS} more"] * (len(names) > MAX_KERNELS))


def _distinguishes_rows(rows: Rows, key: str) -> bool:
    """Return whether a column varies in a way that the task and the requested timer do not already show."""
    if key == "source_hash":  # different tasks always differ in it
        return len(set(zip(rows["task"], rows[key], strict=True))) > len(set(rows["task"]))
    is_redundant = key == "timer" and all(
        used in (None, asked) for used, asked in zip(rows[key], rows["timer_requested"], strict=True)
    )
    return not is_redundant and len(set(rows.gpus if key == "gpu_name" else rows[key])) > 1


def _column(rows: Rows, key: str, role: Role) -> _Column:
    """Build the table column for one key of the results."""
    values = rows.gpus if key == "gpu_name" else rows[key]
    is_label = key in rows.axes or key in (GIT, BASELINE)
    write = partial(units.format_label if is_label else units.format_cell, key)

    def cell(value: Any) -> Cell:
        return "" if value is None else _cell(value, write(value))

    is_list = key in COLUMNS_BY_KEY and COLUMNS_BY_KEY[key].kind == "texts"
    cached_cell = cell if is_list else cache(cell)
    title, names, unit = units.title(key), [], ""
    if key in COLUMNS_BY_KEY:
        title, names = unique_title(title, rows), [key, unique_title(COLUMNS_BY_KEY[key].name, rows)]
        unit = COLUMNS_BY_KEY[key].unit
    is_constant = role == "detail" and values.count(values[0]) == len(values)
    return _Column(title, lambda index: cached_cell(values[index]), role, names, unit, is_list, is_constant)
