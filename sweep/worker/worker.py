"""Run jobs on one device, one at a time. Requests and responses are plain data."""

import gc
import math
import socket
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from itertools import takewhile
from pathlib import Path

import psutil

from sweep.api.task import Task
from sweep.clock import clock
from sweep.device.backend import Backend
from sweep.device.compiler.deferral import defer
from sweep.device.memory.input_cache import InputCache
from sweep.model.columns import Row
from sweep.model.messages import JobRequest, JobResponse, Outcome
from sweep.model.status import Status
from sweep.model.versions import VersionRequest
from sweep.model.warnings import warn
from sweep.process_options.tracker import open_with_options
from sweep.taskfile.loading.bundle import Bundle
from sweep.worker.cleanup import JobImports, ProcessCleanup, become_subreaper
from sweep.worker.compile_limits import CompileLimits
from sweep.worker.core_lock import timing_on_host
from sweep.worker.gpu_lock import lock_gpu
from sweep.worker.job_runner import JobRunner
from sweep.worker.output_capture import EchoedOutputCapture, OutputCapture, OutputPassthrough, truncate
from sweep.worker.point_run import PointRun, WorkerContext
from sweep.worker.precompiler import Precompiler
from sweep.worker.side_processes import SideProcesses
from sweep.worker.version_runner import VersionRunner

CACHE_SHARE_OF_MEMORY, MAX_CACHE_BYTES = 0.25, 8 * 2**30
# How long an idle GPU counts as warm: in any case, and if its clocks have not dropped.
WARM_S, WARM_WITH_SAME_CLOCKS_S = 0.1, 1.5


def make_backend(kind: str) -> Backend:
    """Create the backend for `cpu` or `cuda`, without opening the device."""
    if kind == "cpu":
        return Backend()
    from sweep.device.cuda import CudaBackend

    return CudaBackend()


