"""From rows to points: repeats pooled, and never across cards, timers or sources."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from sweep.analysis import noise
from sweep.model.identity import CONDITIONS, ORIGINS
from sweep.model.status import FAILED_STATUSES
from sweep.results import schema

CPU = "CPU"
UNKNOWN_CARD = "unknown GPU"

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class Rows(dict[str, list[Any]]):
    """A table's columns as lists, ours by their keys, each converted when it is first asked for."""

    def __init__(self, table: pa.Table) -> None:
        self.table = schema.with_keys(table)
        self.axes = schema.axis_names(table)
        self.metrics = schema.metric_names(table)
        lengths = (chunk.value_lengths().to_pylist() for chunk in table["samples_s"].chunks)
        self.sample_counts: list[int] = [length or 0 for chunk in lengths for length in chunk]

    def __missing__(self, name: str) -> list[Any]:
        self[name] = self.table[name].to_pylist()
        return self[name]


@dataclass(slots=True, eq=False)
class PooledPoint:
    """One setting of a task on one card. It is `ok`, and has a time, only if no repeat failed."""

    task: str
    labels: dict[str, Any]  # the axes, conditions and tie-breakers that are not null
    status: str
    rows: Rows = field(repr=False)
    indices: list[int]  # of the rows that have this status
    time_s: float | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def failed(self) -> bool:
        return self.status in FAILED_STATUSES

    @property
    def card(self) -> str:
        return str(self.labels["device"])

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(code for codes in self.values("warnings") for code in codes))

    @property
    def verified(self) -> bool:
        return all(self.values("verified") or [False])

    @property
    def work(self) -> tuple[int | None, int | None]:
        return self.first("bytes_processed"), self.first("items_processed")

    def key(self, names: Iterable[str]) -> tuple[Any, ...]:
        return tuple(map(self.labels.get, names))

    def first(self, column: str) -> Any:
        return self.rows[column][self.indices[0]]

    def values(self, column: str) -> list[Any]:
        values = self.rows[column]
        return [values[index] for index in self.indices if values[index] is not None]

    def pooled(self, column: str) -> Any:
        """The repeats' common value, else their geometric mean, which keeps rate x time equal to the work."""
        if len(self.indices) == 1:
            return self.first(column)
        values = self.values(column)
        if len(values) < len(self.indices):
            return None
        if len(set(values)) == 1:
            return values[0]
        if isinstance(values[0], str | bool):
            return "varies"
        if column.endswith(("_min", "_max")):  # a metric such as cycles_min stays an extreme
            return min(values) if column.endswith("_min") else max(values)
        if min(values) <= 0:
            return sum(values) / len(values)
        return math.exp(sum(map(math.log, values)) / len(values))

    def interval(self) -> tuple[float, float] | tuple[None, None]:
        """The span of the repeats' intervals. A lone sample has none."""
        lows, highs = self.values("ci_low_s"), self.values("ci_high_s")
        if not self.ok or not lows or sum(self.rows.sample_counts[index] for index in self.indices) < 2:
            return None, None
        return min(lows), max(highs)

    def uncertainty(self) -> noise.Uncertainty | None:
        """None when a time is zero, where a ratio means nothing."""
        medians = self.values("median_s")
        if not self.time_s or min(medians) <= 0:
            return None
        rows = self.rows
        errors = [
            noise.sampling_error(
                rows["median_s"][i], rows["ci_low_s"][i], rows["ci_high_s"][i], rows.sample_counts[i]
            )
            for i in self.indices
        ]
        floor = noise.noise_floor(self.time_s, self.labels.get("timer"), on_cpu=self.card == CPU)
        return noise.uncertainty(medians, errors, floor)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def split(points: Iterable[PooledPoint], names: Sequence[str]) -> list[list[PooledPoint]]:
    return list(group_by(points, lambda point: point.key(names)).values())


def by_task(points: Iterable[PooledPoint]) -> dict[str, list[PooledPoint]]:
    return group_by(points, lambda point: point.task)


