"""One run from start to finish: the folder, the cluster, the rows and the merge."""

import logging
import shlex
from contextlib import closing, suppress
from functools import partial

import pyarrow as pa

from sweep.axes import REQUIRED
from sweep.cli.call import Call
from sweep.cluster.schedule import Job, Schedule
from sweep.cluster.supervision import OwnWork, supervise
from sweep.columns import FAILED_STATUSES, Row
from sweep.errors import SweepError
from sweep.report.page import write_page
from sweep.report.progress import Progress, open_progress
from sweep.results.files import write_arrow
from sweep.results.folder import RunFolder, new_folder
from sweep.results.merge import REPORT, RESULTS, merge_parts
from sweep.results.parts import PartWriter
from sweep.results.schema import axis_kinds

MOST_ROWS_SHOWN_IN_A_HURRY = 5000  # an interrupted run has seconds to end in

log = logging.getLogger(__name__)


class Session:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._plan = call.plan
        self.has_failures = False  # among the points measured now, which include all that failed earlier
        self._passed_over: set[str] = set()
        self.table: pa.Table | None = None  # the folder's merged rows, if there is time to show them

    def run(self) -> None:
        call = self._call
        is_new = call.out is None or not call.out.exists()
        self.path = call.out or new_folder(call.default_parent)
        with closing(RunFolder(self.path, is_new)) as folder:
            call.require_device()
            schedule = self._schedule(folder)
            try:
                if schedule.total or call.placement.each:
                    self._measure(schedule, folder)
            except BaseException as error:
                self._save_what_is_finished(folder, isinstance(error, KeyboardInterrupt))
                raise
            try:
                self._merge(in_a_hurry=False)
            except KeyboardInterrupt:
                self._save_what_is_finished(folder, in_a_hurry=True)
                raise

    def _schedule(self, folder: RunFolder) -> Schedule:
        tasks = {name: found.task for name, found in self._plan.tasks.items()}
        is_done = self._call.done_in(merge_parts(self.path, self._passed_over))
        defaults = {
            name: {key: axis.default for key, axis in task.axes.items() if axis.default is not REQUIRED}
            for name, task in tasks.items()
        }
        points = self._plan.points
        folder.record_plan(
            [point.id for point in points], defaults, self._call.command, self._plan.config_yaml
        )
        schedule = Schedule(points, {name: task.shares for name, task in tasks.items()}, is_done)
        if not self._call.placement.each:
            schedule.open_lane(self._call.placement.only_lane)
            done = sum(point.method.repeats for point in points) - schedule.total
            log.info(
                "%s to measure%s, into %s", f"{schedule.total:,}", f", {done:,} done" * bool(done), self.path
            )
        return schedule

    def _measure(self, schedule: Schedule, folder: RunFolder) -> None:
        with (
            closing(PartWriter(folder.parts, axis_kinds(self._plan.axes))) as parts,
            open_progress(self._plan.points) as progress,
        ):
            supervise(partial(self._run_pool, schedule, parts, progress))

    def _run_pool(self, schedule: Schedule, parts: PartWriter, progress: Progress, own_work: OwnWork) -> None:
        from sweep.cluster.connection import connect
        from sweep.cluster.pool import Pool, PoolSettings

        call, cluster = self._call, self._plan.settings.cluster

        @own_work()
        def record(job: Job, outcome: Row, printed: str) -> None:
            row = call.row_start(job.point, job.repeat, job.lane) | outcome
            parts.add(row)
            self.has_failures |= row["status"] in FAILED_STATUSES
            progress.set_total(schedule.total)
            progress.finished(job.point, row, printed)

        @own_work()
        def tick() -> None:
            parts.check()
            progress.set_total(schedule.total)

        workers = cluster.workers or (1 if call.kind == "cpu" else None)
        # Ray starts an idle process for each CPU that it is told of, and actors take those first.
        cpus = min(filter(None, (workers, call.local_gpus, schedule.total)), default=1)
        bundles = {name: found.bundle for name, found in self._plan.tasks.items()}
        isolate = cluster.isolation == "point"
        with connect(cluster.address, cpus, call.local_gpus) as scratch:
            settings = PoolSettings(call.kind, workers, call.placement, isolate, cluster.wait, scratch)
            Pool(schedule, bundles, settings, record).run(tick)

    def _save_what_is_finished(self, folder: RunFolder, in_a_hurry: bool) -> None:
        resume = self._call.command_into(self.path)
        if any(folder.parts.iterdir()):
            log.warning("stopped early; resume with:\n  %s", resume)
            with suppress(SweepError):  # a full disk must not hide why the run stopped
                self._merge(in_a_hurry)
        elif in_a_hurry:
            again = resume if self._call.out else self._call.command
            log.warning("stopped before any point finished; start again with:\n  %s", again)

    @property
    def _report_command(self) -> str:
        return f"python -m sweep report {shlex.quote(str(self.path))}"

    def _merge(self, in_a_hurry: bool) -> None:
        self.table = merge_parts(self.path, self._passed_over)
        try:
            write_arrow(self.table, self.path / RESULTS)
        except SweepError:
            for stale in (RESULTS, REPORT):  # they would pass for this run's
                (self.path / stale).unlink(missing_ok=True)
            log.warning("not merged; once there is room, run: %s", self._report_command)
            raise
        if in_a_hurry and len(self.table) > MOST_ROWS_SHOWN_IN_A_HURRY:
            (self.path / REPORT).unlink(missing_ok=True)
            self.table = None
            log.warning("merged; for the table and the page, run: %s", self._report_command)
        elif len(self.table):
            write_page(self.table, self.path / REPORT)
