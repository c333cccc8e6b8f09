"""Ranks the settings of the tuned axes for each problem, and finds the winner and its ties."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from sweep.analysis import noise
from sweep.analysis.finalists import rank_finalists
from sweep.analysis.gpu_speeds import NO_OFFSETS, GpuDifference, GpuOffsets
from sweep.analysis.points import (
    PooledPoint,
    by_task,
    dimensions,
    distinct,
    gpu_offsets,
    group_by,
    pool,
    split,
    varies,
)
from sweep.analysis.rows import BASELINE, ENERGY, SPEEDUP, TIME, Rows, column_key
from sweep.errors import UsageError, suggest
from sweep.model import units
from sweep.results.tuned_problems import is_retimed

_WEAK_CHECKS = ("weak_check", "cache_changed")
_TIME_COLUMNS = (TIME, "mean_s", "min_s", "max_s")
# A play-off drops a finalist that cannot win. Its short measurement may read this much too slow, so it may tie.
_DROPPED_TIE_RATIO = 1.03
_CLEAR_RATIO = 1.03  # beyond the noise between separate measurements

log = logging.getLogger(__name__)


class TuningGroup(NamedTuple):
    """The points of one task that share tuned axes and an objective. Grid and search points are kept apart."""

    over: Sequence[str]
    by: str  # the key of the column that is minimised
    points: list[PooledPoint]


@dataclass(frozen=True, slots=True)
class Ranking:
    """The points of one problem, which differ only in the axes `over`, ordered from best to worst."""

    over: Sequence[str]
    group: Sequence[str]  # the labels that distinguish this ranking from the others
    by: str  # the key of the column that is minimised
    points: list[PooledPoint]
    ranked: list[PooledPoint]  # a point for each setting that can win, the best first
    default: PooledPoint | None
    offsets: GpuOffsets  # by which the objective is corrected

    @property
    def winner(self) -> PooledPoint | None:
        return self.ranked[0] if self.ranked else None

    @property
    def runner_up(self) -> PooledPoint | None:
        return self.ranked[1] if len(self.ranked) > 1 else None

    @property
    def varied_axes(self) -> list[str]:
        """Return the axes of `over` that took more than one value in this ranking."""
        return [name for name in self.over if varies(self.points, name)]

    def gpu_difference(self, other: PooledPoint, base: PooledPoint | None = None) -> GpuDifference:
        """Return how much slower the GPUs of `other` are than those of `base`, by default the winner.

        The ratio is 1 if the objective is neither a time nor energy, or if the two points share a baseline.
        """
        base = base or self.ranked[0]
        if self.by not in (*_TIME_COLUMNS, ENERGY) or _share_a_baseline([base, other]):
            return GpuDifference()
        return self.offsets.difference(other.gpu_uuids, base.gpu_uuids)

    def uncertainties(self, pair: Sequence[PooledPoint]) -> list[noise.Uncertainty | None]:
        """Return the variances that add up to that of two points' ratio. Only times and energies have any."""
        if self.by != TIME:
            return [noise.Uncertainty(noise.ENERGY_NOISE**2)] * 2 if self.by == ENERGY else []
        if _share_a_baseline(pair):
            return [point.speedup_uncertainty() for point in pair if not point.is_own_baseline]
        return [point.uncertainty(self.offsets) for point in pair]

    def ratio(self, other: PooledPoint | None) -> float | None:
        """Return the objective of `other` over the winner's, corrected for their GPUs, or None if there is none."""
        if other is None or not other.ok or (winner := self.winner) is None:
            return None
        if self.by == TIME and _share_a_baseline([winner, other]):
            return float(winner.pooled(SPEEDUP) / other.pooled(SPEEDUP))
        value, best = other.pooled(self.by), winner.pooled(self.by)
        if not (_is_finite_number(value) and best > 0):
            return None
        return float(value / best) / self.gpu_difference(other).ratio

    def interval(self, other: PooledPoint) -> tuple[float, float] | None:
        """Return the interval of `ratio(other)`, if its noise is known. A ranking's intervals hold together."""
        winner, ratio = self.ranked[0], self.ratio(other)
        if not ratio or self.by not in (TIME, ENERGY) or other.is_finalist != winner.is_finalist:
            return None
        if self._is_ruled_out(other) or not all(uncertainties := self.uncertainties((winner, other))):
            return None
        rivals = sum(p.is_finalist for p in self.ranked) if winner.is_finalist else len(self.ranked)
        sides = list(filter(None, uncertainties))
        return self.gpu_difference(other).interval(ratio, sides, max(rivals - 1, 1))

    def ties(self) -> list[PooledPoint]:
        """Return the ranked points that are within measurement noise of the winner."""
        return [other for other in self.ranked[1:] if self.is_tie(other)]

    def is_tie(self, other: PooledPoint) -> bool:
        """Return whether a ranked point is within noise of the winner. After a play-off only finalists can tie."""
        winner = self.ranked[0]
        if other.is_finalist != winner.is_finalist or self._is_ruled_out(other):
            return False
        if self.by not in (TIME, ENERGY):
            is_equal = other.pooled(self.by) == winner.pooled(self.by)
            return is_equal or (self.ratio(other) or math.inf) <= 1 + self.gpu_difference(other).allowance
        if interval := self.interval(other):
            return interval[0] <= 1
        return (other.interval()[0] or other.time_s or 0) <= (winner.interval()[1] or winner.time_s or 0)

    def _is_ruled_out(self, other: PooledPoint) -> bool:
        """Return whether a point was dropped as clearly slower. Its interval is wide only for lack of samples."""
        return "dropped" in other.warnings and not (
            other.is_finalist and (self.ratio(other) or math.inf) <= _DROPPED_TIE_RATIO
        )

    def gpus_may_explain_margin(self) -> bool:
        """Return whether the winner's lead over a setting is within an unmeasured difference between their GPUs."""
        return any(
            (self.ratio(other) or math.inf) <= 1 + allowance and self.is_tie(other)
            for other in self.ranked[1:]
            if (allowance := self.gpu_difference(other).allowance)
        )

    def is_corrected(self) -> bool:
        """Return whether the margin of the runner-up or the default is corrected for a difference between GPUs."""
        others = (other for other in (self.runner_up, self.default) if other and other.ok and self.winner)
        return any(self.gpu_difference(other).ratio != 1 for other in others)

    def winning_points(self) -> list[PooledPoint]:
        """Return the winner and, after a play-off, every other measurement of the winner's setting."""
        if not (self.winner and self.winner.is_finalist):
            return self.ranked[:1]
        setting = (*self.over, "source_hash")
        return [point for point in self.points if point.key(setting) == self.winner.key(setting)]

    def winning_pair(self) -> PooledPoint | None:
        """Return the measurement of the winner's setting that was paired with the user's baseline, if any."""
        return next((p for p in self.winning_points() if BASELINE in p.labels and not p.is_finalist), None)

    def winner_warnings(self) -> list[str]:
        """Return the warning codes of all measurements of the winner's setting."""
        return list(dict.fromkeys(code for point in self.winning_points() for code in point.warnings))

    def weak_check_warnings(self) -> list[str]:
        """Return the warning codes that make a verified winner only weakly verified."""
        is_verified = self.winner and self.winner.verified
        return [code for code in self.winner_warnings() if is_verified and code in _WEAK_CHECKS]

    def _is_beaten_since_play_off(self) -> bool:
        """Return whether a setting that was measured after the play-off clearly beats the winner's own search row."""
        if not (self.winner and self.winner.is_finalist):
            return False
        later = [p for p in self.ranked if not p.is_finalist and p.started_us > self.winner.started_us]
        own = [p.pooled(self.by) for p in self.winning_points() if p.ok and not p.is_retimed] if later else []
        return bool(own) and _CLEAR_RATIO * min(p.pooled(self.by) for p in later) < min(own)

    def notes(self) -> list[str]:
        """Return short caveats about the ranking, such as "unverified", followed by the winner's warning codes."""
        caveats = {
            "unverified": self.winner and not self.winner.verified,
            "weakly verified": self.weak_check_warnings(),
            "beaten since, tune again": self._is_beaten_since_play_off(),
            "only setting": not self.varied_axes,
            "timers differ": len(distinct(self.ranked, "timer")) > 1,
            "sources differ": len(distinct(self.ranked, "source_hash")) > len(distinct(self.ranked, "task")),
            "GPUs differ": self.gpus_may_explain_margin(),
            "work differs": len({point.work for point in self.ranked}) > 1,
        }
        notes = [caveat for caveat, applies in caveats.items() if applies]
        if failures := len({point.key(self.over) for point in self.points if point.failed}):
            notes.append(f"{failures} failed")
        return [*notes, *self.winner_warnings()]


