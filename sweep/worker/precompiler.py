"""Precompile upcoming points on idle cores.

The worker sets each point up as far as its first compile that misses the disk cache, and leaves that compile to a
forked child. It waits for all children before it times anything.
"""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress

from sweep.api.case import Case
from sweep.clock import clock
from sweep.device.compiler import deferral
from sweep.device.compiler.deferral import CompileDeferred
from sweep.device.compiler.fork_pool import ForkPool
from sweep.measure.timers import WallTimer
from sweep.model.messages import PointRequest
from sweep.worker.autotune.point_run import start_config_compiles
from sweep.worker.compile_limits import CompileLimits
from sweep.worker.core_lock import compiling
from sweep.worker.point_run import PointError, PointRun, WorkerContext

MIN_COMPILERS, MAX_LOOKAHEAD = 2, 256
MAX_PASSES = 8  # each starts one more compile of every point
SHARE_OF_TIMEOUT = 0.9  # a pool's longest lifetime
MAX_LOSS_S = 2.0  # precompiling stops once the set-ups have taken this much longer than the compiles
_SET_UP, _RUN = "set-up", "run"
LOOKAHEAD_COST_S = 0.02  # the time to list the upcoming points and send them

TimeLimit = Callable[[float], AbstractContextManager[object]]


class Precompiler:
    """Compiles a worker's upcoming points in parallel, for as long as that saves time."""

    def __init__(self, context: WorkerContext, limits: CompileLimits, time_limit: TimeLimit) -> None:
        """`time_limit` wraps each set-up of the job's own point, and ends the process if that hangs."""
        self._time_limit = time_limit
        self._context = context
        self._limits = limits
        self._is_first = True
        self._saving_s = 0.0  # the time spent on compiles, less the time spent looking for more
        self._listed: set[str] = set()  # the points of the last list that have not been measured yet

    @property
    def lookahead_count(self) -> int:
        """Return how many upcoming points the next request should list for precompilation."""
        return MAX_LOOKAHEAD if self._saving_s > 0 and not self._listed else 0

    @contextmanager
    def measuring(self, point_runs: Sequence[PointRun]) -> Iterator[None]:
        """Wrap a job: let it open a pool, and count its set-up time as compile time if it missed a cache."""
        misses = deferral.miss_count()
        with deferral.providing_pools(lambda: self._open_pool(point_runs[0].request["timeout"])):
            yield
        has_missed = deferral.miss_count() > misses
        if has_missed and _identity(point_runs[0].request) not in self._listed:  # the list is out of date
            self._listed.clear()
        self._listed -= {_identity(point_run.request) for point_run in point_runs}
        # The first job also imports libraries, and compiles sweep's own kernels.
        if has_missed and not self._is_first and self._pool_size():
            self._saving_s += sum(point_run.longest_set_up_s for point_run in point_runs)
        self._is_first = False

    def precompile(self, points: Sequence[PointRequest]) -> None:
        """Compile these points, of which the first is measured next. Stop at one that breaks the CUDA context."""
        is_config = "autotune" in points[0]  # a config of a triton.autotune kernel
        runs = [] if is_config else [_PartialRun(one, self._context, at) for at, one in enumerate(points)]
        with (
            deferral.providing_pools(lambda: self._open_pool(min(point["timeout"] for point in points))),
            deferral.parallel_compiles() as pool,
        ):
            try:
                if pool and is_config:
                    start_config_compiles(points, self._context)
                elif pool:
                    self._start_compiles(pool, runs)
                    self._context.backend.release_memory()
            except RuntimeError:
                # The job will find the context broken. The point that ran last stays the one to blame.
                self._context.on_activate = None
        compiled_s = pool.busy_s if pool and pool.submitted else self._saving_s
        if is_config:  # ask for no more points until a config misses the cache
            compiled_s = 0.0
        self._saving_s = max(compiled_s - sum(run.set_up_s for run in runs) - LOOKAHEAD_COST_S, 0.0)

    def _start_compiles(self, pool: ForkPool, runs: Sequence["_PartialRun"]) -> None:
        """Set the points up repeatedly, until none has a compile left to start.

        Another point's kernel could crash or hang this job. So the others are set up only if the first point needs
        a compile, and they are run only while it needs one that a launch can start.
        """
        own, *others = runs
        own.advance(pool, True, self._time_limit)
        if not own.stopped_in:
            return
        gc.freeze()  # or each collection would walk through the modules that it has imported
        own.set_up_s = 0.0  # the job would have needed those imports and cached inputs anyway
        self._listed = {_identity(run.request) for run in runs}
        for _ in range(MAX_PASSES):
            calls_run = bool(own.stopped_in) and own.compiles_at_launch
            for run in (*others, own):
                if not pool.is_accepting:
                    self._listed -= {_identity(one.request) for one in others if one.stopped_in == _SET_UP}
                    return
                if sum(one.set_up_s for one in runs) > pool.busy_s + MAX_LOSS_S:
                    return
                if run.stopped_in == _SET_UP or (run.stopped_in == _RUN and (calls_run or run is own)):
                    run.advance(
                        pool, calls_run or run is own, self._time_limit if run is own else nullcontext
                    )

    def _pool_size(self) -> int:
        size = self._limits.processes()
        return size if size >= MIN_COMPILERS else 0

    @contextmanager
    def _open_pool(self, timeout_s: float) -> Iterator[ForkPool | None]:
        """Yield a pool and then wait for its children, or yield None if the limits or wall-clock timing forbid one."""
        with compiling() as may_start:
            if not may_start or not (size := self._pool_size()):
                yield None
                return
            with closing(ForkPool(size, SHARE_OF_TIMEOUT * timeout_s)) as pool:
                yield pool
                pool.wait()


