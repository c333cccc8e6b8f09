"""Giving each point of a job its row: together where they can be timed so, and alone where not."""

import gc
import math
from collections.abc import Callable

from sweep.api.case import Skip
from sweep.errors import one_line
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.interleaving import CannotInterleaveError, Interleaving, MixedTimersError, speedup_columns
from sweep.measure.timer_choice import FailedCaptureError
from sweep.model.columns import Row
from sweep.model.messages import JobRequest
from sweep.model.numbers import format_bytes
from sweep.model.status import Status
from sweep.model.units import failure_reason
from sweep.model.warnings import warn
from sweep.worker.failure import describe_failure, is_out_of_memory
from sweep.worker.point_run import PointError, PointRun, WorkerContext

SPACER_BYTES = 6 * 2**20 + 512  # grows with each round, and moves what is allocated after it
SET_UP_SHARE_OF_TIMEOUT = 0.2  # a side is set up at least four times
DOUBTS_OF_A_BASELINE = ("lumpy", "drift", "throttled", "weak_check", "cache_changed")
NOISE_APART = 0.01  # of a ratio of two separate measurements, beyond what their intervals show


class JobRunner:
    def __init__(
        self,
        job: JobRequest,
        context: WorkerContext,
        gpu_is_warm: Callable[[str], bool],
        stop_compilers: Callable[[], bool],
    ) -> None:
        """`gpu_is_warm` is asked about a task. `stop_compilers` says whether there were any."""
        self._job = job
        self._context = context
        self._gpu_is_warm = gpu_is_warm
        self._stop_compilers = stop_compilers
        self._has_others_inputs = bool(context.cache)
        self.point_runs = [PointRun(request, context, place) for place, request in enumerate(job["points"])]
        self._baseline = None if job["baseline"] is None else self.point_runs[job["baseline"]]
        self._why_apart: str | None = None
        self._spacer: object = None
        self.context_broken = False
        self.out_of_memory: int | None = None  # the last entrant that failed for that reason

    def run(self) -> None:
        while pending := [point_run for point_run in self.point_runs if point_run.row is None]:
            group = pending[:1] if self._why_apart else pending
            try:
                self._time_together(group) if len(group) > 1 else self._time_alone(group[0])
            except MixedTimersError as mixed:
                for point_run in group:
                    if point_run.measurement.timer.name != mixed.fallback.timer:
                        point_run.measurement.fallback = mixed.fallback
            except CannotInterleaveError as cause:
                self._why_apart = str(cause)
            except PointError as failure:
                self._settle(failure.point_run, failure.__cause__ or failure, is_alone=len(group) == 1)
            self._spacer = None
            if self._why_apart:
                self._context.cache.clear()
            for point_run in group:
                point_run.reset(point_run.measurement.fallback)
            self._tidy()
        self._compare_what_was_timed_apart()
        self._pass_on_the_baselines_warnings()

    def _time_alone(self, point_run: PointRun) -> None:
        point_run.set_up()
        job = self._job
        with point_run.activate():
            row = point_run.measurement.measure_alone(
                self._gpu_is_warm(point_run.name), job["slow_above_s"], job["checked_runs"]
            )
        point_run.finish(row)

    def _time_together(self, group: list[PointRun]) -> None:
        backend = self._context.backend
        interleaving = Interleaving(
            group,
            backend,
            lambda number: self._move_data(group, number),
            lambda: self._gpu_is_warm(group[0].name),
        )
        interleaving.run()
        baseline = self._baseline if self._baseline in group else None
        rows = [interleaving.make_row(point_run, baseline, self._job["checked_runs"]) for point_run in group]
        for point_run, row in zip(group, rows, strict=True):
            point_run.finish(row)

    def _move_data(self, group: list[PointRun], placement: int) -> None:
        context = self._context
        if any(
            point_run.longest_set_up_s > SET_UP_SHARE_OF_TIMEOUT * point_run.request["timeout"]
            for point_run in group
        ):
            raise CannotInterleaveError("setting up again and again would pass the timeout")
        # Cached data that the sides share costs both the same. Data of one side's own must move too.
        if len({point_run.cache_identity for point_run in group}) > 1:
            context.cache.clear()
        self._spacer = None
        gc.collect()
        context.backend.frameworks.reset_compiler()
        if placement % 2 == 0:  # within a round the sides trade the blocks that the pools keep
            context.backend.release_memory()
        if context.backend.kind == "cuda":
            with group[0].activate():
                self._spacer = context.backend.xp.empty(placement // 2 * SPACER_BYTES, "u1")

    def _settle(self, point_run: PointRun, error: BaseException, is_alone: bool) -> None:
        """Give an entrant that raised its row, or change what kept it from running."""
        if isinstance(error, FailedCaptureError):
            point_run.measurement.fallback = error.fallback
        elif isinstance(error, Skip):
            point_run.row = {"status": Status.SKIPPED, "message": str(error)}
        elif isinstance(error, WrongOutputError):
            point_run.row = {"status": Status.WRONG, "message": str(error)}
        elif not is_out_of_memory(error):
            point_run.row = {"status": Status.ERROR, "message": describe_failure(error)}
        elif self._stop_compilers() or self._has_others_inputs:  # these may be what took the room
            self._has_others_inputs = False
        elif not is_alone:
            self._why_apart = "the points do not fit in memory together"
        else:
            cause, _, rest = describe_failure(error).partition("\n")
            free = format_bytes(self._context.backend.free_bytes())
            point_run.row = {"status": Status.ERROR, "message": f"{cause} [{free} free]\n{rest}".rstrip()}
            self.out_of_memory = self.point_runs.index(point_run)
        if not isinstance(error, FailedCaptureError | Skip):
            self._context.cache.clear()  # a faulty kernel may have written into the shared inputs

    def _tidy(self) -> None:
        """Free the cases' memory. If the CUDA context has broken, that ends the job."""
        gc.collect()
        backend = self._context.backend
        try:
            backend.synchronize()
            backend.frameworks.reset_compiler()
            backend.release_memory()
        except Exception as error:
            self.context_broken = True
            for point_run in self.point_runs:
                if point_run.row is None or point_run.row["status"] != Status.ERROR:
                    point_run.row, point_run.metrics = (
                        {"status": Status.ERROR, "message": describe_failure(error)},
                        {},
                    )

    def _compare_what_was_timed_apart(self) -> None:
        if self._baseline is None or (base := self._baseline.row) is None:
            return
        for point_run in self.point_runs:
            row = point_run.row
            if row is None or row["status"] != Status.OK or "baseline_s" in row:
                continue
            if point_run is self._baseline:
                row |= {"speedup": 1.0, "baseline_s": row["median_s"]}
            elif base["status"] != Status.OK:
                warn(
                    row,
                    "unpaired",
                    f"no speed-up: the baseline ended as {base['status']}: {failure_reason(base['message'])}",
                )
            else:
                warn(row, "unpaired", f"timed apart from its baseline: {self._why_apart}")
                row |= _speedup_apart(row, base)

    def _pass_on_the_baselines_warnings(self) -> None:
        """A baseline may have no row of its own to show them."""
        base = (self._baseline and self._baseline.row) or {}
        doubts = [code for code in base.get("warnings", ()) if code in DOUBTS_OF_A_BASELINE]
        for point_run in self.point_runs if doubts else ():
            if point_run.row and point_run.row is not base and "speedup" in point_run.row:
                details = f" ({one_line(base['message'])})" if base["message"] else ""
                warn(point_run.row, "doubtful_baseline", f"the baseline has {', '.join(doubts)}{details}")


def _speedup_apart(row: Row, base: Row) -> Row:
    if row["timer"] != base["timer"] or min(row["median_s"], base["median_s"]) <= 0:
        return {}
    widths = [(one["ci_high_s"] - one["ci_low_s"]) / 2 / one["median_s"] for one in (row, base)]
    half_width = math.hypot(*widths, 2 * NOISE_APART)
    return {
        "baseline_s": base["median_s"],
        **speedup_columns(math.log(base["median_s"] / row["median_s"]), half_width),
    }
