"""Gathers the conclusions about one task on one GPU model, from which the page's findings and charts are made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sweep.analysis.best import TuningGroup, rank
from sweep.analysis.compare import Match
from sweep.analysis.findings import at_largest_size
from sweep.analysis.limits import Roofs, compute_roofs
from sweep.analysis.points import PooledPoint, count_combinations, varies
from sweep.analysis.ranking import Ranking
from sweep.analysis.roles import Roles, roles, sort_by_shape
from sweep.analysis.rows import ENERGY
from sweep.analysis.searches import AxisEffect, axis_effects
from sweep.model.autotune import KEY
from sweep.model.identity import GIT

Marks = dict[int, list[str]]  # BEST, DEFAULT or both, by row index

BEST, DEFAULT = "best", "default"
MAX_LISTED = 40
# Further lines are collapsed, so that one task cannot push the others off the screen.
OPEN_LINES = 8


@dataclass(frozen=True)
class Listed:
    """The rankings that the page lists, and how they were chosen."""

    rankings: list[Ranking]
    is_at_largest_size: bool
    is_by_gain: bool
    losses: int  # the smaller sizes at which the largest one's winner clearly loses


def _commit_order(point: PooledPoint) -> tuple[bool, int]:
    return GIT not in point.labels, point.first("sweep.git_time") or 0


class Overview:
    """The rankings, verdicts and limits of one tuning group.

    `points` keep merged runs apart. Conclusions come from `pooled`, in which runs are repeats, as they are for
    `sweep best` and `sweep compare`.
    """

    def __init__(self, tuning: TuningGroup, pooled: list[PooledPoint], matches: Sequence[Match]) -> None:
        self.has_commits = varies(tuning.points, GIT)
        self.points = self._ordered(tuning.points)
        self.pooled = self.points if pooled is tuning.points or not pooled else self._ordered(pooled)
        self.matches = sorted(matches, key=lambda match: match.severity)
        self.role: Roles = roles(self.points, tuning.over)
        # An axis that does not vary still decides which point is the default.
        over = [axis for axis in tuning.over if axis in self.role.tuning or axis in self.points[0].labels]
        ranked = rank(self.pooled, over or self.role.tuning, tuning.by) if self.role.tuning else []
        self._decided = [ranking for ranking in ranked if ranking.winner]
        self.without_winner = [ranking for ranking in ranked if not ranking.winner]
        self.rankings = [ranking for ranking in self._decided if ranking.varied_axes]
        self.is_search = self.points[0].is_searched and bool(self.rankings)

    def _ordered(self, points: list[PooledPoint]) -> list[PooledPoint]:
        """Sort points by shape, and then from the oldest commit to the working tree."""
        return sort_by_shape(sorted(points, key=_commit_order) if self.has_commits else points)

    @cached_property
    def listed(self) -> Listed:
        """Return the rankings to list. Of too many, those at the largest size and with the largest gains."""
        rankings, losses = list(self.rankings), 0
        if len(rankings) > MAX_LISTED:
            rankings, losses = at_largest_size(rankings, self.role.sizes)
        is_largest = len(rankings) < len(self.rankings)
        if is_by_gain := len(rankings) > OPEN_LINES:
            rankings.sort(key=lambda r: (r.ratio(r.default) or 0, r.ratio(r.runner_up) or 0), reverse=True)
        return Listed(rankings[:MAX_LISTED], is_largest, is_by_gain, losses)

    @cached_property
    def effects(self) -> list[AxisEffect]:
        return axis_effects(self.listed.rankings)

    @cached_property
    def roofs(self) -> Roofs:
        """Return the compute roofs. A search's short timings do not count, since they avoid the power limit."""
        retimed = [point for point in self.pooled if point.is_retimed] if self.is_search else []
        return compute_roofs(retimed or self.pooled)

    @cached_property
    def leaders(self) -> list[PooledPoint]:
        """Return the ok points that stand for the problems: a grid's pairs, or else the winners, or else all.

        If the points are from several commits, only those of the newest are returned.
        """
        if self.matches and not self.is_search:
            found = [match.new for match in self.matches if match.new.ok]
        elif self._decided:
            found = list(dict.fromkeys(r.ranked[0] for r in (*self.listed.rankings, *self._decided)))
        else:
            found = [point for point in self.pooled if point.ok]
        if self.has_commits and found:
            newest = max(reversed(found), key=_commit_order)
            return [point for point in found if point.labels.get(GIT) == newest.labels.get(GIT)]
        return found

    @cached_property
    def problem_names(self) -> list[str]:
        """Return the labels that distinguish the rankings. Triton's long key is left out if the others suffice."""
        names = list(self._decided[0].group)
        others = [name for name in names if name != KEY]
        winners = (ranking.ranked[0] for ranking in self._decided)
        return others if count_combinations(winners, others) == len(self._decided) else names

    @cached_property
    def leader_names(self) -> list[str]:
        """Return the labels that distinguish the leaders' problems."""
        are_winners = self._decided and (self.is_search or not self.matches)
        names = self.problem_names if are_winners else self.role.varying
        return [name for name in names if varies(self.leaders, name)]

    @cached_property
    def energy_rankings(self) -> list[Ranking]:
        """Return each problem's settings by energy. Axes such as `impl` count too, if they state the same work."""
        measured = [p for p in self.pooled if p.pooled(ENERGY)] if self.points[0].rows.has(ENERGY) else []
        axes = self.role.alternatives if all(any(point.work) for point in measured) else self.role.tuning
        if not (measured and axes):
            return []
        return [ranking for ranking in rank(self.pooled, axes, ENERGY) if len(ranking.ranked) > 1]

    @cached_property
    def marks(self) -> Marks:
        """Return the marks of the rows that have a winner's or a default's setting."""
        marks: Marks = {}
        for ranking in self.rankings:
            for word, chosen in ((BEST, ranking.winner), (DEFAULT, ranking.default)):
                same = [chosen] if chosen else []
                if chosen and self.is_search:
                    same = [p for p in ranking.points if p.key(ranking.over) == chosen.key(ranking.over)]
                for index in (index for point in same for index in point.indices):
                    marks.setdefault(index, []).append(word)
        return marks
