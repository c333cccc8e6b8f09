"""One run from start to finish: the folder, the cluster, the rows and the merge."""

import logging
import shlex
from contextlib import closing

import pyarrow as pa

from sweep.axes import REQUIRED
from sweep.cli.call import Call
from sweep.cluster.schedule import Job, Schedule
from sweep.columns import Row
from sweep.report.page import write_page
from sweep.report.progress import open_progress
from sweep.results.files import write_arrow
from sweep.results.folder import RunFolder, new_folder
from sweep.results.merge import REPORT, RESULTS, merge_parts
from sweep.results.parts import PartWriter
from sweep.results.schema import axis_kinds

MOST_ROWS_FOR_A_HURRIED_PAGE = 5000  # an interrupted run has seconds to end in

log = logging.getLogger(__name__)


class Session:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._plan = call.plan
        self._statuses: set[str] = set()
        self.table: pa.Table | None = None  # the folder's merged rows, once `run` has ended in any way

    def statuses(self) -> set[str]:
        """Of the points measured now. Those that failed earlier are among them."""
        return self._statuses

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
            self._merge(in_a_hurry=False)

    def _schedule(self, folder: RunFolder) -> Schedule:
        tasks = {name: found.task for name, found in self._plan.tasks.items()}
        is_done = self._call.done_in(merge_parts(self.path))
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
        from sweep.cluster.connection import connect
        from sweep.cluster.pool import Pool, PoolSettings

        call, cluster = self._call, self._plan.settings.cluster
        workers = cluster.workers or (1 if call.kind == "cpu" else None)
        # Ray starts an idle process for each CPU that it is told of, and actors take those first.
        cpus = min(workers or call.local_gpus, schedule.total or call.local_gpus)
        bundles = {name: found.bundle for name, found in self._plan.tasks.items()}
        with (
            closing(PartWriter(folder.parts, axis_kinds(self._plan.axes))) as parts,
            connect(cluster.address, min(cpus, call.local_gpus or cpus), call.local_gpus) as scratch,
            open_progress(self._plan.points) as progress,
        ):

            def record(job: Job, outcome: Row, printed: str) -> None:
                row = call.row_start(job.point, job.repeat, job.lane) | outcome
                parts.add(row)
                self._statuses.add(row["status"])
                progress.set_total(schedule.total)
                progress.finished(job.point, row, printed)

            def tick() -> None:
                parts.check()
                progress.set_total(schedule.total)

            isolate = cluster.isolation == "point"
            settings = PoolSettings(call.kind, workers, call.placement, isolate, cluster.wait, scratch)
            Pool(schedule, bundles, settings, record).run(tick)

    def _save_what_is_finished(self, folder: RunFolder, in_a_hurry: bool) -> None:
        if any(folder.parts.iterdir()):
            log.warning(
                "stopped early; resume with:\n  %s %s", self._call.command, shlex.quote(f"out={self.path}")
            )
            self._merge(in_a_hurry)
        elif in_a_hurry:
            log.warning("stopped before any point finished; start again with:\n  %s", self._call.command)

    def _merge(self, in_a_hurry: bool) -> None:
        self.table = merge_parts(self.path)
        write_arrow(self.table, self.path / RESULTS)
        if in_a_hurry and len(self.table) > MOST_ROWS_FOR_A_HURRIED_PAGE:
            (self.path / REPORT).unlink(missing_ok=True)
            log.warning("for the page, run: python -m sweep report %s", shlex.quote(str(self.path)))
        elif len(self.table):
            write_page(self.table, self.path / REPORT)