def distinct(points: Iterable[PooledPoint], name: str) -> list[Any]:
    return list(dict.fromkeys([point.labels.get(name) for point in points]))


def varies(points: Sequence[PooledPoint], name: str) -> bool:
    first = points[0].labels.get(name)
    return any(point.labels.get(name) != first for point in points)


def dimensions(points: Sequence[PooledPoint]) -> list[str]:
    """The labels that vary among one task's points, and are enough to tell them apart."""
    names = [name for name in (*points[0].rows.axes, *CONDITIONS) if varies(points, name)]
    told_apart = len({point.key(names) for point in points})
    for name in ORIGINS:
        if told_apart < len(points) and (more := len({p.key([*names, name]) for p in points})) > told_apart:
            names.append(name)
            told_apart = more
    return names


def fixed_labels(points: Sequence[PooledPoint]) -> list[str]:
    """The axes and conditions, but for the card, on which all these points agree."""
    names = (name for name in (*points[0].rows.axes, *CONDITIONS) if name != "device")
    return [name for name in names if name in points[0].labels and not varies(points, name)]


def card_names(rows: Rows) -> list[str]:
    """For each row. One that crashed may lack a name, and takes the only one that it can have had."""
    places = list(zip(rows["run"], rows["device"], rows["pinned_to"], strict=True))
    seen = defaultdict(set)
    for place, name in zip(places, rows["gpu_name"], strict=True):
        if name:
            seen[place].add(name)
    only = {place: names.pop() for place, names in seen.items() if len(names) == 1}
    return [
        CPU if place[1] == "cpu" else name or only.get(place, UNKNOWN_CARD)
        for place, name in zip(places, rows["gpu_name"], strict=True)
    ]


def pool(rows: Rows, *, across_runs: bool = False) -> list[PooledPoint]:
    """In the table's order. With `across_runs`, the same point in several runs counts as repeats."""
    names = [*rows.axes, "timer_requested", "settings_variant", "pinned_to"]
    if not across_runs:
        names.append("run")
    identities = list(zip(rows["task"], rows["device"], *(rows[name] for name in names), strict=True))
    cards = card_names(rows)
    points = []
    for (task, _, *values), indices in group_by(range(len(identities)), identities.__getitem__).items():
        labels = {name: value for name, value in zip(names, values, strict=True) if value is not None}
        for (card, source, timer), alike in _split_repeats(rows, cards, indices).items():
            origin = {"device": card, "source_hash": source, "timer": timer}
            known = {name: value for name, value in origin.items() if value is not None}
            points.append(_point(rows, task, labels | known, alike))
    return points


def _split_repeats(rows: Rows, cards: list[str], indices: list[int]) -> dict[tuple[Any, ...], list[int]]:
    """By card, source and timer. A row without a time joins every group that it may belong to."""
    status, sources, timers = rows["status"], rows["source_hash"], rows["timer"]
    timed = (index for index in indices if status[index] == "ok")
    groups: dict[tuple[Any, ...], list[int]] = group_by(timed, lambda i: (cards[i], sources[i], timers[i]))
    for index in (index for index in indices if status[index] != "ok"):
        card, source = cards[index], sources[index]
        homes = [key for key in groups if card in (key[0], UNKNOWN_CARD) and source in (key[1], None)]
        for key in homes or [(card, source, None)]:
            groups.setdefault(key, []).append(index)
    return groups


def _point(rows: Rows, task: str, labels: dict[str, Any], indices: list[int]) -> PooledPoint:
    statuses = rows["status"]
    status = statuses[indices[0]]
    if len(indices) > 1:
        seen = {statuses[index] for index in indices}
        status = next((word for word in (*FAILED_STATUSES, "ok") if word in seen), status)
        indices = [index for index in indices if statuses[index] == status]
    point = PooledPoint(task, labels, status, rows, indices)
    if point.ok:
        point.time_s = point.pooled("median_s")
    return point