def find_best(table: pa.Table, over: Sequence[str] = (), by: str | None = None) -> list[Ranking]:
    """Rank a run's points over the axes `over`, by the column `by`. Both default to how the run was tuned."""
    rows = Rows(table)
    axes = list(dict.fromkeys(resolve_axis(word, rows.axes) for word in over))
    key = _ranking_column(by, rows) if by else None
    if not axes and not any(rows.tuning_axes.values()):
        among = f", from {', '.join(map(units.printable, rows.axes))}" if rows.axes else ""
        raise UsageError(f"the run declares no tuning axes; name them with --over{among}")
    tasks = by_task(pool(rows, across_runs=True))
    task_axes = {
        task: [axis for axis in rows.axes if distinct(points, axis) != [None]]
        for task, points in tasks.items()
    }
    if "task" in axes:
        # An axis that some tasks lack is part of the choice, or no group would hold two tasks.
        unshared_axes = [axis for axis in rows.axes if len({axis in own for own in task_axes.values()}) > 1]
        everything = [point for points in tasks.values() for point in points]
        return rank(everything, list(dict.fromkeys([*axes, *unshared_axes])), key or TIME)
    rankings = []
    for task, points in tasks.items():
        found = [
            ranking
            for group in _apply_overrides(points, axes, key)
            if (own := [axis for axis in group.over if axis in task_axes[task]])
            for ranking in rank(group.points, own, group.by)
        ]
        rankings += found
        if not found:
            lack = "has none of those axes" if axes else "declares no tuning axes"
            log.warning("%s %s; leaving it out", units.format_value(task), lack)
    return rankings


