"""One run from start to finish: the folder, the source, the executor, the rows and the merge."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import pyarrow as pa

from sweep.api.axes import REQUIRED
from sweep.api.task import Task
from sweep.engine.calibrating_source import RECENT_POINTS, CalibratingSource, Calibration
from sweep.engine.commit_source import CommitSource
from sweep.engine.crashes import CrashLog
from sweep.engine.grid_source import GridSource
from sweep.engine.invocation import Invocation
from sweep.engine.periodic_save import PeriodicSave
from sweep.engine.resume import StoredRows
from sweep.engine.version_checks import VersionChecks
from sweep.errors import SweepError
from sweep.model import units
from sweep.model.columns import Row, with_column_keys
from sweep.model.job import GpuGroup, Job, Source
from sweep.model.messages import Outcome
from sweep.model.status import FAILED_STATUSES, Status
from sweep.report.html.page import write_page
from sweep.report.terminal.progress import open_progress
from sweep.results.files import write_arrow
from sweep.results.folder import RunFolder, new_folder
from sweep.results.merge import REPORT_FILE, RESULTS_FILE, merge_parts
from sweep.results.ownership import ForeignFileError, remove_if_ours
from sweep.results.parts import PartWriter, write_part
from sweep.results.plan_file import Goal, PlanFile
from sweep.results.schema import axis_kinds

MAX_ROWS_REPORTED_ON_INTERRUPT = 5000  # an interrupted run must end within seconds
MIN_MERGE_INTERVAL_S = 2.0

log = logging.getLogger(__name__)


def grid_source(invocation: Invocation, stored: StoredRows) -> Source:
    """Create the source of jobs for the grid points that the folder lacks."""
    plan = invocation.plan
    if any(loaded.versioned_path for loaded in plan.tasks.values()):
        return CommitSource(plan.points, stored.is_done, invocation.base_row)
    together = {name: _axes_of_a_group(loaded.task) for name, loaded in plan.tasks.items()}
    return GridSource(plan.points, together, stored.is_done)


def _axes_of_a_group(task: Task) -> Sequence[str]:
    """Return the axes on which points agree if they should run on one GPU, to share inputs or to be compared."""
    return task.shares or [name for name in task.axes if task.tune and name not in task.tune]


class Run:
    """Measures the jobs of one source, and stores and merges their rows in the run's folder."""

    def __init__(
        self, invocation: Invocation, make_source: Callable[[Invocation, StoredRows], Source] = grid_source
    ) -> None:
        self._invocation = invocation
        self._plan = invocation.plan
        self._make_source = make_source
        self.has_failures = False  # among the points measured now
        self._reported_files: set[str] = set()
        self._calibration = Calibration([])
        self._reused_rows: list[Row] = []  # a CommitSource adds to it
        self._version_checks = VersionChecks()
        self._gpu_groups: dict[GpuGroup, None] = {}  # those that have produced rows
        self.table: pa.Table | None = None  # the folder's merged rows, if there is time to show them

    def execute(self) -> None:
        """Measure what the folder lacks, and merge the results.

        Finished rows are saved even if the run stops early.
        """
        invocation = self._invocation
        invocation.require_device()
        invocation.require_sendable()
        is_new = invocation.out is None or not os.path.exists(invocation.out)
        self.path = invocation.out or new_folder(invocation.default_parent)
        with closing(RunFolder(self.path, is_new)) as folder:
            crashes = CrashLog(invocation.plan, self.path, invocation.base_row, invocation.command)
            crashes.recover(folder.parts)
            source = self._open_source(folder)
            try:
                if source.waiting() or invocation.placement.each:
                    self._measure(source, folder, crashes)
                crashes.clear()
                if invocation.placement.each:
                    PlanFile(self.path).record_gpu_groups(list(self._gpu_groups))
            except BaseException as error:
                self._save_partial_results(folder, isinstance(error, KeyboardInterrupt))
                raise
            try:
                self._merge(is_interrupted=False)
            except KeyboardInterrupt:
                self._save_partial_results(folder, is_interrupted=True)
                raise

    def _open_source(self, folder: RunFolder) -> Source:
        """Load the stored rows, record the plan, and create the source of the remaining jobs."""
        invocation, plan = self._invocation, self._plan
        stored = StoredRows(invocation, merge_parts(self.path, self._reported_files, restore=True))
        source = self._make_source(invocation, stored)
        if isinstance(source, CommitSource):
            self._reused_rows = source.reused_rows
        if invocation.kind == "cuda" and invocation.placement.each != "gpu":
            recent = stored.some_of_each_gpu(RECENT_POINTS)
            self._calibration = stored.calibration
            source = CalibratingSource(source, self._calibration, recent, is_search=bool(plan.problems))
        if len(relabelled := stored.relabelled()):
            write_part(relabelled, folder.parts)
        self._record_plan(folder, stored)
        if not invocation.placement.each:
            source.add_gpu_group(invocation.placement.default_gpu_group)
            done = max(sum(point.method.repeats for point in plan.points) - source.total, 0)
            into = units.printable(str(self.path))
            count = (
                "autotuned kernels"
                if any(not one.space.candidates for one in plan.problems)
                else f"{source.total:,}"
            )
            log.info("%s to measure%s, into %s", count, f", {done:,} done" * bool(done), into)
        return source

    def _record_plan(self, folder: RunFolder, stored: StoredRows) -> None:
        """Save the planned points, the command and the config in the run's folder."""
        invocation, plan, plan_file = self._invocation, self._plan, PlanFile(self.path)
        defaults = {
            name: {
                key: axis.default for key, axis in loaded.task.axes.items() if axis.default is not REQUIRED
            }
            for name, loaded in plan.tasks.items()
        }
        goal = Goal(
            invocation.kind,
            None if invocation.placement.each else [invocation.placement.default_gpu_group],
            {name: one.source_hash for name, one in plan.tasks.items() if not one.is_from_commit},
            stored.outdated(plan_file.outdated),
            is_search=bool(plan.problems),
        )
        plan_file.record(
            plan.points,
            goal,
            invocation.command(),
            defaults=defaults,
            tuning=plan.tuning_axes,
            tuned_by={problem.task: plan.settings.tune.by for problem in plan.problems},
            specs=invocation.specs,
            commits=invocation.commits(),
            constraints={name: [one.to_json() for one in own] for name, own in plan.constraints.items()},
        )
        folder.describe(plan.config_yaml, plan_file.commands)

    def _measure(self, source: Source, folder: RunFolder, crashes: CrashLog) -> None:
        """Run the source's jobs, writing each row to a part file and showing the progress."""
        periodic_calibration = PeriodicSave(self._save_calibration)
        periodic_merge = PeriodicSave(self._merge_so_far, MIN_MERGE_INTERVAL_S)
        with (
            closing(PartWriter(folder.parts, axis_kinds(self._plan.axes))) as parts,
            open_progress(self._plan.varying) as progress,
        ):

            def record(job: Job, outcomes: Sequence[Outcome], printed: str) -> None:
                if job.points[0].version:
                    self._version_checks.check(job, outcomes)
                rows = [
                    self._invocation.base_row(point, job.repeat, job.gpu_group)
                    | with_column_keys(outcome["row"])
                    | outcome["metrics"]
                    for point, outcome in zip(job.points, outcomes, strict=True)
                ]
                # A kernel that is wrong only now and then is wrong, so that row replaces the point's own.
                if job.is_discovery or (job.is_calibration and rows[0]["status"] != Status.WRONG):
                    source.tell(job, rows)
                    return
                self._gpu_groups[job.gpu_group] = None
                for row in rows:
                    parts.add(row)
                    self.has_failures |= row["status"] in FAILED_STATUSES
                source.tell(job, rows)
                while self._reused_rows:
                    parts.add(self._reused_rows.pop())
                progress.expect(source.total, source.note)
                progress.finished(job.points, rows, printed)

            def tick() -> None:
                parts.check()
                periodic_calibration.update(self._calibration.new_timings)
                # Slurm kills a job's processes once its script has exited. The shell of `sbatch --wrap` exits
                # at the first signal, which leaves the driver no time to merge.
                if self._invocation.is_on_slurm:
                    periodic_merge.update(parts.written + self._calibration.new_timings)
                progress.expect(source.total, source.note)

            self._invocation.executor(crashes).run(source, record, tick)

    def _save_calibration(self) -> None:
        if self._calibration.new_timings:
            PlanFile(self.path).record_calibration(self._calibration.points)

    def _merge_so_far(self) -> None:
        self._save_calibration()
        write_arrow(merge_parts(self.path, self._reported_files), self.path / RESULTS_FILE)

    def _save_partial_results(self, folder: RunFolder, is_interrupted: bool) -> None:
        """Merge the rows of a run that stopped early, and log the command that resumes it."""
        resume = self._invocation.command(self.path)
        if any(folder.parts.iterdir()):
            log.warning("stopped early; resume with:\n  %s", resume)
            with suppress(SweepError):  # a full disk must not hide why the run stopped
                self._merge(is_interrupted)
        elif is_interrupted:
            again = resume if self._invocation.out else self._invocation.command()
            log.warning("stopped before any point finished; start again with:\n  %s", again)

    @property
    def _report_command(self) -> str:
        return f"python -m sweep report {units.shell_quote(str(self.path))}"

    def _merge(self, is_interrupted: bool) -> None:
        """Merge the part files into the results file, and write the HTML report."""
        self._save_calibration()
        self.table = merge_parts(self.path, self._reported_files, restore=True)
        try:
            write_arrow(self.table, self.path / RESULTS_FILE)
        except SweepError:
            # Old files would be mistaken for this run's, and the parts still have every row.
            for stale in (RESULTS_FILE, REPORT_FILE):
                remove_if_ours(self.path / stale)
            log.warning("not merged; once that is fixed, run: %s", self._report_command)
            raise
        if is_interrupted and len(self.table) > MAX_ROWS_REPORTED_ON_INTERRUPT:
            remove_if_ours(self.path / REPORT_FILE)
            self.table = None
            log.warning("merged; for the table and the page, run: %s", self._report_command)
        elif len(self.table):
            try:
                write_page(self.table, self.path / REPORT_FILE)
            except ForeignFileError as error:  # put there during the run
                log.warning("no page was written: %s", units.printable(str(error)))
