"""Points grouped by what their messages say, whatever figures these hold."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweep.analysis.points import PooledPoint, by_task, dimensions, group_by, varies
from sweep.model import units
from sweep.model.status import Status

_FIGURES = re.compile(r"[-+]?(\d[\w.,+-]*|\bnan\b|\binf\b)( ?[num]?s\b)?")
_MAX_LINES_OF_A_NOTE = 4


@dataclass(frozen=True)
class Cause:
    """Points of one task that have the same status for the same reason."""

    reason: str  # in the words of the first
    points: list[PooledPoint]
    names: list[str]  # the labels that tell the task's points apart

    @property
    def status(self) -> str:
        return self.points[0].status

    @property
    def shared(self) -> list[str]:
        """The labels on which all these points agree, which may be the cause."""
        return [
            name for name in self.names if name in self.points[0].labels and not varies(self.points, name)
        ]


def failures(points: Sequence[PooledPoint]) -> list[Cause]:
    """Why points have no time. Wrong answers lead and skips end; each task and status gets a turn in between."""
    said = ((point, units.failure_reason(point.first("message"))) for point in points if not point.ok)
    turns: Counter[tuple[str, str]] = Counter()

    def place(cause: Cause) -> tuple[bool, int, bool]:
        turns[kind := (cause.points[0].task, cause.status)] += 1
        return cause.status == Status.SKIPPED, turns[kind], cause.status != Status.WRONG

    return sorted(_causes(said, points), key=place)


def warning_messages(points: Sequence[PooledPoint]) -> list[Cause]:
    """What the messages of ok points add to their warnings."""
    if not points or not points[0].rows.has("message"):
        return []
    said = (
        (point, units.shorten(units.printable(line), 300))
        for point in points
        if point.ok
        for message in point.values("message")
        for line in message.splitlines()[:_MAX_LINES_OF_A_NOTE]
        if line.strip()
    )
    return list(_causes(said, points))


def _causes(said: Iterable[tuple[PooledPoint, str]], points: Sequence[PooledPoint]) -> Iterator[Cause]:
    groups = group_by(said, lambda one: (one[0].task, one[0].status, _FIGURES.sub("#", one[1])))
    tasks = {task for task, *_ in groups}
    names = {task: dimensions(members) for task, members in by_task(points).items() if task in tasks}
    for (task, *_), alike in groups.items():
        yield Cause(alike[0][1], list(dict.fromkeys(point for point, _ in alike)), names[task])