def _apply_overrides(
    points: list[PooledPoint], axes: Sequence[str], key: str | None
) -> Iterator[TuningGroup]:
    """Group one task's points for ranking, with the user's axes and objective replacing the tuned ones."""
    groups = [group._replace(by=key or group.by) for group in split_by_tuning(points)]
    if not axes:
        yield from groups
        return
    for by, alike in group_by(groups, lambda group: group.by).items():
        members = {point for group in alike for point in group.points}
        yield TuningGroup(axes, by, [point for point in points if point in members])


def split_by_tuning(points: Sequence[PooledPoint]) -> list[TuningGroup]:
    """Group one task's points by tuned axes and objective. Searches over different axes can share a point."""
    rows = points[0].rows
    declared = tuple(rows.tuning_axes.get(points[0].task, ()))
    found: dict[tuple[tuple[str, ...], str, bool], list[PooledPoint]] = {}
    for point in points:
        searches = [(problem.over, rows.objective(problem.by), True) for problem in point.problems]
        for tuning in searches or [(declared, TIME, False)]:
            found.setdefault(tuning, []).append(point)
    return [TuningGroup(over, by, members) for (over, by, _), members in found.items()]


def resolve_axis(word: str, axes: list[str]) -> str:
    """Return the axis that the user's word names, ignoring letter case, or raise UsageError."""
    known = [*axes, "task"]
    matches = [word] if word in known else [axis for axis in known if axis.casefold() == word.casefold()]
    if len(matches) != 1:
        raise UsageError(f"the run has no axis '{units.printable(word)}'; {suggest(word, known)}")
    return matches[0]


def _ranking_column(word: str, rows: Rows) -> str:
    """Return the key of the column that `--by` names, or raise UsageError if it holds no number."""
    key = column_key(word, [*rows.axes, *rows.metrics])
    rows.restore_numbers(key)
    if key != TIME and not any(map(_is_finite_number, rows[key])):
        remedy = "measure it with energy.time=1s" if key == ENERGY else "choose another column"
        raise UsageError(f"no row has a number in the column '{units.printable(word)}'; {remedy}")
    return key


def _is_finite_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def rank(points: Sequence[PooledPoint], over: Sequence[str], by: str = TIME) -> list[Ranking]:
    """Return a ranking for each combination of the axes and conditions outside `over`.

    The points of a play-off go into the same ranking as those of its search.
    """
    shared = [*over, "timer", BASELINE]
    if all(variant is None or is_retimed(variant) for variant in distinct(points, "settings_variant")):
        shared.append("settings_variant")
    group = [name for name in dimensions(points) if name not in shared]
    return [_rank_group(members, over, group, by) for members in split(points, group)]


