"""One run from start to finish: the folder, the source, the executor, the rows and the merge."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import pyarrow as pa

from sweep.api.axes import REQUIRED
from sweep.engine.crashes import CrashLog
from sweep.engine.grid_source import GridSource
from sweep.engine.invocation import Invocation
from sweep.engine.resume import StoredRows
from sweep.errors import SweepError
from sweep.model import units
from sweep.model.columns import with_column_keys
from sweep.model.job import GpuGroup, Job, Source
from sweep.model.messages import Outcome
from sweep.model.status import FAILED_STATUSES
from sweep.report.html.page import write_page
from sweep.report.terminal.progress import open_progress
from sweep.results.files import write_arrow
from sweep.results.folder import RunFolder, new_folder
from sweep.results.merge import REPORT_FILE, RESULTS_FILE, merge_parts
from sweep.results.ownership import ForeignFileError, remove_if_ours
from sweep.results.parts import PartWriter, write_part
from sweep.results.plan_file import Goal, PlanFile
from sweep.results.schema import axis_kinds

MAX_ROWS_SHOWN_IN_A_HURRY = 5000  # an interrupted run has seconds to end in

log = logging.getLogger(__name__)


def grid_source(invocation: Invocation, stored: StoredRows) -> Source:
    shares = {name: found.task.shares for name, found in invocation.plan.tasks.items()}
    return GridSource(invocation.plan.points, shares, stored.is_done)


class Run:
    def __init__(
        self, invocation: Invocation, make_source: Callable[[Invocation, StoredRows], Source] = grid_source
    ) -> None:
        self._invocation = invocation
        self._plan = invocation.plan
        self._make_source = make_source
        self.has_failures = False  # among the points measured now
        self._reported_files: set[str] = set()
        self._gpu_groups: dict[GpuGroup, None] = {}  # that have been given rows
        self.table: pa.Table | None = None  # the folder's merged rows, if there is time to show them

    def execute(self) -> None:
        """Measure what the folder lacks, and merge. Whatever stops it, the finished rows are saved."""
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
                self._save_what_is_finished(folder, isinstance(error, KeyboardInterrupt))
                raise
            try:
                self._merge(is_interrupted=False)
            except KeyboardInterrupt:
                self._save_what_is_finished(folder, is_interrupted=True)
                raise

    def _open_source(self, folder: RunFolder) -> Source:
        invocation, plan = self._invocation, self._plan
        stored = StoredRows(invocation, merge_parts(self.path, self._reported_files, restore=True))
        source = self._make_source(invocation, stored)
        if len(relabelled := stored.relabelled()):
            write_part(relabelled, folder.parts)
        self._record_plan(folder, stored)
        if not invocation.placement.each:
            source.add_gpu_group(invocation.placement.default_gpu_group)
            done = max(sum(point.method.repeats for point in plan.points) - source.total, 0)
            into = units.printable(str(self.path))
            log.info("%s to measure%s, into %s", f"{source.total:,}", f", {done:,} done" * bool(done), into)
        return source

    def _record_plan(self, folder: RunFolder, stored: StoredRows) -> None:
        invocation, plan, plan_file = self._invocation, self._plan, PlanFile(self.path)
        defaults = {
            name: {key: axis.default for key, axis in found.task.axes.items() if axis.default is not REQUIRED}
            for name, found in plan.tasks.items()
        }
        goal = Goal(
            invocation.kind,
            None if invocation.placement.each else [invocation.placement.default_gpu_group],
            {name: found.source_hash for name, found in plan.tasks.items()},
            stored.outdated(plan_file.outdated),
            is_search=bool(plan.problems),
        )
        specs = {name: found.spec for name, found in plan.tasks.items() if found.spec}
        plan_file.record(
            plan.points,
            goal,
            invocation.command(),
            defaults=defaults,
            tuning=plan.tuning_axes,
            tuned_by={problem.task: plan.settings.tune.by for problem in plan.problems},
            specs=specs,
        )
        folder.describe(plan.config_yaml, plan_file.commands)

    def _measure(self, source: Source, folder: RunFolder, crashes: CrashLog) -> None:
        with (
            closing(PartWriter(folder.parts, axis_kinds(self._plan.axes))) as parts,
            open_progress(self._plan.varying) as progress,
        ):

            def record(job: Job, outcomes: Sequence[Outcome], printed: str) -> None:
                rows = [
                    self._invocation.base_row(point, job.repeat, job.gpu_group)
                    | with_column_keys(one["row"])
                    | one["metrics"]
                    for point, one in zip(job.points, outcomes, strict=True)
                ]
                self._gpu_groups[job.gpu_group] = None
                for row in rows:
                    parts.add(row)
                    self.has_failures |= row["status"] in FAILED_STATUSES
                source.tell(job, rows)
                progress.expect(source.total, source.note)
                progress.finished(job.points, rows, printed)

            def tick() -> None:
                parts.check()
                progress.expect(source.total, source.note)

            self._invocation.executor(crashes).run(source, record, tick)

    def _save_what_is_finished(self, folder: RunFolder, is_interrupted: bool) -> None:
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
        self.table = merge_parts(self.path, self._reported_files, restore=True)
        try:
            write_arrow(self.table, self.path / RESULTS_FILE)
        except SweepError:
            for stale in (
                RESULTS_FILE,
                REPORT_FILE,
            ):  # they would pass for this run's, and the parts have every row
                remove_if_ours(self.path / stale)
            log.warning("not merged; once that is mended, run: %s", self._report_command)
            raise
        if is_interrupted and len(self.table) > MAX_ROWS_SHOWN_IN_A_HURRY:
            remove_if_ours(self.path / REPORT_FILE)
            self.table = None
            log.warning("merged; for the table and the page, run: %s", self._report_command)
        elif len(self.table):
            try:
                write_page(self.table, self.path / REPORT_FILE)
            except ForeignFileError as error:  # put there during the run
                log.warning("no page was written: %s", units.printable(str(error)))
