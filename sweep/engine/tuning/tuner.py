"""The tuning of one problem on one GPU model: the search within its budget, then the play-off."""

import bisect
import dataclasses
import math
import statistics
from collections import deque
from collections.abc import Callable, Hashable, Sequence

from sweep.config.settings import TuneSettings
from sweep.engine.tuning.budget import BudgetClock, max_settings
from sweep.engine.tuning.costs import Objective, SettingReader
from sweep.engine.tuning.play_off import FINALISTS, PlayOff, is_after_search, without_earlier_play_offs
from sweep.model.columns import Row
from sweep.model.job import GpuGroup, Job
from sweep.model.point import Point, Setting
from sweep.results.tuned_problems import TunedProblem
from sweep.search.scores import Costs
from sweep.search.search import INITIAL_SETTINGS, MAX_BATCH, Search, batch_size
from sweep.space.problem import Problem

CLEARLY_SLOW = 1.2  # times the best so far
EXHAUSTIVE_BATCH = 64  # a batch waits for its slowest compile, and here no setting needs another's time
MODELLED_SETTINGS = 256  # when all are tried, the model only finds an early best, to drop slow ones by
GUESSED_SETTINGS = 100  # under a time budget, until the pace is known


class Tuner:
    def __init__(
        self,
        problem: Problem,
        gpu_group: GpuGroup,
        tune: TuneSettings,
        objective: Objective,
        record: TunedProblem,
        stored: Sequence[Row],
        related: Callable[[Problem, GpuGroup], Sequence[Costs]],
    ) -> None:
        """`stored` are this problem's rows from earlier runs. `related` is asked when the search begins."""
        self.problem, self.gpu_group, self.record = problem, gpu_group, record
        self._tune, self._objective, self._related = tune, objective, related
        self._reader = SettingReader(problem.space)
        self._start_from(stored)
        if not self._finalists():  # whatever failed them all may be mended
            self._start_from(())
        self._most = max_settings(problem, tune, len(self.costs))
        self._search: Search | None = None
        self._held: dict[Hashable, deque[Setting]] = {}  # suggested, and kept for each worker
        self._running = 0
        self._last_jobs: list[Job] | None = None  # known once the search is over
        self._batch_began_s, self._batch_s = math.inf, 0.0
        self._move_on()

    def _start_from(self, stored: Sequence[Row]) -> None:
        self.costs: dict[Setting, float] = {}
        self.best: Setting | None = None
        self._elapsed_s: dict[Setting, float] = {}
        self._time_s: dict[Setting, float] = {}
        self._ranked: list[Setting] = []  # those with a cost, the best first
        self._play_off = PlayOff(self.problem, self.gpu_group, self._objective, self.record.play_off)
        self._clock = BudgetClock(stored)
        for row in without_earlier_play_offs(stored, self.record.play_off):
            setting = self._reader.setting(row)
            if setting and self.problem.space.is_valid(setting):
                point = self._point(setting)
                is_comparable = is_after_search(row) or row["settings_hash"] == point.settings_hash
                if row["point_id"] == point.id and is_comparable:
                    self._record(setting, row)

    # ---- Where it stands

    @property
    def is_finished(self) -> bool:
        return self._last_jobs == [] and not self._running

    @property
    def workers(self) -> int:
        return len(self._held.keys() - {None})

    @property
    def winner(self) -> Setting | None:
        return self._play_off.winner(self._finalists()) if self.is_finished else None

    @property
    def costs_with_failures(self) -> Costs:
        """The costs, with the settings that fell later as failures."""
        return self.costs | dict.fromkeys(self._play_off.failed, math.inf)

    @property
    def jobs_waiting(self) -> int:
        """Above zero until the last row is in, as any row may call for another play-off."""
        if self._last_jobs is not None:
            return int(not self.is_finished)
        return max(self._settings_left() - self._running, 1)

    @property
    def rows_left(self) -> int:
        if self._last_jobs is not None:
            return sum(len(job.points) for job in self._last_jobs)
        last_rows = int(min(FINALISTS + 1, self._most)) + bool(self.problem.baseline)
        return self._settings_left() + last_rows * self.problem.method.repeats

    def _settings_left(self) -> int:
        most, tried = self._most, len(self.costs)
        if self._tune.seconds is not None:
            pace = (
                tried / self._clock.spent_s
                if tried > INITIAL_SETTINGS
                else GUESSED_SETTINGS / self._tune.seconds
            )
            most = min(most, tried + max(pace * self._search_s_left(), self._running))
        return max(int(most) - tried, 0)

    def _search_s_left(self) -> float:
        """Less the room for the play-off."""
        if self._tune.seconds is None or not self.costs:
            return self._tune.seconds or math.inf
        took_s = [self._elapsed_s[setting] for setting in self._finalists()]
        room_s = self._play_off.expected_s(statistics.median_low(took_s or [0]))
        return self._tune.seconds - self._clock.spent_s - min(room_s, self._tune.seconds / 2)

    def _finalists(self) -> list[Setting]:
        default = self.problem.space.default
        has_cost = default is not None and self.costs.get(default, math.inf) < math.inf
        return self._play_off.finalists(self._ranked, default if has_cost else None)

    # ---- Giving out jobs

    def ask(self, worker: Hashable) -> Job | None:
        """None when what is left has to wait for other workers' rows."""
        self._clock.start()
        setting = self._next_setting(worker) if self._last_jobs is None else None
        if setting:
            self._running += 1
            may_drop = self._objective.is_time and self.best and self.costs[self.best] > 0
            slow_above_s = CLEARLY_SLOW * self.costs[self.best] if self.best and may_drop else math.inf
            return Job(
                (self._point(setting),),
                0,
                self.gpu_group,
                None,
                slow_above_s,
                first_precompile_count=MAX_BATCH,
            )
        self._move_on()
        if self._last_jobs and not self._running:
            self._running += 1
            return self._last_jobs[0]
        return None

    def upcoming(self, worker: Hashable) -> list[Point]:
        return [self._point(setting) for setting in self._held.get(worker, ())]

    def remove_worker(self, worker: Hashable) -> None:
        """What was kept for the worker goes to the next one that asks."""
        if left := self._held.pop(worker, None):
            self._held.setdefault(None, deque()).extend(left)

    def _point(self, setting: Setting) -> Point:
        """Without its baseline, which only the winner meets."""
        return dataclasses.replace(self.problem.point(setting), baseline=None)

    def _next_setting(self, worker: Hashable) -> Setting | None:
        if self._search_s_left() <= 0:
            self._held.clear()
            self._most = len(self.costs) + self._running
            return None
        own = self._held[worker] = self._held.get(worker) or self._held.pop(None, deque())
        # Sharing out the opening is better than lengthening it, as the model has nothing to go by yet.
        if not own and (len(self.costs) >= INITIAL_SETTINGS or not any(self._held.values())):
            own += self._suggest()
        if own:
            return own.popleft()
        longest = max(self._held.values(), key=len)
        return longest.pop() if longest else None

    def _suggest(self) -> list[Setting]:
        """A batch, which a worker can compile in parallel. Its size depends on no timing, but for a time budget."""
        given = len(self.costs) + self._running + sum(map(len, self._held.values()))
        self._batch_s, self._batch_began_s = self._clock.spent_s - self._batch_began_s, self._clock.spent_s
        if (
            given > INITIAL_SETTINGS and self._search_s_left() < self._batch_s / 2
        ):  # it would end during the compiling
            self._most = given
        if given >= self._most:
            return []
        if self._search is None:
            self._search = Search(
                self.problem.space, self.problem.method.seed, self._related(self.problem, self.gpu_group)
            )
            for setting, cost in self.costs_with_failures.items():
                self._search.tell(setting, cost)
        size = batch_size(len(self.costs), self.workers)
        if is_exhaustive := self._tune.count is None and self._tune.seconds is None:
            size = EXHAUSTIVE_BATCH if self.costs else MAX_BATCH
        wanted = int(min(size, self._most - given))
        use_model = not is_exhaustive or given < MODELLED_SETTINGS
        batch = list(filter(None, (self._search.ask(use_model) for _ in range(wanted))))
        if len(batch) < wanted:
            self._most = given + len(batch)
        return batch

    # ---- Hearing rows

    def tell(self, rows: Sequence[Row]) -> None:
        self._running -= 1
        for row in rows:
            setting = self._reader.setting(row)
            assert setting
            self._record(setting, row)
            self._objective.check(row)
            if self._search:
                self._search.tell(setting, self.costs[setting])
        self._move_on()

    def _record(self, setting: Setting, row: Row) -> None:
        if is_after_search(row):
            self._play_off.record(setting, row)
            if self.best in self._play_off.failed:
                self.best = next(iter(self._finalists()), None)
            return
        if self.costs.get(setting, math.inf) < math.inf:  # a plain grid stored several repeats
            self._ranked.remove(setting)
        cost = self.costs[setting] = self._objective.cost(row)
        self._elapsed_s[setting] = row.get("elapsed_s") or 0
        self._time_s[setting] = row.get("median_s") or 0
        if cost < math.inf:
            bisect.insort(self._ranked, setting, key=lambda one: (self.costs[one], self._time_s[one]))
        if cost < (self.costs[self.best] if self.best else math.inf) and setting not in self._play_off.failed:
            self.best = setting

    def _move_on(self) -> None:
        """End the search once its budget is spent and its rows are in, and see what is left after it."""
        is_spent = len(self.costs) >= self._most or self._search_s_left() <= 0
        if not self._running and (is_spent or self._last_jobs is not None):
            self._search = None
            self._held.clear()
            self._last_jobs = list(self._play_off.jobs_left(self._finalists(), self._elapsed_s))