def rank_as_tuned(points: Sequence[PooledPoint]) -> list[Ranking]:
    """Rank one task's points over the axes, and by the objective, that each problem was tuned with."""
    return [ranking for one in split_by_tuning(points) for ranking in rank(one.points, one.over, one.by)]


def _rank_group(points: list[PooledPoint], over: Sequence[str], group: Sequence[str], by: str) -> Ranking:
    """Rank the points of one problem. Finalists come first, and a setting that failed anywhere is left out."""
    # A search starts again after the task is edited, so it may never replace its outdated rows.
    if points[0].is_searched:
        points = [point for point in points if "outdated" not in point.warnings] or points
    eligible = [point for point in points if point.ok and _is_finite_number(point.pooled(by))]
    offsets = gpu_offsets(eligible)

    def corrected(point: PooledPoint) -> tuple[float, float]:
        slowdown, value = offsets.mean_slowdown(point.gpu_uuids), point.pooled(by)
        return value / slowdown if by in _TIME_COLUMNS else value, (point.time_s or 0) / slowdown

    eligible.sort(key=corrected)
    failures = [point for point in points if point.failed]
    if failed := {point.key(over) for point in failures}:
        eligible = [point for point in eligible if point.key(over) not in failed]
    if any(point.is_finalist for point in points) and not _has_play_off_for(points, over, group, by):
        eligible = [point for point in eligible if not point.is_retimed] or eligible
    elif any(point.is_finalist for point in points):
        finalists = _last_finalists(points, eligible, by)
        finalist_settings = {point.key(over) for point in finalists}
        eligible = [
            *finalists,
            *(p for p in eligible if not p.is_retimed and p.key(over) not in finalist_settings),
        ]
    defaults = points[0].rows.defaults.get(points[0].task, {})
    default = None
    if all(name in defaults for name in over):
        wanted = [units.as_text(defaults[name]) for name in over]
        matching = (
            p for p in (*eligible, *failures, *points) if list(map(units.as_text, p.key(over))) == wanted
        )
        default = next(matching, None)
    # The default is in a play-off however slow it is, so being last there does not put it above the others.
    count = sum(point.is_finalist for point in eligible)
    if count > 2 and eligible[count - 1] is default:
        eligible[count - 1 :] = sorted(eligible[count - 1 :], key=corrected)
    return Ranking(over, group, by, points, eligible, default, offsets if by in _TIME_COLUMNS else NO_OFFSETS)


def _has_play_off_for(points: list[PooledPoint], over: Sequence[str], group: Sequence[str], by: str) -> bool:
    """Return whether a search chose among the same settings as this ranking, and by the same objective."""
    problems = {problem for point in points if point.is_finalist for problem in point.problems}
    varied = {name for name in over if varies(points, name)}
    return not problems or any(
        varied.issubset(one.over)
        and set(group).isdisjoint(one.over)
        and points[0].rows.objective(one.by) == by
        for one in problems
    )


def _last_finalists(points: list[PooledPoint], eligible: list[PooledPoint], by: str) -> list[PooledPoint]:
    """Return the finalists of the latest play-off, the winner first."""

    def play_off_key(point: PooledPoint) -> tuple[str, str]:
        """Return the source and config hashes, which the finalists of one play-off share."""
        return point.first("source_hash"), point.first("settings_hash")

    timed_finalists = [point for point in points if point.is_finalist]
    # Leave out failed finalists of another search over different axes, which are also among these points.
    own = distinct((point for point in timed_finalists if point.ok), "settings_variant")
    timed_finalists = [
        point for point in timed_finalists if point.labels["settings_variant"] in own
    ] or timed_finalists
    last = max(timed_finalists, key=lambda point: point.started_us)
    if last.first("source_hash") != max(points, key=lambda point: point.started_us).first("source_hash"):
        return []  # the task has been edited and searched again since
    finalists = [
        point for point in eligible if point.is_finalist and play_off_key(point) == play_off_key(last)
    ]
    return rank_finalists(finalists, PooledPoint.pooled, by)


def _share_a_baseline(points: Sequence[PooledPoint]) -> bool:
    """Return whether these points are all finalists with a speed-up over the same baseline."""
    return all(p.is_finalist and p.pooled(SPEEDUP) for p in points) and len(distinct(points, BASELINE)) == 1
