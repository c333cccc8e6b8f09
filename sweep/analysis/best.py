"""The best setting of some axes for each setting of the others, and what ties with it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from sweep.analysis import noise
from sweep.analysis.finalists import rank_finalists
from sweep.analysis.points import PooledPoint, by_task, dimensions, distinct, group_by, pool, split, varies
from sweep.analysis.rows import BASELINE, ENERGY, SPEEDUP, TIME, Rows, column_key
from sweep.errors import UsageError, suggest
from sweep.model import units
from sweep.results.tuned_problems import is_retimed

WEAK_CHECKS = ("weak_check", "cache_changed")

log = logging.getLogger(__name__)


class TuningGroup(NamedTuple):
    """The points of one task that were searched in the same way, or else those of its plain grids."""

    over: Sequence[str]
    by: str  # the key of the column that is minimised
    is_search: bool
    points: list[PooledPoint]


@dataclass(frozen=True, slots=True)
class Ranking:
    """One group of points that differ only in the axes `over`."""

    over: Sequence[str]
    group: Sequence[str]  # the labels that tell this group from the others
    by: str  # the key of the column that is minimised
    points: list[PooledPoint]
    ranked: list[PooledPoint]  # a point for each setting that can win, the best first
    default: PooledPoint | None

    @property
    def winner(self) -> PooledPoint | None:
        return self.ranked[0] if self.ranked else None

    @property
    def runner_up(self) -> PooledPoint | None:
        return self.ranked[1] if len(self.ranked) > 1 else None

    @property
    def varied_axes(self) -> list[str]:
        """The axes of `over` that took more than one value in this group."""
        return [name for name in self.over if varies(self.points, name)]

    def ratio(self, other: PooledPoint | None) -> float | None:
        """The value of `other` over the winner's: by time, how many times as long it takes."""
        if other is None or not other.ok or (winner := self.winner) is None:
            return None
        if self.by == TIME and _share_a_reference([winner, other]):
            return float(winner.pooled(SPEEDUP) / other.pooled(SPEEDUP))
        value, best = other.pooled(self.by), winner.pooled(self.by)
        return float(value / best) if _is_number(value) and best > 0 else None

    def ties(self) -> list[PooledPoint]:
        return [other for other in self.ranked[1:] if self.is_tie(other)]

    def is_tie(self, other: PooledPoint) -> bool:
        """Whether a ranked point cannot be told from the winner. After a play-off only a finalist can tie."""
        winner, ratio = self.ranked[0], self.ratio(other)
        pair = (winner, other)
        if other.is_finalist != winner.is_finalist or "dropped" in other.warnings:
            return False
        comparisons = (
            sum(p.is_finalist for p in self.ranked) if winner.is_finalist else len(self.ranked)
        ) - 1
        doubts: list[noise.Uncertainty | None]
        if self.by == ENERGY:
            doubts = [noise.Uncertainty(noise.ENERGY_NOISE**2)] * 2
        elif self.by != TIME:
            return bool(other.pooled(self.by) == winner.pooled(self.by))
        elif _share_a_reference(pair):
            doubts = [point.speedup_uncertainty() for point in pair if not point.is_own_baseline]
        else:
            doubts = [point.uncertainty() for point in pair]
        if ratio and all(doubts):
            return noise.ratio_interval(ratio, list(filter(None, doubts)), comparisons)[0] <= 1
        return (other.interval()[0] or other.time_s or 0) <= (winner.interval()[1] or winner.time_s or 0)

    def winning_points(self) -> list[PooledPoint]:
        """The winner, and whatever else its setting gave in a search."""
        if not (self.winner and self.winner.is_finalist):
            return self.ranked[:1]
        setting = (*self.over, "source_hash")
        return [point for point in self.points if point.key(setting) == self.winner.key(setting)]

    def winning_pair(self) -> PooledPoint | None:
        """The winner as it was timed against the user's baseline."""
        return next((p for p in self.winning_points() if BASELINE in p.labels and not p.is_finalist), None)

    def notes(self) -> list[str]:
        """Reasons to doubt the winner, and its warnings."""
        warnings = dict.fromkeys(code for point in self.winning_points() for code in point.warnings)
        doubts = {
            "unverified": self.winner and not self.winner.verified,
            "weakly verified": self.winner and self.winner.verified and warnings.keys() & WEAK_CHECKS,
            "only setting": not self.varied_axes,
            "timers differ": len(distinct(self.ranked, "timer")) > 1,
            "sources differ": len(distinct(self.ranked, "source_hash")) > len(distinct(self.ranked, "task")),
            "work differs": len({point.work for point in self.ranked}) > 1,
        }
        notes = [doubt for doubt, applies in doubts.items() if applies]
        if failures := len({point.key(self.over) for point in self.points if point.failed}):
            notes.append(f"{failures} failed")
        return [*notes, *warnings]


def find_best(table: pa.Table, over: Sequence[str] = (), by: str | None = None) -> list[Ranking]:
    """Rank a run's points. `over` and `by` are as the user typed them; by default, as the run was tuned."""
    rows = Rows(table)
    axes = list(dict.fromkeys(_axis_named(word, rows.axes) for word in over))
    key = _ranking_column(by, rows) if by else None
    if not axes and not any(rows.tuning_axes.values()):
        among = f", from {', '.join(map(units.printable, rows.axes))}" if rows.axes else ""
        raise UsageError(f"the run declares no tuning axes; name them with --over{among}")
    tasks = by_task(pool(rows, across_runs=True))
    held = {
        task: [axis for axis in rows.axes if distinct(points, axis) != [None]]
        for task, points in tasks.items()
    }
    if "task" in axes:
        # An axis that some tasks lack is part of the choice, or no group would hold two tasks.
        uneven = [axis for axis in rows.axes if len({axis in own for own in held.values()}) > 1]
        everything = [point for points in tasks.values() for point in points]
        return rank(everything, list(dict.fromkeys([*axes, *uneven])), key or TIME)
    rankings = []
    for task, points in tasks.items():
        choices = [
            (members, own, by_key)
            for members, chosen, by_key in _choices(points, axes, key)
            if (own := [axis for axis in chosen if axis in held[task]])
        ]
        rankings += [ranking for choice in choices for ranking in rank(*choice)]
        if not choices:
            lack = "has none of those axes" if axes else "declares no tuning axes"
            log.warning("%s %s; leaving it out", units.format_value(task), lack)
    return rankings


