"""What follows a search: the play-off of its best settings, and the winner's pairing with the baseline."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from sweep.analysis.points import pool_values
from sweep.analysis.rows import AGAINST_BASELINE, PLAY_OFF, REMATCHES, SPEEDUP
from sweep.engine.tuning.costs import Objective
from sweep.model.columns import Row
from sweep.model.hashing import short_hash
from sweep.model.job import Job, Lane
from sweep.model.point import Baseline, Point, Setting
from sweep.model.status import Status
from sweep.space.problem import Problem

FINALISTS = 5  # and the default
CHECKED_RUNS = 100  # a fault in one run of ten passes these 3 times in 100,000
TIMES_A_SEARCH_ROW = 15  # about how much longer a point takes in a pair or a play-off


def is_after_search(row: Row) -> bool:
    return row["settings_variant"] in REMATCHES


def without_earlier_play_offs(rows: Sequence[Row]) -> list[Row]:
    """One problem's rows, less the times of all play-offs but the latest, which is the one that `best` ranks."""
    timed = [row for row in rows if row["settings_variant"] == PLAY_OFF and row["status"] == Status.OK]
    latest = max(timed, key=lambda row: row["started_at"], default={}).get("settings_hash")
    earlier = {id(row) for row in timed if row["settings_hash"] != latest}
    return [row for row in rows if id(row) not in earlier]


class PlayOff:
    """Works out from the rows so far what is left to run, so a resumed run needs no other state.

    Whenever a finalist falls, the line-up changes and is played anew: only times of one play-off compare.
    """

    def __init__(self, problem: Problem, lane: Lane, objective: Objective) -> None:
        self._problem, self._lane, self._objective = problem, lane, objective
        self._rows: dict[tuple[Setting, str, int], Row] = {}  # by setting, settings hash and repeat
        self.fallen: set[Setting] = set()

    def hear(self, setting: Setting, row: Row) -> None:
        self._rows[setting, row["settings_hash"], row["repeat"]] = row
        is_play_off = row["settings_variant"] == PLAY_OFF
        if row["status"] != Status.OK or (is_play_off and self._objective.cost(row) == math.inf):
            self.fallen.add(setting)

    def line_up(self, ranked: list[Setting], default: Setting | None) -> list[Setting]:
        """The best of the search's `ranked` settings that have not failed since, and the default."""
        best = list(itertools.islice((one for one in ranked if one not in self.fallen), FINALISTS))
        return [*best, default] if default and default not in self.fallen and default not in best else best

    def jobs_left(self, line_up: list[Setting], elapsed_s: Mapping[Setting, float]) -> Iterator[Job]:
        """In order; the first one's rows may change the rest. `elapsed_s` is what each took in the search."""
        if not line_up:
            return
        points, repeats = self._points(line_up, elapsed_s), range(self._problem.method.repeats)
        reference = self._reference(line_up)
        for repeat in repeats:
            if any(self._row(setting, point, repeat) is None for setting, point in points.items()):
                yield Job(tuple(points.values()), repeat, self._lane, points[reference], None, CHECKED_RUNS)
        winner = self.winner(line_up) or line_up[0]
        paired = self._paired(winner)
        for repeat in repeats:
            if paired.baseline and self._row(winner, paired, repeat) is None:
                yield Job((paired,), repeat, self._lane, paired.baseline.point)

    def winner(self, line_up: list[Setting]) -> Setting | None:
        """None until this line-up has played. It must be the one that `best` names, as it meets the baseline."""
        repeats = range(self._problem.method.repeats)
        played = {
            setting: [row for repeat in repeats if (row := self._row(setting, point, repeat))]
            for setting, point in self._points(line_up, {}).items()
        }
        if not played or not all(played.values()):
            return None
        if self._objective.is_time and all(row.get(SPEEDUP) for rows in played.values() for row in rows):
            return max(played, key=lambda one: pool_values(SPEEDUP, [row[SPEEDUP] for row in played[one]]))
        return min(played, key=lambda one: self._objective.standing(played[one]))

    def expected_s(self, search_row_s: float) -> float:
        points = FINALISTS + 1 + 2 * bool(self._problem.baseline)
        return TIMES_A_SEARCH_ROW * search_row_s * points * self._problem.method.repeats

    def _row(self, setting: Setting, point: Point, repeat: int) -> Row | None:
        return self._rows.get((setting, point.settings_hash, repeat))

    def _reference(self, line_up: list[Setting]) -> Setting:
        return next((setting for setting in line_up if setting == self._problem.space.default), line_up[0])

    def _points(self, line_up: list[Setting], elapsed_s: Mapping[Setting, float]) -> dict[Setting, Point]:
        if not line_up:
            return {}
        problem, reference = self._problem, self._reference(line_up)
        # No checked run takes longer than the whole of a search's row, which holds one.
        checks_s = CHECKED_RUNS * max(elapsed_s.get(setting, 0) for setting in line_up)
        method = dataclasses.replace(problem.method, timeout=problem.method.timeout + checks_s)
        # The line-up is in the rows' settings hash, which tells this play-off from earlier ones.
        rivals = short_hash(sorted(problem.point(setting).id for setting in line_up))
        label = "default" if reference == problem.space.default else "search leader"
        against = Baseline(problem.point(reference), label, rivals)
        return {
            setting: dataclasses.replace(
                problem.point(setting), method=method, variant=PLAY_OFF, baseline=against
            )
            for setting in line_up
        }

    def _paired(self, winner: Setting) -> Point:
        return dataclasses.replace(self._problem.point(winner), variant=AGAINST_BASELINE)
