"""The source for tasks without tuning axes, whose problems are the `triton.autotune` kernels that they launch."""

import dataclasses
import logging
import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence

from sweep.config.plan import NO_AXIS_REMEDY, Plan
from sweep.engine.calibrating_source import Calibration
from sweep.engine.tuning.problem_records import ProblemRecords
from sweep.engine.tuning.source import TuningSource
from sweep.model import units
from sweep.model.autotune import AXES, CONFIG, DISCOVERY, KERNEL, KEY, AutotuneOptions, Discovery
from sweep.model.columns import Row
from sweep.model.job import GpuGroup, Job, NoJob
from sweep.model.point import Point
from sweep.model.status import Status
from sweep.space.problem import Problem
from sweep.space.space import Space

# A config that crashes or hangs ends a discovery. The next attempt starts every kernel from the next of these.
FIRST_CONFIGS = (0, 1, -1, 6, 13)
MAX_DISCOVERED_TOGETHER = 8  # the configs of one job's problems compile together

log = logging.getLogger(__name__)


class AutotuneSource(TuningSource):
    """Runs each problem that has no tuning axes once, and then searches the configs of each kernel and key in it."""

    def __init__(
        self, plan: Plan, stored: Iterable[Row], records: ProblemRecords, calibration: Calibration
    ) -> None:
        super().__init__(plan, stored, records, calibration)
        self._whole_runs = [problem for problem in self._problems if not problem.space.candidates]
        self._problems = [problem for problem in self._problems if problem.space.candidates]
        self._config_tune = (
            self._tune if self._tune.has_budget else dataclasses.replace(self._tune, count=None)
        )
        self._undiscovered: dict[GpuGroup, deque[tuple[Problem, int]]] = {}  # with the number of the attempt
        self._discovering: dict[Job, list[tuple[Problem, int]]] = {}
        self._workers: dict[GpuGroup, set[Hashable]] = defaultdict(set)
        self._first_failures: dict[tuple[Problem, GpuGroup], str] = {}
        self.unsearched: list[str] = []  # why a problem has nothing to search

    def add_gpu_group(self, gpu_group: GpuGroup) -> None:
        super().add_gpu_group(gpu_group)
        self._undiscovered.setdefault(gpu_group, deque((problem, 0) for problem in self._whole_runs))

    def waiting(self) -> dict[GpuGroup, int]:
        counts = super().waiting()
        for gpu_group, queue in self._undiscovered.items():
            if count := len(queue) + sum(job.gpu_group == gpu_group for job in self._discovering):
                counts[gpu_group] = counts.get(gpu_group, 0) + count
        return counts

    def ask(self, worker: Hashable, gpu_group: GpuGroup) -> Job | NoJob:
        self._workers[gpu_group].add(worker)
        if self._undiscovered[gpu_group]:
            super().remove_worker(worker)
            return self._discovery_job(gpu_group)
        job = super().ask(worker, gpu_group)
        is_discovering = any(one.gpu_group == gpu_group for one in self._discovering)
        return NoJob.WAIT if job is NoJob.DONE and is_discovering else job

    def tell(self, job: Job, rows: Sequence[Row]) -> None:
        if job not in self._discovering:
            super().tell(job, rows)
            return
        for (problem, attempt), row in zip(self._discovering.pop(job), rows, strict=True):
            key = problem, job.gpu_group
            if row["status"] == Status.OK:
                self._add_kernels(problem, job.gpu_group, row[DISCOVERY])
                continue
            self._first_failures.setdefault(key, f"{problem} cannot be tuned: {row['message']}")
            if row["status"] == Status.SKIPPED or attempt + 1 == len(FIRST_CONFIGS):
                self.unsearched.append(self._first_failures[key])
            else:
                self._undiscovered[job.gpu_group].append((problem, attempt + 1))

    def remove_worker(self, worker: Hashable) -> None:
        super().remove_worker(worker)
        for workers in self._workers.values():
            workers.discard(worker)

    def _discovery_job(self, gpu_group: GpuGroup) -> Job:
        """Take one worker's share of the undiscovered problems. One that has failed before goes alone."""
        queue = self._undiscovered[gpu_group]
        share = min(math.ceil(len(queue) / len(self._workers[gpu_group])), MAX_DISCOVERED_TOGETHER)
        taken = [queue.popleft()]
        while len(taken) < share and not (taken[0][1] or queue[0][1]):
            taken.append(queue.popleft())
        points = []
        for problem, attempt in taken:
            method = self._with_first_config(problem, FIRST_CONFIGS[attempt]).method
            points.append(Point(problem.task, {**problem.axes, DISCOVERY: attempt}, problem.timer, method))
        job = Job(tuple(points), 0, gpu_group, is_discovery=True)
        self._discovering[job] = taken
        self.note = "compiling"
        return job

    def _add_kernels(self, whole_run: Problem, gpu_group: GpuGroup, discovery: Discovery) -> None:
        """Add a problem for each kernel and key that the run launches."""
        if not discovery["kernels"]:
            self.unsearched.append(
                f"{whole_run} has no axis to tune, and its run launches no triton.autotune kernel; {NO_AXIS_REMEDY}"
            )
            return
        whole_run = self._with_first_config(whole_run, discovery["first_config"])
        problems = [
            dataclasses.replace(
                whole_run,
                axes={**whole_run.axes, KERNEL: kernel, KEY: key},
                space=Space({CONFIG: configs}),
                axis_order=(*whole_run.axis_order, *AXES),
            )
            for kernel, key, configs in discovery["kernels"]
        ]
        configs = units.count(sum(len(configs) for _, _, configs in discovery["kernels"]), "config")
        name = units.printable(str(whole_run))
        log.info("%s launches %s, with %s", name, units.count(len(problems), "autotuned kernel"), configs)
        self._add_tuners(problems, gpu_group, self._config_tune)

    def _with_first_config(self, problem: Problem, first_config: int) -> Problem:
        tries_all = self._config_tune.count is None and self._config_tune.seconds is None
        options = AutotuneOptions(first_config=first_config, compiles_all=tries_all)
        return dataclasses.replace(problem, method=dataclasses.replace(problem.method, autotune=options))