def _identity(point: PointRequest) -> str:
    return repr((point["task"], point["axes"]))


class _PartialRun(PointRun):
    """A point that is set up only to start its compiles, and gets no row."""

    may_use_thread = False  # nothing is timed, and a forked child is killed when its parent thread ends

    def __init__(self, request: PointRequest, context: WorkerContext, index: int) -> None:
        super().__init__(request, context, index)
        self.stopped_in: str | None = _SET_UP  # None when it has no compile left
        self.compiles_at_launch = False
        self.set_up_s = 0.0
        self._key: Hashable = None  # of its last deferred compile

    def advance(self, pool: ForkPool, calls_run: bool, time_limit: TimeLimit) -> None:
        """Set the point up again in this process, to start its next compile in a child process.

        This first waits for the point's last compile and for an idle core.
        """
        pool.wait_for(self._key)
        pool.wait(pool.size - 1)
        began = clock.monotonic()
        self._calls_run, self.stopped_in = calls_run, None
        try:
            with time_limit(self.request["timeout"]):
                self.set_up()
        except PointError:  # it may have damaged the cached inputs
            self._context.cache.clear()
        finally:
            self._context.deactivate_task()
        self.backend.synchronize()
        self.backend.frameworks.reset_compiler()
        gc.collect()
        self.set_up_s += clock.monotonic() - began

    def _begin_case(self) -> None:
        checks, case = self._new_checks(), None
        with checks.setting_up(), self._stopping_at_a_compile(_SET_UP):
            case = self._call_task()
        checks.watch(Case(lambda: None))  # only the cached inputs, which later points use
        if case and self._calls_run:
            with self._stopping_at_a_compile(_RUN):
                WallTimer(case, self.backend, clock.perf_counter).time_batch(1)
        elif case:
            self.stopped_in = _RUN
        checks.check_side_effects("while precompiling")

    @contextmanager
    def _stopping_at_a_compile(self, stage: str) -> Iterator[None]:
        """End the block at a deferred compile, or at an error, which is reported when the point is measured."""
        try:
            with deferral.deferring(), suppress(Exception):
                yield
        except CompileDeferred as deferred:
            if deferred.key != self._key:  # the same key again means that its compile has failed
                self.stopped_in, self._key = stage, deferred.key
                self.compiles_at_launch = deferred.may_be_at_launch or stage == _RUN