class Worker:
    """Owns one device and the imported tasks, and measures the jobs that the driver sends."""

    def __init__(
        self,
        kind: str,
        bundles: Mapping[str, Bundle],
        scratch: Path,
        on_driver_host: bool,
        is_inline: bool = False,
    ) -> None:
        """Identify the GPU without opening it, so that the driver can still reject it."""
        self._backend = make_backend(kind)
        self.identity = {**self._backend.identity(), "host": socket.gethostname()}
        self._sources = (bundles, scratch, on_driver_host)
        self._is_inline = is_inline
        self._opened = ExitStack()
        self._repeat = 0
        self._points_run = 0
        self._last_timed: tuple[str, float, Row] = ("", -math.inf, {})  # the task, when, and its row
        self._leak: str | None = None
        self.is_gpu_awaited: Callable[[], bool] = lambda: False  # by another sweep on this machine

    def open(
        self,
        compilers: int | None = None,
        gpus: int = 1,
        on_activate: Callable[[int], None] | None = None,
        printed_path: Path | None = None,
        is_side_process: bool = False,
    ) -> None:
        """Lock and open the GPU, and import the tasks.

        The node's `gpus` share at most `compilers` compiler processes. `on_activate` is called with the index
        of the point that is about to run, among its job's points and those to precompile. The file at
        `printed_path` keeps what the running job has printed, to be read if this process dies. A side process
        shares the GPU that its parent has locked.
        """
        backend = self._backend
        if (uuid := self.identity.get("gpu_uuid")) and not is_side_process:
            self.is_gpu_awaited = self._opened.enter_context(lock_gpu(uuid))
        options = self._opened.enter_context(open_with_options(backend))
        cache = InputCache(min(int(CACHE_SHARE_OF_MEMORY * backend.properties.memory_bytes), MAX_CACHE_BYTES))
        imports = self._imports = self._opened.enter_context(closing(JobImports(options)))
        self._context = WorkerContext(backend, options, cache, *self._sources)
        self._context.on_activate = on_activate
        self._precompiler = Precompiler(self._context, CompileLimits(compilers, gpus), self._time_limit)
        if backend.kind == "cuda":
            from sweep.device import cupy_internals

            self._opened.enter_context(cupy_internals.reporting_cache_misses(defer))
        imports.task_variables = self._context.task_variables
        self._opened.callback(self._release_memory)
        self._output = self._open_output(printed_path)
        self._cleanup = ProcessCleanup(backend, imports)
        self._side_processes = SideProcesses(backend, *self._sources[1:], self._make_room)
        self._opened.callback(self._side_processes.close)
        processes = None if is_side_process else self._side_processes
        self._versions = VersionRunner(
            self._import_version, self._keep_versions, self._measure_here, processes
        )
        if not self._is_inline:
            become_subreaper()
        gc.freeze()  # so that the collection after each point looks only at that point's objects

    def _open_output(self, path: Path | None) -> OutputPassthrough:
        if self._is_inline:
            return (
                self._opened.enter_context(closing(EchoedOutputCapture(path)))
                if path
                else OutputPassthrough()
            )
        output = OutputCapture(path)
        output.keep_stacks_on_stderr()
        return output

    def close(self) -> None:
        """Restore the process's state and release the GPU."""
        self._opened.close()

    def measure(self, job: JobRequest) -> JobResponse:
        """Measure a job's points, clean up, and return their rows with the state of this worker."""
        if "version" in job["points"][0]:
            return self._versions.measure(job)
        self._side_processes.close()
        job["precompile_points"] = list(takewhile(lambda one: "version" not in one, job["precompile_points"]))
        return self._measure_here(job)

    def expect_gpu_processes(self, count: int) -> None:
        """Say how many processes on the GPU are the run's own, so that they count neither as sharing nor as a leak."""
        self._cleanup.ignore_memory_changes()
        if self._backend.monitor:
            self._backend.monitor.own_processes = count

    def _import_version(self, name: str, version: VersionRequest) -> Task | None:
        """Import a version of a task unless this process has it. Return None if its file has no such task."""
        context = self._context
        if name not in context.tasks:
            with self._output.capturing(), self._cleanup.importing_task():
                try:
                    context.import_version(name, version)
                finally:
                    self._imports.task_variables = context.task_variables
            gc.freeze()
        return context.tasks[name].choose_task(version["is_named"])

    def _keep_versions(self, names: Collection[str]) -> None:
        """Unload all versions but these, and free the GPU memory that their modules hold."""
        if self._context.unload_versions(keep=names) and self._backend.kind == "cuda":
            gc.unfreeze()
            gc.collect()
            self._release_memory()
            gc.freeze()

    def _make_room(self) -> None:
        """Leave the GPU's memory to the side processes."""
        self._keep_versions(())
        self._context.cache.clear()
        self._backend.release_memory()

    def _measure_here(self, job: JobRequest) -> JobResponse:
        context = self._context
        if job["precompile_points"] and self._backend.kind == "cuda":
            with self._output.capturing():
                self._precompiler.precompile([*job["points"], *job["precompile_points"]])
            self._output.take()  # the points print the same when they are measured
        started_at, began = clock.now(), clock.perf_counter()
        if job["repeat"] != self._repeat:  # a repeat needs new allocations to be independent
            self._repeat = job["repeat"]
            context.cache.clear()
            self._backend.release_memory()
        runner = JobRunner(job, context, self._gpu_is_warm)
        with ExitStack() as stack:
            stack.enter_context(self._output.capturing())
            if job["precompile_points"]:
                stack.enter_context(self._time_limit(job["points"][0]["timeout"] * len(job["points"])))
            if self._backend.kind == "cuda":
                stack.enter_context(self._precompiler.measuring(runner.point_runs))
                if any(point["timer"] == "wall" for point in job["points"]):
                    stack.enter_context(timing_on_host())
            stack.callback(context.deactivate_task)
            runner.run()
        self._points_run += len(runner.point_runs)
        if (first := runner.point_runs[0]).row and first.row["status"] == Status.OK:
            self._last_timed = (first.name, clock.monotonic(), first.row)
        times = {"started_at": started_at, "elapsed_s": clock.perf_counter() - began}
        tasks = {point_run.name: context.tasks[point_run.name] for point_run in runner.point_runs}
        provenance = {name: task.provenance(tasks.values()) for name, task in tasks.items()}
        return JobResponse(
            outcomes=[
                self._outcome(point_run, times | provenance[point_run.name])
                for point_run in runner.point_runs
            ],
            printed=self._output.take(),
            context_broken=runner.context_broken,
            out_of_memory=runner.out_of_memory if self._points_run > 1 else None,
            leak=None if runner.context_broken else self._clean_up(),
            precompile_count=self._precompiler.lookahead_count,
        )

    def _time_limit(self, seconds: float) -> AbstractContextManager[None]:
        """Limit a part of a job that precompiles, as the driver's deadline has a second timeout for that."""
        if self._is_inline or not isinstance(self._output, OutputCapture):
            return nullcontext()
        return self._output.time_limit(seconds)

    def _outcome(self, point_run: PointRun, extra_columns: Row) -> Outcome:
        """Build a point's final row, with `extra_columns`, a warning of any earlier leak and a truncated message."""
        assert point_run.row
        row = point_run.row | extra_columns | {"status": point_run.row["status"].value}
        if self._leak and row["status"] == Status.OK:
            warn(row, "leftover", f"an earlier point left {self._leak}")
        if row.get("message"):
            row["message"] = truncate(self._context.tasks[point_run.name].with_original_paths(row["message"]))
        outcome = Outcome(row=row, metrics=point_run.metrics)
        if "version" in point_run.request:
            outcome["sources"] = [self._context.tasks[point_run.name].sources()]
        return outcome

    def _clean_up(self) -> str | None:
        """Restore the process after a job, and return a description of any leak. An actor kills leaked children."""
        leak = self._cleanup.clean_up()
        self._context.reset_options()
        self._leak = leak
        for child in () if self._is_inline or not leak else self._cleanup.leaked_children():
            with suppress(psutil.Error):  # they would outlive this process, which is about to be replaced
                for process in (*child.children(recursive=True), child):
                    process.kill()
        return leak

    def _gpu_is_warm(self, task: str) -> bool:
        """Return whether this task was timed so recently that the GPU is still warmed up."""
        last_task, last_time, row = self._last_timed
        idle_s, monitor = clock.monotonic() - last_time, self._backend.monitor
        if not monitor or last_task != task or idle_s > WARM_WITH_SAME_CLOCKS_S:
            return False
        return idle_s < WARM_S or monitor.has_clocks_of(row)

    def _release_memory(self) -> None:
        self._context.cache.clear()
        gc.unfreeze()
        with suppress(Exception):  # the context may be broken
            self._backend.release_memory()
