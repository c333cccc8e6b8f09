"""The jobs that follow a search: a play-off of its best settings, then the winner paired with the baseline."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from sweep.analysis.finalists import rank_finalists
from sweep.analysis.points import pool_values
from sweep.analysis.rows import as_number
from sweep.engine.tuning.costs import Objective
from sweep.model.columns import Row
from sweep.model.hashing import short_hash
from sweep.model.job import GpuGroup, Job
from sweep.model.point import Baseline, Point, Setting
from sweep.model.status import Status
from sweep.results.tuned_problems import AGAINST_BASELINE, PLAY_OFF, is_play_off, is_retimed
from sweep.space.problem import Problem

FINALISTS, MIN_FINALISTS = 5, 2  # not counting the default
MAX_LAG = 1.12  # the power limit has changed the ratio of two times in a search by up to 11%
CHECKED_RUNS = 100  # a fault in one run of ten passes these 3 times in 100,000
PAIRED_TIME_FACTOR = 15  # about how much longer a point takes in a pair or a play-off


def is_after_search(row: Row) -> bool:
    """Return whether the row is from a play-off or from the winner's pair with the baseline."""
    return is_retimed(row["settings_variant"])


def without_earlier_play_offs(rows: Sequence[Row], variant: str) -> list[Row]:
    """Drop the ok rows of every play-off but this variant's latest, which is the one that `best` ranks."""
    timed = [row for row in rows if is_play_off(row["settings_variant"]) and row["status"] == Status.OK]
    own = (row for row in timed if row["settings_variant"] == variant)
    latest = max(own, key=lambda row: row["started_at"], default={}).get("settings_hash")
    earlier = {id(row) for row in timed if row["settings_hash"] != latest}
    return [row for row in rows if id(row) not in earlier]


class PlayOff:
    """Times a search's best settings together to choose the winner.

    The remaining jobs follow from the rows so far, so a resumed run needs no other state. When a finalist
    fails, the play-off is repeated with new finalists, because only times from the same play-off are
    comparable.
    """

    def __init__(self, problem: Problem, gpu_group: GpuGroup, objective: Objective, variant: str) -> None:
        self._variant = variant
        self._problem, self._gpu_group, self._objective = problem, gpu_group, objective
        self._rows: dict[tuple[Setting, str, int], Row] = {}  # by setting, settings hash and repeat
        self.failed: set[Setting] = set()

    def record(self, setting: Setting, row: Row) -> None:
        """Store a row that was measured after the search, and mark its setting if it failed."""
        self._rows[setting, row["settings_hash"], row["repeat"]] = row
        is_finalist = row["settings_variant"] == self._variant
        if row["status"] != Status.OK or (is_finalist and self._objective.cost(row) == math.inf):
            self.failed.add(setting)

    def finalists(
        self, ranked: list[Setting], default: Setting | None, costs: Mapping[Setting, float]
    ) -> list[Setting]:
        """Return the best `ranked` settings and the default, leaving out those that have since failed or cannot win."""

        def with_default(best: list[Setting]) -> list[Setting]:
            return (
                [*best, default] if default and default not in self.failed and default not in best else best
            )

        best = list(itertools.islice((one for one in ranked if one not in self.failed), FINALISTS))
        # Earlier releases timed all of them, and their finished searches stay finished.
        if self._objective.is_time and not (self._rows and self.winner(with_default(best))):
            best[MIN_FINALISTS:] = [
                one for one in best[MIN_FINALISTS:] if costs[one] <= MAX_LAG * costs[best[0]]
            ]
        return with_default(best)

    def jobs_left(self, finalists: list[Setting], elapsed_s: Mapping[Setting, float]) -> Iterator[Job]:
        """Yield the remaining jobs in order. The first job's rows may change the rest.

        `elapsed_s` is the time that each setting took in the search.
        """
        if not finalists:
            return
        points, repeats = self._points(finalists, elapsed_s), range(self._problem.method.repeats)
        baseline = points[self._baseline(finalists)]
        slow_above_s = (
            None if self._objective.is_time else math.inf
        )  # a slow finalist may win another objective
        for repeat in repeats:
            if any(self._row(setting, point, repeat) is None for setting, point in points.items()):
                yield Job(
                    tuple(points.values()), repeat, self._gpu_group, baseline, slow_above_s, CHECKED_RUNS
                )
        winner = self.winner(finalists) or finalists[0]
        paired = self._paired(winner)
        for repeat in repeats:
            if paired.baseline and self._row(winner, paired, repeat) is None:
                yield Job((paired,), repeat, self._gpu_group, paired.baseline.point)

    def winner(self, finalists: list[Setting]) -> Setting | None:
        """Return the best finalist, or None until these finalists have been timed together."""
        repeats = range(self._problem.method.repeats)
        played = {
            setting: [row for repeat in repeats if (row := self._row(setting, point, repeat))]
            for setting, point in self._points(finalists, {}).items()
        }
        if not played or not all(played.values()):
            return None

        def pooled(setting: Setting, column: str) -> float | None:
            values = [as_number(row.get(column)) for row in played[setting]]
            return None if None in values else pool_values(column, values)

        return rank_finalists(played, pooled, self._objective.key)[0]

    def expected_s(self, search_row_s: float) -> float:
        """Estimate the duration of the play-off and the baseline pair from that of one search row."""
        points = FINALISTS + 1 + 2 * bool(self._problem.baseline)
        return PAIRED_TIME_FACTOR * search_row_s * points * self._problem.method.repeats

    def _row(self, setting: Setting, point: Point, repeat: int) -> Row | None:
        return self._rows.get((setting, point.settings_hash, repeat))

    def _baseline(self, finalists: list[Setting]) -> Setting:
        """Return the finalist that the others are compared with: the default, or else the search's best."""
        return next(
            (setting for setting in finalists if setting == self._problem.space.default), finalists[0]
        )

    def _points(self, finalists: list[Setting], elapsed_s: Mapping[Setting, float]) -> dict[Setting, Point]:
        """Return the point to measure for each finalist. All get the same baseline.

        The timeout is lengthened to allow for the runs that check the output.
        """
        if not finalists:
            return {}
        problem, baseline = self._problem, self._baseline(finalists)
        # No checked run takes longer than a whole search row, which includes one.
        checks_s = CHECKED_RUNS * max(elapsed_s.get(setting, 0) for setting in finalists)
        method = dataclasses.replace(problem.method, timeout=problem.method.timeout + checks_s)
        # The finalists are part of the rows' settings hash, which distinguishes this play-off from earlier ones.
        ids = sorted(problem.point(setting).id for setting in finalists)
        finalists_hash = short_hash(ids if self._variant == PLAY_OFF else [self._variant, *ids])
        label = "default" if baseline == problem.space.default else "search leader"
        shared_baseline = Baseline(problem.point(baseline), label, finalists_hash)
        return {
            setting: dataclasses.replace(
                problem.point(setting), method=method, variant=self._variant, baseline=shared_baseline
            )
            for setting in finalists
        }

    def _paired(self, winner: Setting) -> Point:
        """Return the point that measures the winner against the user's baseline."""
        return dataclasses.replace(self._problem.point(winner), variant=AGAINST_BASELINE)
