"""Groups points by their failure or warning message, ignoring the numbers in it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweep.analysis.points import PooledPoint, by_task, dimensions, group_by, varies
from sweep.model import units
from sweep.model.status import Status

_NUMBERS = re.compile(r"[-+]?(\d[\w.,+-]*|\bnan\b|\binf\b)( ?[num]?s\b)?")
_MAX_MESSAGE_LINES = 4


@dataclass(frozen=True)
class Cause:
    """Points of one task that have the same status for the same reason."""

    reason: str  # the message of the first point
    points: list[PooledPoint]
    names: list[str]  # the labels that distinguish the task's points

    @property
    def status(self) -> str:
        return self.points[0].status

    @property
    def shared(self) -> list[str]:
        """Return the labels that have one value on all these points, and so may explain the failure."""
        return [
            name for name in self.names if name in self.points[0].labels and not varies(self.points, name)
        ]


def failures(points: Sequence[PooledPoint]) -> list[Cause]:
    """Group the points that are not ok by cause.

    Wrong results come first and skips last. Tasks and statuses alternate, so that none fills a shortened list.
    """
    messages = ((point, units.failure_reason(point.first("message"))) for point in points if not point.ok)
    seen: Counter[tuple[str, str]] = Counter()

    def sort_key(cause: Cause) -> tuple[bool, int, bool]:
        seen[kind := (cause.points[0].task, cause.status)] += 1
        return cause.status == Status.SKIPPED, seen[kind], cause.status != Status.WRONG

    return sorted(_group_by_message(messages, points), key=sort_key)


def warning_messages(points: Sequence[PooledPoint]) -> list[Cause]:
    """Group the ok points by each line of their messages, which give the details of their warnings."""
    if not points or not points[0].rows.has("message"):
        return []
    messages = (
        (point, units.shorten(units.printable(line), 300))
        for point in points
        if point.ok
        for message in point.values("message")
        for line in message.splitlines()[:_MAX_MESSAGE_LINES]
        if line.strip()
    )
    return list(_group_by_message(messages, points))


def _group_by_message(
    messages: Iterable[tuple[PooledPoint, str]], points: Sequence[PooledPoint]
) -> Iterator[Cause]:
    """Group (point, message) pairs by task, status and message, with the message's numbers masked."""
    groups = group_by(messages, lambda one: (one[0].task, one[0].status, _NUMBERS.sub("#", one[1])))
    tasks = {task for task, *_ in groups}
    names = {task: dimensions(members) for task, members in by_task(points).items() if task in tasks}
    for (task, *_), alike in groups.items():
        yield Cause(alike[0][1], list(dict.fromkeys(point for point, _ in alike)), names[task])
