"""Chooses one setting for many problems, by the geometric mean of its time over each problem's best."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import Any

from sweep.analysis import noise
from sweep.analysis.best import rank, resolve_axis
from sweep.analysis.constraints import constraint_values, constraints_of
from sweep.analysis.gpu_speeds import GpuDifference
from sweep.analysis.points import PooledPoint, distinct, group_by
from sweep.analysis.ranking import Ranking
from sweep.errors import UsageError
from sweep.model import autotune, units
from sweep.model.status import Status

SettingKey = tuple[Any, ...]  # the values of the axes `over`

POSSIBLE_LEAD = 0.1  # of a setting that a search did not try, over the best that it found
_UNKNOWN_NOISE = noise.Uncertainty(noise.SINGLE_SAMPLE_NOISE**2)

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Score:
    """One setting's points, and its time over the best time, for each problem on which it is ok."""

    points: dict[int, PooledPoint] = field(default_factory=dict)  # by the problem's index
    ratios: dict[int, float] = field(default_factory=dict)

    @property
    def point(self) -> PooledPoint:
        """Return one of its points, for the setting's values."""
        return next(iter(self.points.values()))

    @cached_property
    def mean(self) -> float:
        return geometric_mean(self.ratios.values())

    @property
    def worst(self) -> int:
        """Return the index of the problem on which it loses most."""
        return max(self.ratios, key=self.ratios.__getitem__)


class AcrossRanking:
    """The settings of several problems, which differ only in the axes `across`, ordered from best to worst."""

    def __init__(self, problems: Sequence[Ranking], across: Sequence[str]) -> None:
        self.problems, self.across = problems, across
        self.over, self.by = problems[0].over, problems[0].by
        self.points = [point for problem in problems for point in problem.points]
        self._scores: dict[SettingKey, Score] = {}
        for index, problem in enumerate(problems):
            for key, (point, ratio) in _ratios(problem).items():
                score = self._scores.setdefault(key, Score())
                score.points[index], score.ratios[index] = point, ratio
        by_mean = sorted(self._scores.values(), key=lambda score: score.mean)
        self.ranked = [score for score in by_mean if len(score.points) == len(problems)]
        self.failed = {point.key(self.over) for point in self.points if point.failed}
        self.constraints = constraints_of([point for point in self.points if point.ok], self.over)
        tried = [{point.key(self.over) for point in problem.points} for problem in problems]
        # These are ok wherever they ran, and valid wherever they did not.
        self.incomplete = [
            score
            for score in by_mean
            if (lacking := self.lacking(score))
            and not any(score.point.key(self.over) in tried[index] for index in lacking)
            and all(self._is_valid(score, problems[index]) for index in lacking)
        ]

    @property
    def winner(self) -> Score | None:
        return self.ranked[0] if self.ranked else None

    @property
    def runner_up(self) -> Score | None:
        return self.ranked[1] if len(self.ranked) > 1 else None

    @property
    def default(self) -> Score | None:
        """Return the task's default setting, if it is ok on every problem."""
        point = self.problems[0].default
        score = self._scores.get(point.key(self.over)) if point else None
        return score if score and not self.lacking(score) else None

    def ratio(self, other: Score | None) -> float | None:
        """Return the geometric mean time of `other` over the winner's."""
        return other.mean / self.ranked[0].mean if other else None

    def lacking(self, score: Score) -> list[int]:
        """Return the indices of the problems on which a setting has no time."""
        return [index for index in range(len(self.problems)) if index not in score.points]

    @cached_property
    def contenders(self) -> list[Score]:
        """Return the incomplete settings that would win if they led by `POSSIBLE_LEAD` wherever they have not run."""

        def lowest_mean(score: Score) -> float:
            share = len(score.points) / len(self.problems)
            return float(score.mean**share * (1 - POSSIBLE_LEAD) ** (1 - share))

        return [one for one in self.incomplete if not self.winner or lowest_mean(one) < self.winner.mean]

    @cached_property
    def ties(self) -> list[Score]:
        """Return the settings whose mean is within measurement noise of the winner's."""
        return [other for other in self.ranked[1:] if self._lowest_ratio(other) <= 1 + 1e-12]

    def notes(self) -> list[str]:
        """Return short caveats about the ranking, followed by the winner's warning codes."""
        points = list(self.winner.points.values()) if self.winner else []
        compared = [point for score in self.ranked for point in score.points.values()]
        caveats = {
            "incomplete": self.contenders,
            "unverified": not all(point.verified for point in points),
            "only setting": len(self.ranked) == 1,
            "timers differ": any(len(distinct(problem.ranked, "timer")) > 1 for problem in self.problems),
            "sources differ": len(distinct(compared, "source_hash")) > len(distinct(compared, "task")),
            "GPUs differ": any(self._gpu_difference(tie).allowance for tie in self.ties),
            "work differs": any(len({point.work for point in one.ranked}) > 1 for one in self.problems),
            f"{len(self.failed)} failed": self.failed,
        }
        notes = [caveat for caveat, applies in caveats.items() if applies]
        return [*notes, *dict.fromkeys(code for point in points for code in point.warnings)]

    def _is_valid(self, score: Score, problem: Ranking) -> bool:
        """Return whether the constraints allow a setting on a problem."""
        setting = dict(zip(self.over, score.point.key(self.over), strict=True))
        values = constraint_values(problem.points[0]) | setting
        return all(one.is_met(values) for one in self.constraints if one.task == values["task"])

    def _gpu_difference(self, other: Score) -> GpuDifference:
        """Return the error that the GPUs add to a ratio of means. The problems share it, so it does not shrink."""
        differences = [
            problem.gpu_difference(other.points[index], self.ranked[0].points[index])
            for index, problem in enumerate(self.problems)
        ]
        error = fmean(math.sqrt(one.variance) for one in differences)
        return GpuDifference(variance=error**2, allowance=fmean(one.allowance for one in differences))

    def _lowest_ratio(self, other: Score) -> float:
        """Return the low end of the confidence interval of a setting's mean over the winner's."""
        winner, weight = self.ranked[0], 1 / len(self.problems) ** 2
        sides = [
            side or _UNKNOWN_NOISE
            for index, problem in enumerate(self.problems)
            for side in problem.uncertainties((winner.points[index], other.points[index]))
        ]
        weighted = [noise.Uncertainty(weight * s.assumed, weight * s.observed, s.repeats) for s in sides]
        gpus = self._gpu_difference(other)
        return gpus.interval(other.mean / winner.mean, weighted, len(self.ranked) - 1)[0]


