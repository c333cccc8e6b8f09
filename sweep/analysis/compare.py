"""Matching the points of two runs, and judging each pair."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sweep.analysis import noise
from sweep.analysis.points import UNKNOWN_CARD, PooledPoint, Rows, by_task, distinct, group_by, pool
from sweep.model import units
from sweep.results import schema

# Worst first. `broken` was ok and now fails; `untimed` has no time on a side for any other reason.
VERDICTS = ("broken", "slower", "faster", "fixed", "unsure", "untimed", "same")
REGRESSIONS = ("broken", "slower")

# These take part in the match only where a side has several points with the same task and axes.
_REFINEMENTS = ("timer_requested", "settings_variant", "device", "pinned_to", "timer")


@dataclass(frozen=True, slots=True)
class Match:
    base: PooledPoint
    new: PooledPoint
    verdict: str
    ratio: float | None = None  # new time over base time
    interval: tuple[float, float] | None = None

    def differences(self) -> dict[str, tuple[Any, Any]]:
        """The card and the timer, where they are known and are not the same on both sides."""
        sides = {
            name: (self.base.labels.get(name), self.new.labels.get(name)) for name in ("device", "timer")
        }
        return {
            name: values
            for name, values in sides.items()
            if values[0] != values[1] and None not in values and UNKNOWN_CARD not in values
        }

    def work_differs(self) -> bool:
        return self.ratio is not None and self.base.work != self.new.work


@dataclass(frozen=True)
class Comparison:
    threshold: float
    pairs: list[Match]
    only_base: list[PooledPoint]
    only_new: list[PooledPoint]
    warnings: list[str]

    @property
    def regressed(self) -> bool:
        return any(pair.verdict in REGRESSIONS for pair in self.pairs)


def compare(base: pa.Table, new: pa.Table, threshold: float = noise.DEFAULT_THRESHOLD) -> Comparison:
    sides = [pool(Rows(table), across_runs=True) for table in (base, new)]
    warnings = [
        *_assume_defaults("BASE", sides[0], sides[1], schema.axis_defaults(new)),
        *_assume_defaults("NEW", sides[1], sides[0], schema.axis_defaults(base)),
    ]
    base_points, new_points = (group_by(points, _identity) for points in sides)
    groups = [
        group
        for identity, points in new_points.items()
        for group in _match(base_points.get(identity, []), points, _REFINEMENTS)
    ]
    if ambiguous := sum(len(before) > 1 or len(after) > 1 for before, after in groups):
        warnings.append(
            f"a side holds several sources for {units.count(ambiguous, 'point')}, and the latest was used; "
            "compare the runs' own folders to choose"
        )
    matches = [(_latest(before), _latest(after)) for before, after in groups]
    comparisons = sum(before.ok and after.ok for before, after in matches)
    pairs = [_judge(before, after, threshold, comparisons) for before, after in matches]
    matched = {point for group in groups for side in group for point in side}
    only_base, only_new = ([point for point in points if point not in matched] for points in sides)
    return Comparison(threshold, pairs, only_base, only_new, [*warnings, *_mismatches(pairs)])


def _identity(point: PooledPoint) -> tuple[str, frozenset[tuple[str, str]]]:
    """As text, since an axis may be an integer in one run and a float or text in the other."""
    conditions = (*_REFINEMENTS, "source_hash")
    axes = ((name, units.as_text(value)) for name, value in point.labels.items() if name not in conditions)
    return point.task, frozenset(axes)


def _assume_defaults(
    side: str, points: list[PooledPoint], others: list[PooledPoint], defaults: dict[str, dict[str, Any]]
) -> Iterator[str]:
    """Points from before a task gained an axis stand for that axis's default."""
    other_tasks = by_task(others)
    for task, members in by_task(points).items():
        for axis, default in defaults.get(task, {}).items():
            if default is None or distinct(members, axis) != [None]:
                continue
            if any(axis in point.labels for point in other_tasks.get(task, [])):
                for point in members:
                    point.labels[axis] = default
                yield (
                    f"{units.setting(task)} has no axis {units.title(axis)} in {side}; "
                    f"its points were matched with the default, {units.setting(default)}"
                )


def _match(
    base: list[PooledPoint], new: list[PooledPoint], refinements: Sequence[str]
) -> Iterator[tuple[list[PooledPoint], list[PooledPoint]]]:
    if not base or not new:
        return
    if not refinements or len(base) == len(new) == 1:
        yield base, new
        return
    name, *rest = refinements
    # A failed point has no timer, and must still meet the point that it was.
    untimed = name == "timer" and None in distinct([*base, *new], name)
    if untimed or len(distinct(base, name)) == len(distinct(new, name)) == 1:
        yield from _match(base, new, rest)
        return
    for value in distinct(new, name):
        before, after = ([p for p in side if p.labels.get(name) == value] for side in (base, new))
        yield from _match(before, after, rest)


def _latest(points: list[PooledPoint]) -> PooledPoint:
    if len(points) == 1:
        return points[0]
    return max(points, key=lambda point: max((t.timestamp() for t in point.values("started_at")), default=0))


def _judge(base: PooledPoint, new: PooledPoint, threshold: float, comparisons: int) -> Match:
    if base.ok and new.failed:
        return Match(base, new, "broken")
    if base.failed and new.ok:
        return Match(base, new, "fixed")
    if base.time_s is None or new.time_s is None:
        return Match(base, new, "untimed")
    base_noise, new_noise = base.uncertainty(), new.uncertainty()
    if base_noise is None or new_noise is None:
        return Match(base, new, "same" if base.time_s == new.time_s else "unsure")
    ratio = new.time_s / base.time_s
    low, high = noise.ratio_interval(ratio, base_noise, new_noise, comparisons)
    limit = 1 + threshold
    if low > 1 and ratio > limit:
        verdict = "slower"
    elif high < 1 and ratio < 1 / limit:
        verdict = "faster"
    else:
        verdict = "same" if 1 / limit <= low and high <= limit else "unsure"
    return Match(base, new, verdict, ratio, (low, high))


def _mismatches(pairs: list[Match]) -> Iterator[str]:
    wording = {"device": ("cards", "on the same model"), "timer": ("timers", "with the same timer")}
    counts = Counter(difference for pair in pairs for difference in pair.differences().items())
    for (name, (before, after)), amount in counts.items():
        what, remedy = wording[name]
        yield (
            f"the {what} differ for {units.count(amount, 'point')} ({units.setting(before)} in BASE, "
            f"{units.setting(after)} in NEW); measure both {remedy} to judge the code alone"
        )
    if amount := sum(pair.work_differs() for pair in pairs):
        yield (
            f"the bytes or items processed differ for {units.count(amount, 'point')}; "
            "the verdicts are on time, not on rate"
        )
