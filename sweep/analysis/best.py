"""Ranks the settings of the tuned axes for each problem."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from sweep.analysis.finalists import rank_finalists
from sweep.analysis.gpu_speeds import NO_OFFSETS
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
from sweep.analysis.ranking import TIME_COLUMNS, Ranking, is_finite_number
from sweep.analysis.rows import BASELINE, ENERGY, TIME, Rows, column_key
from sweep.errors import UsageError, suggest
from sweep.model import units
from sweep.results.tuned_problems import is_retimed

log = logging.getLogger(__name__)


class TuningGroup(NamedTuple):
    """The points of one task that share tuned axes and an objective. Grid and search points are kept apart."""

    over: Sequence[str]
    by: str  # the key of the column that is minimised
    points: list[PooledPoint]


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
    if key != TIME and not any(map(is_finite_number, rows[key])):
        remedy = "measure it with energy.time=1s" if key == ENERGY else "choose another column"
        raise UsageError(f"no row has a number in the column '{units.printable(word)}'; {remedy}")
    return key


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
    eligible = [point for point in points if point.ok and is_finite_number(point.pooled(by))]
    offsets = gpu_offsets(eligible)

    def corrected(point: PooledPoint) -> tuple[float, float]:
        slowdown, value = offsets.mean_slowdown(point.gpu_uuids), point.pooled(by)
        return value / slowdown if by in TIME_COLUMNS else value, (point.time_s or 0) / slowdown

    eligible.sort(key=corrected)
    failures = [point for point in points if point.failed]
    if failed := {point.key(over) for point in failures}:
        eligible = [point for point in eligible if point.key(over) not in failed]
    has_finalists = any(point.is_finalist for point in points)
    if has_finalists and not _has_play_off_for(points, over, group, by):
        eligible = [point for point in eligible if not point.is_retimed] or eligible
    elif has_finalists:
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
    return Ranking(over, group, by, points, eligible, default, offsets if by in TIME_COLUMNS else NO_OFFSETS)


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
