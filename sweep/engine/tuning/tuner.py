"""The tuning of one problem on one GPU model: the search within its budget, then the play-off."""

import bisect
import dataclasses
import math
import random
import statistics
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

from sweep.config.settings import TuneSettings
from sweep.engine.calibrating_source import Calibration
from sweep.engine.tuning.budget import BudgetClock, max_settings
from sweep.engine.tuning.costs import Objective, SettingReader
from sweep.engine.tuning.gpu_correction import GpuCorrection
from sweep.engine.tuning.play_off import FINALISTS, PlayOff, is_after_search, without_earlier_play_offs
from sweep.model.columns import Row
from sweep.model.job import GpuGroup, Job
from sweep.model.point import Point, Setting
from sweep.results.tuned_problems import TunedProblem
from sweep.search.scores import Costs
from sweep.search.search import INITIAL_SETTINGS, MAX_BATCH, Search, batch_size
from sweep.space.problem import Problem

SLOW_FACTOR = 1.2  # sampling stops early above this multiple of the best time so far
EXHAUSTIVE_BATCH = 64  # a batch waits for its slowest compile, and an exhaustive search needs no feedback
MODELLED_SETTINGS = 256  # an exhaustive search uses the model only to find a good time to prune by
MAX_LISTED_SETTINGS = 256  # the rest of a larger space is precompiled batch by batch
GUESSED_SETTINGS = 100  # under a time budget, until the pace is known