def _choices(
    points: list[PooledPoint], axes: Sequence[str], key: str | None
) -> list[tuple[list[PooledPoint], Sequence[str], str]]:
    """Split one task's points by their axes and objective: the user's where given, else each problem's own."""
    tunings = split_by_tuning(points)
    if not axes:
        return [(one.points, one.over, key or one.by) for one in tunings]
    choices: list[tuple[list[PooledPoint], Sequence[str], str]] = []
    for by, alike in group_by(tunings, lambda one: key or one.by).items():
        members = {point for one in alike for point in one.points}
        choices.append(([point for point in points if point in members], axes, by))
    return choices


def split_by_tuning(points: Sequence[PooledPoint]) -> list[TuningGroup]:
    """Split one task's points by how their problems were tuned. Searches over different axes can share a point."""
    rows = points[0].rows
    declared = tuple(rows.tuning_axes.get(points[0].task, ()))
    found: dict[tuple[tuple[str, ...], str, bool], list[PooledPoint]] = {}
    for point in points:
        searches = [(problem.over, rows.objective(problem.by), True) for problem in point.problems]
        for way in searches or [(declared, TIME, False)]:
            found.setdefault(way, []).append(point)
    return [TuningGroup(*way, members) for way, members in found.items()]


def _axis_named(word: str, axes: list[str]) -> str:
    known = [*axes, "task"]
    matches = [word] if word in known else [axis for axis in known if axis.casefold() == word.casefold()]
    if len(matches) != 1:
        raise UsageError(f"the run has no axis '{units.printable(word)}'; {suggest(word, known)}")
    return matches[0]


def _ranking_column(word: str, rows: Rows) -> str:
    key = column_key(word, [*rows.axes, *rows.metrics])
    rows.restore_numbers(key)
    if key != TIME and not any(map(_is_number, rows[key])):
        remedy = "measure it with energy.time=1s" if key == ENERGY else "choose another column"
        raise UsageError(f"no row has a number in the column '{units.printable(word)}'; {remedy}")
    return key


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def rank(points: Sequence[PooledPoint], over: Sequence[str], by: str = TIME) -> list[Ranking]:
    """A ranking for each setting of the other axes and conditions. A play-off joins its search's group."""
    shared = [*over, "timer", BASELINE]
    if all(variant is None or is_retimed(variant) for variant in distinct(points, "settings_variant")):
        shared.append("settings_variant")
    group = [name for name in dimensions(points) if name not in shared]
    return [_rank_group(members, over, group, by) for members in split(points, group)]


def rank_as_tuned(points: Sequence[PooledPoint]) -> list[Ranking]:
    """Rank one task's points over the axes, and by the objective, that each problem was tuned with."""
    return [ranking for one in split_by_tuning(points) for ranking in rank(one.points, one.over, one.by)]


def _rank_group(points: list[PooledPoint], over: Sequence[str], group: Sequence[str], by: str) -> Ranking:
    if points[0].is_searched:  # after an edit it starts anew, and may never replace the old rows
        points = [point for point in points if "outdated" not in point.warnings] or points
    able = [point for point in points if point.ok and _is_number(point.pooled(by))]
    able.sort(key=lambda point: (point.pooled(by), point.time_s))
    failures = [point for point in points if point.failed]
    if failed := {point.key(over) for point in failures}:
        able = [point for point in able if point.key(over) not in failed]
    if any(point.is_finalist for point in points):
        finalists = _play_off(points, able, by)
        placed = {point.key(over) for point in finalists}
        able = [*finalists, *(p for p in able if not p.is_retimed and p.key(over) not in placed)]
    defaults = points[0].rows.defaults.get(points[0].task, {})
    default = None
    if all(name in defaults for name in over):
        wanted = [units.as_text(defaults[name]) for name in over]
        matching = (p for p in (*able, *failures, *points) if list(map(units.as_text, p.key(over))) == wanted)
        default = next(matching, None)
    return Ranking(over, group, by, points, able, default)


def _play_off(points: list[PooledPoint], able: list[PooledPoint], by: str) -> list[PooledPoint]:
    """The finalists of the last play-off, the winner first."""

    def occasion(point: PooledPoint) -> tuple[str, str]:
        return point.first("source_hash"), point.first("settings_hash")

    played = [point for point in points if point.is_finalist]
    # A failure in the play-off of a search over other axes is among the points too.
    own = distinct((point for point in played if point.ok), "settings_variant")
    played = [point for point in played if point.labels["settings_variant"] in own] or played
    last = max(played, key=lambda point: point.started_us)
    if last.first("source_hash") != max(points, key=lambda point: point.started_us).first("source_hash"):
        return []  # the task has been edited and searched again since
    finalists = [point for point in able if point.is_finalist and occasion(point) == occasion(last)]
    return rank_finalists(finalists, PooledPoint.pooled, by)


def _share_a_reference(points: Sequence[PooledPoint]) -> bool:
    """Whether these are finalists that all have a speed-up over the same point."""
    return all(p.is_finalist and p.pooled(SPEEDUP) for p in points) and len(distinct(points, BASELINE)) == 1
