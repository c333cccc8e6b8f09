"""What the terminal and the page both say about points: their names, failures, warnings and sources."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweep.analysis.points import PooledPoint, by_task, dimensions, distinct, fixed_labels, group_by
from sweep.model import units
from sweep.model.warnings import WARNINGS
from sweep.report.text import TextColumn


@dataclass(frozen=True)
class FailureGroup:
    """Points of one task that have no time for the same reason."""

    status: str
    reason: str
    example: str
    points: list[PooledPoint]


def heading(points: Sequence[PooledPoint]) -> str:
    """The task, and the card and settings that all its points share."""
    cards = distinct(points, "device")
    place = f" on {units.setting(cards[0])}" if len(cards) == 1 else ""
    fixed = units.settings(points[0].labels, fixed_labels(points))
    timers = [timer for timer in distinct(points, "timer") if timer]
    if len(timers) == 1 and timers != distinct(points, "timer_requested"):
        fixed += f" (timer used: {units.setting(timers[0])})"
    return f"{units.setting(points[0].task)}{place}{': ' if fixed else ''}{fixed}"


def label_columns(points: Sequence[PooledPoint], names: Iterable[str]) -> list[TextColumn]:
    columns = []
    for name in names:
        values = [point.labels.get(name) for point in points]
        numeric = any(type(value) in (int, float) for value in values)
        columns.append(TextColumn(units.title(name), [units.setting(value) for value in values], numeric))
    return columns


def tally(points: Sequence[PooledPoint]) -> str:
    statuses = Counter(point.status for point in points)
    parts = ", ".join(f"{amount:,} {status}" for status, amount in statuses.most_common())
    return f"{units.count(len(points), 'point')}: {parts}" if points else "no points"


def problems(points: Sequence[PooledPoint]) -> list[FailureGroup]:
    """Failures before skips."""
    found = []
    for task, members in by_task(points).items():
        if untimed := [point for point in members if not point.ok]:
            names = dimensions(members)
            reasons = group_by(untimed, lambda point: (point.status, units.reason(point.first("message"))))
            for (status, reason), alike in reasons.items():
                example = f"{units.setting(task)} {units.settings(alike[0].labels, names)}".strip()
                found.append(FailureGroup(status, reason, example, alike))
    return sorted(found, key=lambda problem: not problem.points[0].failed)


def warnings(points: Sequence[PooledPoint]) -> list[tuple[str, int, str]]:
    """Each code that occurred, on how many points, and what to do about it."""
    counts = Counter(code for point in points for code in point.warnings)
    unknown = "this version of sweep does not know the code."
    return [(code, amount, str(WARNINGS.get(code, unknown))) for code, amount in counts.most_common()]


def mixed_sources(points: Sequence[PooledPoint]) -> Iterator[str]:
    for (task, run), members in group_by(points, lambda point: (point.task, point.labels.get("run"))).items():
        sources = [source for source in distinct(members, "source_hash") if source]
        if len(sources) > 1:
            yield (
                f"the rows of {units.setting(task)} in {units.setting(run)} come from {len(sources)} "
                "versions of its source (see source_hash); run the whole grid again to measure it with one"
            )
