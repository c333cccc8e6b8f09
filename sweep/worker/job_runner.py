"""Running one job on a worker: the benchmark of its points, their memory, and their failures."""

import gc
from collections.abc import Callable

from sweep.api.case import Skip
from sweep.device.compiler.deferral import parallel_compiles
from sweep.measure.benchmark import Benchmark
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.loop import CannotInterleaveError
from sweep.model.messages import JobRequest
from sweep.model.numbers import format_bytes
from sweep.model.status import Status
from sweep.worker.autotune.point_run import AutotunePointRun
from sweep.worker.failure import describe_failure, is_out_of_memory
from sweep.worker.point_run import PointError, PointRun, WorkerContext

SPACER_BYTES = 6 * 2**20 + 512  # the spacer grows by this in each round, which shifts later allocations
SET_UP_SHARE_OF_TIMEOUT = 0.2  # an interleaved point is set up at least four times


class JobRunner(Benchmark[PointRun]):
    """A benchmark of one job's points, which moves their data between placements and turns failures into rows."""

    def __init__(
        self,
        job: JobRequest,
        context: WorkerContext,
        gpu_is_warm: Callable[[str], bool],
    ) -> None:
        """`gpu_is_warm` takes a task's name."""
        self.point_runs = [
            AutotunePointRun(request, context, index, job["checked_runs"])
            if "autotune" in request
            else PointRun(request, context, index)
            for index, request in enumerate(job["points"])
        ]
        super().__init__(
            self.point_runs,
            None if job["baseline"] is None else self.point_runs[job["baseline"]],
            lambda point_run: gpu_is_warm(point_run.name),
            job["slow_above_s"],
            job["checked_runs"],
        )
        if "autotune" not in job["points"][0]:
            context.drop_kept_case()
        self._context = context
        self._cache_has_old_inputs = bool(context.cache)
        self._spacer: object = None
        self.context_broken = False
        self.out_of_memory: int | None = None  # the index of the last point that failed for that reason

    def _measure(self, group: list[PointRun]) -> None:
        try:
            if discoveries := [
                one for one in group if isinstance(one, AutotunePointRun) and one.is_discovery
            ]:
                with parallel_compiles():
                    for point_run in discoveries:
                        point_run.discover()
            else:
                super()._measure(group)
        except PointError as failure:
            self._handle_failure(failure.point_run, failure.__cause__ or failure, is_alone=len(group) == 1)

    def _move_data(self, group: list[PointRun], placement: int) -> None:
        """Free the last cases' memory and allocate a spacer, so that the next cases lie at other addresses."""
        context = self._context
        if context.kept_case:  # its data stays where it is
            return
        if any(
            point_run.longest_set_up_s > SET_UP_SHARE_OF_TIMEOUT * point_run.request["timeout"]
            for point_run in group
        ):
            raise CannotInterleaveError("setting up again and again would pass the timeout")
        # Cached data that the sides share affects both alike. Data that only one side uses must move too.
        if len({point_run.cache_identity for point_run in group}) > 1:
            context.cache.clear()
        self._spacer = None
        gc.collect()
        context.backend.frameworks.reset_compiler()
        if placement % 2 == 0:  # within a round, the sides swap the blocks that the memory pools keep
            context.backend.release_memory()
        if context.backend.kind == "cuda":
            with group[0].activate():
                self._spacer = context.backend.xp.empty(placement // 2 * SPACER_BYTES, "u1")

    def _handle_failure(self, point_run: PointRun, error: BaseException, is_alone: bool) -> None:
        """Give a point that raised an exception its row, or make room so that it can be tried again."""
        if isinstance(error, Skip):
            point_run.row = {"status": Status.SKIPPED, "message": str(error)}
            return
        if isinstance(error, WrongOutputError):
            point_run.row = {"status": Status.WRONG, "message": str(error)}
        elif not is_out_of_memory(error):
            point_run.row = {"status": Status.ERROR, "message": describe_failure(error)}
        elif self._cache_has_old_inputs:  # they may have taken the memory
            self._cache_has_old_inputs = False
        elif not is_alone:
            self._why_separate = "the points do not fit in memory together"
        else:
            cause, _, rest = describe_failure(error).partition("\n")
            free = format_bytes(self._context.backend.free_bytes())
            point_run.row = {"status": Status.ERROR, "message": f"{cause} [{free} free]\n{rest}".rstrip()}
            self.out_of_memory = self.point_runs.index(point_run)
        self._context.cache.clear()  # a faulty kernel may have written into the shared inputs

    def _clean_up(self) -> None:
        """Free the cases' memory. If the CUDA context is broken, give every point an error row."""
        self._spacer = None
        if self._why_separate:
            self._context.cache.clear()
        gc.collect()
        backend = self._context.backend
        try:
            backend.synchronize()
            if not self._context.kept_case:  # which would only allocate and compile the same again
                backend.frameworks.reset_compiler()
                backend.release_memory()
        except Exception as error:
            self.context_broken = True
            for point_run in self.point_runs:
                if point_run.row is None or point_run.row["status"] != Status.ERROR:
                    point_run.row = {"status": Status.ERROR, "message": describe_failure(error)}
                    point_run.metrics = {}
