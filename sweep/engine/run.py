"""One run from start to finish: the folder, the source, the executor, the rows and the merge."""

import logging
import shlex
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import pyarrow as pa

from sweep.api.axes import REQUIRED
from sweep.engine.grid_source import GridSource
from sweep.engine.invocation import Invocation
from sweep.engine.resume import StoredRows
from sweep.errors import SweepError
from sweep.model.columns import keyed
from sweep.model.job import Job, Source
from sweep.model.messages import Outcome
from sweep.model.status import FAILED_STATUSES
from sweep.report.html.page import write_page
from sweep.report.terminal.progress import open_progress
from sweep.results.files import write_arrow
from sweep.results.folder import RunFolder, new_folder
from sweep.results.merge import REPORT, RESULTS, merge_parts
from sweep.results.parts import PartWriter
from sweep.results.schema import axis_kinds

MOST_ROWS_SHOWN_IN_A_HURRY = 5000  # an interrupted run has seconds to end in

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
        self._passed_over: set[str] = set()
        self.table: pa.Table | None = None  # the folder's merged rows, if there is time to show them

    def complete(self) -> None:
        """Measure what the folder lacks, and merge. Whatever stops it, the finished rows are saved."""
        invocation = self._invocation
        is_new = invocation.out is None or not invocation.out.exists()
        self.path = invocation.out or new_folder(invocation.default_parent)
        with closing(RunFolder(self.path, is_new)) as folder:
            invocation.require_device()
            source = self._open_source(folder)
            try:
                if source.waiting() or invocation.placement.each:
                    self._measure(source, folder)
            except BaseException as error:
                self._save_what_is_finished(folder, isinstance(error, KeyboardInterrupt))
                raise
            try:
                self._merge(in_a_hurry=False)
            except KeyboardInterrupt:
                self._save_what_is_finished(folder, in_a_hurry=True)
                raise

    def _open_source(self, folder: RunFolder) -> Source:
        invocation, plan = self._invocation, self._plan
        source = self._make_source(
            invocation, StoredRows(invocation, merge_parts(self.path, self._passed_over))
        )
        defaults = {
            name: {key: axis.default for key, axis in found.task.axes.items() if axis.default is not REQUIRED}
            for name, found in plan.tasks.items()
        }
        folder.record_plan(plan.points, defaults, plan.tuning_axes, invocation.command, plan.config_yaml)
        if not invocation.placement.each:
            source.open_lane(invocation.placement.only_lane)
            done = max(sum(point.method.repeats for point in plan.points) - source.total, 0)
            log.info(
                "%s to measure%s, into %s", f"{source.total:,}", f", {done:,} done" * bool(done), self.path
            )
        return source

    def _measure(self, source: Source, folder: RunFolder) -> None:
        with (
            closing(PartWriter(folder.parts, axis_kinds(self._plan.axes))) as parts,
            open_progress(self._plan.varying) as progress,
        ):

            def record(job: Job, outcomes: Sequence[Outcome], printed: str) -> None:
                rows = [
                    self._invocation.row_start(point, job.repeat, job.lane)
                    | keyed(one["row"])
                    | one["metrics"]
                    for point, one in zip(job.points, outcomes, strict=True)
                ]
                for row in rows:
                    parts.add(row)
                    self.has_failures |= row["status"] in FAILED_STATUSES
                source.tell(job, rows)
                progress.expect(source.total, source.note)
                progress.finished(job.points, rows, printed)

            def tick() -> None:
                parts.check()
                progress.expect(source.total, source.note)

            self._invocation.executor().run(source, record, tick)

    def _save_what_is_finished(self, folder: RunFolder, in_a_hurry: bool) -> None:
        resume = self._invocation.command_into(self.path)
        if any(folder.parts.iterdir()):
            log.warning("stopped early; resume with:\n  %s", resume)
            with suppress(SweepError):  # a full disk must not hide why the run stopped
                self._merge(in_a_hurry)
        elif in_a_hurry:
            again = resume if self._invocation.out else self._invocation.command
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
