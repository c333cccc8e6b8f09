"""The source of `sweep tune`: a tuner for each problem and GPU model, with the workers shared among them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from sweep.config.plan import Plan
from sweep.config.settings import TuneSettings
from sweep.engine.calibrating_source import Calibration
from sweep.engine.tuning.costs import Objective
from sweep.engine.tuning.problem_records import ProblemRecords
from sweep.engine.tuning.related import ProblemRows, labels_of, nearest_costs, read_problem_rows
from sweep.engine.tuning.tuner import Tuner
from sweep.model import units
from sweep.model.columns import Row
from sweep.model.job import GpuGroup, Job, NoJob
from sweep.model.point import Point
from sweep.search.scores import Costs
from sweep.search.search import MAX_BATCH
from sweep.space.problem import Problem


class TuningSource:
    """Hands out the jobs of one tuner for each problem and GPU group.

    A worker stays with one problem. Then it takes a problem that has no worker, or else joins another
    worker's.
    """

    def __init__(
        self, plan: Plan, stored: Iterable[Row], records: ProblemRecords, calibration: Calibration
    ) -> None:
        self._records, self._calibration = records, calibration
        self._problems, self._tune = plan.problems, plan.settings.tune
        self._objective = Objective(self._tune.by)
        self._stored = list(stored)
        self._earlier: list[ProblemRows] = []
        if self._tune.start_from:
            self._earlier = read_problem_rows(self._tune.start_from, self._problems, self._objective)
        self.rows: dict[Tuner, list[Row]] = {}  # including the stored rows
        self._unfinished: dict[GpuGroup, list[Tuner]] = {}
        self._tuner_of_worker: dict[Hashable, Tuner] = {}
        self._tuner_of_job: dict[Job, Tuner] = {}
        self._rows_recorded = 0
        self.note = ""

    @property
    def total(self) -> int:
        return self._rows_recorded + sum(
            tuner.rows_left for tuners in self._unfinished.values() for tuner in tuners
        )

    def add_gpu_group(self, gpu_group: GpuGroup) -> None:
        if gpu_group in self._unfinished:
            return
        self._unfinished[gpu_group] = []
        self._add_tuners(self._problems, gpu_group, self._tune)

    def _add_tuners(self, problems: Sequence[Problem], gpu_group: GpuGroup, tune: TuneSettings) -> None:
        """Add a tuner for each of these problems, which continues from the stored rows."""
        for problem, rows in self._stored_by_problem(problems, gpu_group).items():
            record = self._records.describe(problem, gpu_group)
            self._records.start(record, any(row["settings_variant"] == record.play_off for row in rows))
            tuner = Tuner(
                problem,
                gpu_group,
                tune,
                self._objective,
                record,
                rows,
                self._related_costs,
                self._calibration,
            )
            self.rows[tuner] = rows
            if not tuner.is_finished:
                self._unfinished[gpu_group].append(tuner)
            elif tuner.winner:
                self._records.finish(record)
        self._records.save()

    def waiting(self) -> dict[GpuGroup, int]:
        counts = {
            gpu_group: sum(tuner.jobs_waiting for tuner in tuners)
            for gpu_group, tuners in self._unfinished.items()
        }
        return {gpu_group: count for gpu_group, count in counts.items() if count}

    def ask(self, worker: Hashable, gpu_group: GpuGroup) -> Job | NoJob:
        own = self._tuner_of_worker.get(worker)
        for tuner in sorted(self._unfinished[gpu_group], key=lambda tuner: (tuner is not own, tuner.workers)):
            if job := tuner.ask(worker):
                self._tuner_of_worker[worker], self._tuner_of_job[job] = tuner, tuner
                return job
            tuner.remove_worker(worker)
        for tuner in [tuner for tuner in self._unfinished[gpu_group] if tuner.is_finished]:
            self._finish(tuner)
        return NoJob.WAIT if self._unfinished[gpu_group] else NoJob.DONE

    def upcoming(self, worker: Hashable, gpu_group: GpuGroup, count: int) -> list[Point]:
        """Return the worker's batch. A lone worker also gets the settings that are sure to be tried after it.

        Later problems are added only to fill the cores, since they often use the same kernels.
        """
        if not count or not (own := self._tuner_of_worker.get(worker)):
            return []
        points = own.upcoming(worker)
        if len(self._tuner_of_worker) == 1:
            for tuner in (own, *(other for other in self._unfinished[gpu_group] if other is not own)):
                rest = tuner.unsuggested() if tuner is own or len(points) < 2 * MAX_BATCH else None
                if rest is None or len(points) + len(rest) > count:  # their order is not known yet
                    break
                points += rest
        return points[:count]

    def tell(self, job: Job, rows: Sequence[Row]) -> None:
        tuner = self._tuner_of_job.pop(job)
        self._rows_recorded += len(rows)
        self.rows[tuner] += [{**row, "samples_s": None} for row in rows]
        tuner.tell(rows)
        self.note = self._best_so_far(tuner)
        if tuner.is_finished:
            self._finish(tuner)

    def remove_worker(self, worker: Hashable) -> None:
        if tuner := self._tuner_of_worker.pop(worker, None):
            tuner.remove_worker(worker)

    def _finish(self, tuner: Tuner) -> None:
        """Stop scheduling a finished tuner, and save its record if it has a winner."""
        self._unfinished[tuner.gpu_group].remove(tuner)
        if tuner.winner:
            self._records.finish(tuner.record)
            self._records.save()

    def _stored_by_problem(
        self, problems: Sequence[Problem], gpu_group: GpuGroup
    ) -> dict[Problem, list[Row]]:
        """Group the stored rows of a GPU group by problem."""
        found: dict[Problem, list[Row]] = {}
        grouped: dict[tuple[str, ...], dict[tuple[str, ...], list[Row]]] = {}  # for each choice of fixed axes
        for problem in problems:
            labels = {
                "task": problem.task,
                "timer_requested": problem.timer,
                "pinned_to": gpu_group,
                **problem.axes,
            }
            names = tuple(labels)
            if names not in grouped:
                grouped[names] = defaultdict(list)
                for row in self._stored:
                    grouped[names][tuple(units.as_text(row.get(name)) for name in names)].append(row)
            found[problem] = list(grouped[names][tuple(map(units.as_text, labels.values()))])
        return found

    def _related_costs(self, problem: Problem, gpu_group: GpuGroup) -> list[Costs]:
        """Return the costs from the finished and earlier problems that are most similar to this one."""
        others = [
            ProblemRows(labels_of(tuner.problem, tuner.gpu_group), rows)
            for tuner, rows in self.rows.items()
            if tuner.is_finished
        ]
        return nearest_costs(problem, gpu_group, [*others, *self._earlier], self._objective)

    def _best_so_far(self, tuner: Tuner) -> str:
        """Format the tuner's best cost for the progress line."""
        if tuner.best is None:
            return ""
        cost, objective = tuner.costs[tuner.best], self._objective
        return f"best so far {units.seconds(cost) if objective.is_time else f'{objective.word}={units.metric(cost)}'}"