class Tuner:
    """Searches one problem's settings on one GPU group within the budget, then runs the play-off."""

    def __init__(
        self,
        problem: Problem,
        gpu_group: GpuGroup,
        tune: TuneSettings,
        objective: Objective,
        record: TunedProblem,
        stored: Sequence[Row],
        related: Callable[[Problem, GpuGroup], Sequence[Costs]],
        calibration: Calibration,
    ) -> None:
        """`stored` holds this problem's rows from earlier runs. `related` is called when the search begins."""
        self.problem, self.gpu_group, self.record = problem, gpu_group, record
        self._tune, self._objective, self._related = tune, objective, related
        self._calibration = calibration
        self._reader = SettingReader(problem.space)
        self._restore(stored)
        if not self._finalists():  # every setting failed, and the cause may have been fixed since
            self._restore(())
        self._max_settings = max_settings(problem, tune, len(self.costs))
        self._search: Search | None = None
        self._reserved: dict[Hashable, deque[Setting]] = {}  # suggested settings, for each worker
        self._suggested: set[Setting] = set()
        self._running = 0
        self._final_jobs: list[Job] | None = None  # known once the search is over
        self._is_playing_off = False  # after that, a new correction must not change the finalists
        self._batch_began_s, self._batch_s = math.inf, 0.0
        self._advance()

    def _restore(self, stored: Sequence[Row]) -> None:
        """Reset the tuner's state, and replay the stored rows that belong to this search."""
        self.costs: dict[Setting, float] = {}
        self.best: Setting | None = None
        self._elapsed_s: dict[Setting, float] = {}
        self._time_s: dict[Setting, float] = {}
        self._ranked: list[Setting] = []  # those with a cost, the best first
        self._play_off = PlayOff(self.problem, self.gpu_group, self._objective, self.record.play_off)
        self._correction = GpuCorrection(self._calibration, self.record)
        self._clock = BudgetClock(stored)
        for row in without_earlier_play_offs(stored, self.record.play_off):
            setting = self._reader.setting(row)
            if setting and self.problem.space.is_valid(setting):
                point = self._point(setting)
                is_comparable = is_after_search(row) or row["settings_hash"] == point.settings_hash
                if row["point_id"] == point.id and is_comparable:
                    self._record(setting, row)

    # ---- State

    @property
    def is_finished(self) -> bool:
        return self._final_jobs == [] and not self._running

    @property
    def workers(self) -> int:
        """The number of workers that are searching this problem."""
        return len(self._reserved.keys() - {None})

    @property
    def winner(self) -> Setting | None:
        """The setting that won the play-off, or None if there is none yet."""
        return self._play_off.winner(self._finalists()) if self.is_finished else None

    @property
    def costs_with_failures(self) -> Costs:
        """The cost of each tried setting, with infinity for those that failed after the search."""
        return self.costs | dict.fromkeys(self._play_off.failed, math.inf)

    @property
    def jobs_waiting(self) -> int:
        """The estimated number of waiting jobs.

        It is above zero until the end, as any row may cause a new play-off.
        """
        if self._final_jobs is not None:
            return int(not self.is_finished)
        return max(self._settings_left() - self._running, 1)

    @property
    def rows_left(self) -> int:
        """The estimated number of rows still to be measured, including those of the play-off."""
        if self._final_jobs is not None:
            return sum(len(job.points) for job in self._final_jobs)
        final_rows = int(min(FINALISTS + 1, self._max_settings)) + bool(self.problem.baseline)
        return self._settings_left() + final_rows * self.problem.method.repeats

    def _settings_left(self) -> int:
        """Estimate how many more settings the search will try."""
        limit, tried = self._max_settings, len(self.costs)
        if self._tune.seconds is not None:
            settings_per_s = (
                tried / self._clock.spent_s
                if tried > INITIAL_SETTINGS
                else GUESSED_SETTINGS / self._tune.seconds
            )
            limit = min(limit, tried + max(settings_per_s * self._search_s_left(), self._running))
        return max(int(limit) - tried, 0)

    def _search_s_left(self) -> float:
        """Return the remaining time budget, minus the time reserved for the play-off."""
        if self._tune.seconds is None or not self.costs:
            return self._tune.seconds or math.inf
        took_s = [self._elapsed_s[setting] for setting in self._finalists()]
        play_off_s = self._play_off.expected_s(statistics.median_low(took_s or [0]))
        return self._tune.seconds - self._clock.spent_s - min(play_off_s, self._tune.seconds / 2)

    def _finalists(self) -> list[Setting]:
        default = self.problem.space.default
        has_cost = default is not None and self.costs.get(default, math.inf) < math.inf
        return self._play_off.finalists(self._ranked, default if has_cost else None, self.costs)

    # ---- Giving out jobs

    def ask(self, worker: Hashable) -> Job | None:
        """Return the worker's next job, or None if the remaining work must wait for other workers' rows."""
        self._clock.start()
        setting = self._next_setting(worker) if self._final_jobs is None else None
        if setting:
            self._running += 1
            may_drop = self._objective.is_time and self.best and self.costs[self.best] > 0
            slow_above_s = SLOW_FACTOR * self.costs[self.best] if self.best and may_drop else math.inf
            return Job(
                (self._point(setting),),
                0,
                self.gpu_group,
                None,
                slow_above_s,
                first_precompile_count=MAX_BATCH,
            )
        self._advance()
        if self._final_jobs and not self._running and not self._is_playing_off:
            if self._correction.is_pending:
                return None
            self._is_playing_off = True
            self._correct_costs()
            self._advance()
        if self._final_jobs and not self._running:
            self._running += 1
            return self._final_jobs[0]
        return None

    def upcoming(self, worker: Hashable) -> list[Point]:
        """Return the points that are reserved for this worker."""
        return [self._point(setting) for setting in self._reserved.get(worker, ())]

    def unsuggested(self) -> list[Point] | None:
        """Return the points that have not been suggested yet, or None unless all of them will be tried."""
        if self._all_settings is None:
            return None
        taken = self._suggested.union(self.costs)
        return [self._point(setting) for setting in self._all_settings if setting not in taken]

    @cached_property
    def _all_settings(self) -> list[Setting] | None:
        """The whole space, if it is small and the budget covers it."""
        if self._max_settings > MAX_LISTED_SETTINGS:
            return None
        settings = self.problem.space.sample(int(self._max_settings) + 1, random.Random(0))
        return settings if len(settings) <= self._max_settings else None

    def remove_worker(self, worker: Hashable) -> None:
        """Pass the settings reserved for this worker on to the next worker that asks."""
        if left := self._reserved.pop(worker, None):
            self._reserved.setdefault(None, deque()).extend(left)

    def _point(self, setting: Setting) -> Point:
        """Return the setting's point without the baseline, which only the winner is paired with."""
        return dataclasses.replace(self.problem.point(setting), baseline=None)

    def _next_setting(self, worker: Hashable) -> Setting | None:
        """Take a setting from the worker's batch, from a new batch, or else from another worker's batch."""
        if self._search_s_left() <= 0:
            self._reserved.clear()
            self._max_settings = len(self.costs) + self._running
            return None
        own = self._reserved[worker] = self._reserved.get(worker) or self._reserved.pop(None, deque())
        # Workers share the initial settings instead of adding more, since the model has no data yet.
        if not own and (len(self.costs) >= INITIAL_SETTINGS or not any(self._reserved.values())):
            own += self._suggest()
        if own:
            return own.popleft()
        longest = max(self._reserved.values(), key=len)
        return longest.pop() if longest else None

    def _suggest(self) -> list[Setting]:
        """Ask the search for a batch of settings, which a worker can compile in parallel.

        The batch size does not depend on timing, except under a time budget.
        """
        suggested = len(self.costs) + self._running + sum(map(len, self._reserved.values()))
        self._batch_s, self._batch_began_s = self._clock.spent_s - self._batch_began_s, self._clock.spent_s
        # Do not start a batch if the budget would run out while it compiles.
        if suggested > INITIAL_SETTINGS and self._search_s_left() < self._batch_s / 2:
            self._max_settings = suggested
        if suggested >= self._max_settings:
            return []
        self._correct_costs()
        if self._search is None:
            self._search = Search(
                self.problem.space, self.problem.method.seed, self._related(self.problem, self.gpu_group)
            )
            for setting, cost in self.costs_with_failures.items():
                self._search.tell(setting, cost)
        size = batch_size(len(self.costs), self.workers)
        if is_exhaustive := self._tune.count is None and self._tune.seconds is None:
            size = EXHAUSTIVE_BATCH if self.costs else MAX_BATCH
        wanted = int(min(size, self._max_settings - suggested))
        use_model = not is_exhaustive or suggested < MODELLED_SETTINGS
        batch = list(filter(None, (self._search.ask(use_model) for _ in range(wanted))))
        self._suggested.update(batch)
        if len(batch) < wanted:
            self._max_settings = suggested + len(batch)
        return batch

    # ---- Recording rows

    def tell(self, rows: Sequence[Row]) -> None:
        """Record the rows of a finished job, and pass their costs to the search."""
        self._running -= 1
        for row in rows:
            setting = self._reader.setting(row)
            assert setting
            self._record(setting, row)
            self._objective.check(row)
            if self._search:
                self._search.tell(setting, self.costs[setting])
        self._advance()

    def _record(self, setting: Setting, row: Row) -> None:
        """Update the costs, the ranking and the best setting with one row."""
        if is_after_search(row):
            self._play_off.record(setting, row)
            if self.best in self._play_off.failed:
                self.best = next(iter(self._finalists()), None)
            return
        if self.costs.get(setting, math.inf) < math.inf:  # a plain grid stored several repeats
            self._ranked.remove(setting)
        cost = self._objective.cost(row)
        if cost < math.inf and self._objective.is_time:
            cost = self._correction.add(setting, cost, row.get("gpu_uuid") or "")
        self.costs[setting] = cost
        self._elapsed_s[setting] = row.get("elapsed_s") or 0
        self._time_s[setting] = row.get("median_s") or 0
        if cost < math.inf:
            bisect.insort(self._ranked, setting, key=self._rank_key)
        if cost < (self.costs[self.best] if self.best else math.inf) and setting not in self._play_off.failed:
            self.best = setting

    def _rank_key(self, setting: Setting) -> tuple[float, float]:
        return self.costs[setting], self._time_s[setting]

    def _correct_costs(self) -> None:
        """Correct the costs by the latest measured differences between the GPUs, and rank the settings again."""
        if not (corrected := self._correction.update()):
            return
        for setting in self._ranked:
            self.costs[setting] = corrected[setting]
            if self._search and setting not in self._play_off.failed:
                self._search.tell(setting, corrected[setting])
        self._ranked.sort(key=self._rank_key)
        self.best = next(iter(self._finalists()), None)
        self.record = dataclasses.replace(self.record, slowdowns=tuple(self._correction.slowdowns.items()))

    def _advance(self) -> None:
        """End the search once its budget is spent and its jobs are done, and list the jobs that follow it."""
        is_spent = len(self.costs) >= self._max_settings or self._search_s_left() <= 0
        if not self._running and (is_spent or self._final_jobs is not None):
            self._search = None
            self._reserved.clear()
            self._final_jobs = list(self._play_off.jobs_left(self._finalists(), self._elapsed_s))
