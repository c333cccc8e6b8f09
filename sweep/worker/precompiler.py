"""Precompile upcoming points on idle cores.

Compiler processes set up those points and run them once, which fills the disk cache of whichever compiler
they use. The worker waits meanwhile, and the compiler processes sleep while the worker measures.
"""

import math
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import IO

from sweep.clock import clock
from sweep.device.compiler.build_cache import cache_folder
from sweep.model.messages import PointRequest
from sweep.paths import PACKAGE
from sweep.worker.compile_limits import CompileLimits
from sweep.worker.core_lock import compiling
from sweep.worker.point_run import PointRun

MIN_COMPILERS, MAX_LOOKAHEAD = 3, 256
RELEASE_MEMORY = None  # sent instead of a point, to make a compiler process free its memory
COMPILERS_COST_S = 8.0  # starting them takes about half of that with CuPy alone, and more with PyTorch
SLOW_SETUP_S = 1.5  # after a first setup this long, the compiler processes are nearly ready and are kept
START_TIMEOUT_S = 30.0
_COMPILER = "from sweep.worker.compiler_process import main; main()"


def _cache_mtimes() -> list[int | None]:
    """Return the modification time of each compiler's cache folder, which changes when it gains an entry."""
    home, variables = Path.home(), os.environ
    folders = (
        cache_folder(),
        cache_folder().parent,  # CuPy's own
        variables.get("TRITON_CACHE_DIR") or Path(variables.get("TRITON_HOME", home), ".triton/cache"),
    )
    return [os.stat(folder).st_mtime_ns if os.path.isdir(folder) else None for folder in folders]


class Precompiler:
    """A worker's pool of compiler processes, and the estimate of whether using them saves time."""

    def __init__(self, worker_arguments: tuple[object, ...], limits: CompileLimits) -> None:
        self._limits = limits
        self._worker_arguments = worker_arguments
        self.compilers: dict[IO[bytes], subprocess.Popen[bytes]] = {}  # keyed by their stdout pipe
        self._busy_since: dict[IO[bytes], float] = {}
        self._compiling_s = self._slowest_s = 0.0
        self._is_first = self._compilers_fit = True
        self._points_covered = 0  # points left from the last request's list, precompiled or not

    @property
    def lookahead_count(self) -> int:
        """Return how many upcoming points the next request should list for precompilation."""
        is_worthwhile = self._compiling_s > (0 if self.compilers else COMPILERS_COST_S)
        return MAX_LOOKAHEAD if is_worthwhile and self._compilers_fit and self._points_covered <= 0 else 0

    @contextmanager
    def timing_compiles(self, point_runs: Sequence[PointRun]) -> Iterator[None]:
        """Wrap a job, and count its setup time as compile time if a compiler's cache changed."""
        mtimes = _cache_mtimes()
        yield
        self._points_covered -= len(point_runs)
        if _cache_mtimes() != mtimes:
            seconds = sum(point_run.longest_set_up_s for point_run in point_runs)
            self._slowest_s = max(self._slowest_s, seconds)
            self._compiling_s += seconds * (not self._is_first)  # the first also imports libraries
        self._is_first = False

    def precompile(
        self,
        points: Sequence[PointRequest],
        max_compilers: int,
        run_in_worker: Callable[[PointRequest], None],
    ) -> None:
        """Run these points in at most `max_compilers` compiler processes, and wait for them.

        A worker's very first point goes to `run_in_worker` meanwhile, so that all the processes load their
        libraries at the same time.
        """
        self._points_covered = len(points)
        if not self.compilers and len(points) < MIN_COMPILERS:
            return
        with compiling() as may_start:
            if not may_start:
                return
            mtimes, began = _cache_mtimes(), clock.monotonic()
            deadline = began + min(point["timeout"] for point in points) / 2
            queue: deque[PointRequest | None] = deque(points[self._is_first :])
            if len(self.compilers) < MIN_COMPILERS:
                self._start(max_compilers)
                queue += [points[0]] * (len(self.compilers) - len(queue))  # each loads its libraries now
            if self._is_first and self.compilers:
                self._dispatch(queue, deadline)
                run_in_worker(points[0])
                self._slowest_s = clock.monotonic() - began
                if self._slowest_s < SLOW_SETUP_S and _cache_mtimes() == mtimes:
                    self.stop_compilers()
            self._run_queue(queue, deadline)
            self._points_covered -= len(queue)
            self._run_queue(deque([RELEASE_MEMORY] * len(self.compilers)), math.inf)
            self._compiling_s = 0.0 if _cache_mtimes() == mtimes else COMPILERS_COST_S

    def stop_compilers(self) -> bool:
        """Kill the compiler processes, and return whether there were any."""
        had_compilers = bool(self.compilers)
        self._kill(list(self.compilers))
        return had_compilers

    def _start(self, max_count: int) -> None:
        """Replace the compiler processes with as many as fit, or with none if fewer than `MIN_COMPILERS` do."""
        self.stop_compilers()
        count = min(max_count, self._limits.processes(_peak_host_bytes()))
        path = os.pathsep.join([str(PACKAGE.parent), *filter(None, sys.path)])
        environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
        for _ in range(count if count >= MIN_COMPILERS else 0):
            compiler = subprocess.Popen(
                [sys.executable, "-P", "-c", _COMPILER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                process_group=0,
            )
            assert compiler.stdout
            self.compilers[compiler.stdout] = compiler
        for output in list(self.compilers):
            self._send(output, self._worker_arguments)
        self._compilers_fit = bool(self.compilers)

    def _dispatch(self, queue: deque[PointRequest | None], deadline: float) -> None:
        """Send the next queued item to each idle compiler process, unless the deadline has passed."""
        for output in self.compilers.keys() - self._busy_since:
            if queue and clock.monotonic() < deadline:
                self._send(output, queue.popleft())
                self._busy_since[output] = clock.monotonic()

    def _run_queue(self, queue: deque[PointRequest | None], deadline: float) -> None:
        """Dispatch the queue until the deadline, and return when all processes are idle. Kill any that hangs."""
        self._dispatch(queue, deadline)
        while self._busy_since:
            longest = min(self._busy_since, key=self._busy_since.__getitem__)
            limit = min(self._busy_since[longest] + 5 * self._slowest_s, deadline) + START_TIMEOUT_S
            done = wait(list(self._busy_since), max(limit - clock.monotonic(), 0))  # type: ignore[arg-type]
            for output in self._busy_since.keys() & done:
                del self._busy_since[output]
                if not os.read(output.fileno(), 1):  # the point crashed it; measuring it will report that
                    self._kill([output])
            if not done:
                self._kill([longest])
            self._dispatch(queue, deadline)

    def _send(self, output: IO[bytes], message: object) -> None:
        requests = self.compilers[output].stdin
        assert requests
        with suppress(BrokenPipeError):
            pickle.dump(message, requests)
            requests.flush()

    def _kill(self, outputs: Sequence[IO[bytes]]) -> None:
        """Kill the compiler processes that have these stdout pipes, with their children, and wait for them."""
        compilers = [self.compilers.pop(output) for output in outputs]
        for output, compiler in zip(outputs, compilers, strict=True):
            self._busy_since.pop(output, None)
            with suppress(ProcessLookupError):
                os.killpg(compiler.pid, signal.SIGKILL)
        for compiler in compilers:
            with suppress(BrokenPipeError), compiler:  # closes its pipes and waits for it
                pass


def _peak_host_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