def rank_across(rankings: Sequence[Ranking], words: Sequence[str]) -> list[AcrossRanking]:
    """Combine the rankings of the problems that differ only in the axes that `words` name."""
    axes = rankings[0].points[0].rows.axes
    across = list(dict.fromkeys(resolve_axis(word, axes) for word in words))
    for name in (name for name in across if any(name in ranking.over for ranking in rankings)):
        raise UsageError(
            f"{name} is being chosen, so --across cannot name it; name the axes to choose with --over"
        )

    def key(ranking: Ranking) -> tuple[str | None, tuple[str, ...], str]:
        return (
            None if "task" in (*ranking.over, *across) else ranking.points[0].task,
            tuple(ranking.over),
            ranking.by,
        )

    found = []
    for (_, over, by), alike in group_by(rankings, key).items():
        # They are ranked again, because a problem's grid and its search have separate rankings.
        problems = list(filter(_is_supported, rank([p for one in alike for p in one.points], over, by)))
        # The key of a `triton.autotune` kernel follows from the task's axes, so it changes with them.
        own = list(dict.fromkeys([*across, autotune.KEY])) if autotune.CONFIG in over else across
        found += _combine(problems, own)
    if len(found) > 1 and all(len(one.problems) == 1 for one in found):
        log.warning(
            "no two problems differ only in %s; give --across every axis that changes between them",
            units.printable(", ".join(across)),
        )
    return found


def _combine(problems: Sequence[Ranking], across: Sequence[str]) -> list[AcrossRanking]:
    groups = group_by(problems, lambda one: one.points[0].key(n for n in one.group if n not in across))
    return [AcrossRanking(members, across) for members in groups.values()]


def _is_supported(problem: Ranking) -> bool:
    """Return whether the task runs any setting of a problem, and warn if not."""
    if is_skipped := all(point.status == Status.SKIPPED for point in problem.points):
        name = units.format_labels(problem.points[0].labels, problem.group)
        log.warning("every setting is skipped at %s; leaving it out", name)
    return not is_skipped


def _ratios(problem: Ranking) -> dict[SettingKey, tuple[PooledPoint, float]]:
    """Return the point of each setting that is ok on a problem, and its objective over the problem's lowest."""

    def ratio(point: PooledPoint) -> float:
        if not (value := problem.ratio(point)) or value < 0:
            name = units.format_labels(point.labels, (*problem.group, *problem.over))
            raise UsageError(
                f"--across needs ratios, and the {units.title(problem.by)} is not above 0 at {name} or at the best "
                "setting there; choose another column with --by"
            )
        return value

    # A play-off is timed differently from its search, as at the power limit. The finalists have a time in both.
    finalists = {point.key(problem.over): point for point in problem.ranked if point.is_finalist}
    searched = (p for p in problem.points if not p.is_retimed and problem.ratio(p))
    shifts = [ratio(p) / ratio(finalists[key]) for p in searched if (key := p.key(problem.over)) in finalists]
    shift = geometric_mean(shifts or [1])
    found: dict[SettingKey, tuple[PooledPoint, float]] = {}
    for point in problem.ranked:
        found.setdefault(point.key(problem.over), (point, ratio(point) / (1 if point.is_finalist else shift)))
    lowest = min((value for _, value in found.values()), default=1)
    return {key: (point, value / lowest) for key, (point, value) in found.items()}
