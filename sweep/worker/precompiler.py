"""Compiling for the next points on idle cores.

Helper processes set those points up and run them once, which fills the disk cache of whichever compiler they
use. The worker waits meanwhile, and the helpers sleep while it times.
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

MIN_COMPILERS, MAX_AHEAD = 3, 256
RELEASE_MEMORY = None  # in place of a point: give back your memory
COMPILERS_COST_S = 8.0  # starting them takes about half of that with CuPy alone, and more with PyTorch
WORTH_WAITING_AFTER_S = 1.5  # of a first set-up that compiled nothing; the helpers are then nearly ready
START_LIMIT_S = 30.0
_COMPILER = "from sweep.worker.compiler_process import main; main()"


def _cache_stamps() -> list[int | None]:
    """When each compiler's cache last gained an entry."""
    home, variables = Path.home(), os.environ
    folders = (
        cache_folder(),
        cache_folder().parent,  # CuPy's own
        variables.get("TRITON_CACHE_DIR") or Path(variables.get("TRITON_HOME", home), ".triton/cache"),
    )
    return [os.stat(folder).st_mtime_ns if os.path.isdir(folder) else None for folder in folders]


class Precompiler:
    def __init__(self, worker_arguments: tuple[object, ...], limits: CompileLimits) -> None:
        self._limits = limits
        self._worker_arguments = worker_arguments
        self.compilers: dict[IO[bytes], subprocess.Popen[bytes]] = {}  # by their output
        self._busy_since: dict[IO[bytes], float] = {}
        self._compiling_s = self._slowest_s = 0.0
        self._is_first = self._compilers_fit = True
        self._points_covered = 0  # by the last request's list, whether or not that was rehearsed

    @property
    def lookahead_count(self) -> int:
        """How many upcoming points the next request should name."""
        pays = self._compiling_s > (0 if self.compilers else COMPILERS_COST_S)
        return MAX_AHEAD if pays and self._compilers_fit and self._points_covered <= 0 else 0

    @contextmanager
    def timing_compiles(self, point_runs: Sequence[PointRun]) -> Iterator[None]:
        """Surround a job, to learn how long jobs spend compiling."""
        stamps = _cache_stamps()
        yield
        self._points_covered -= len(point_runs)
        if _cache_stamps() != stamps:
            seconds = sum(point_run.longest_set_up_s for point_run in point_runs)
            self._slowest_s = max(self._slowest_s, seconds)
            self._compiling_s += seconds * (not self._is_first)  # the first also imports libraries
        self._is_first = False

    def precompile(
        self, points: Sequence[PointRequest], room_for_compilers: int, here: Callable[[PointRequest], None]
    ) -> None:
        """Have the helpers run these points. `room_for_compilers` is how many the GPU can take.

        A worker's very first point is run `here` meanwhile, so that all load their libraries at once.
        """
        self._points_covered = len(points)
        if not self.compilers and len(points) < MIN_COMPILERS:
            return
        with compiling() as may_start:
            if not may_start:
                return
            stamps, began = _cache_stamps(), clock.monotonic()
            deadline = began + min(point["timeout"] for point in points) / 2
            waiting: deque[PointRequest | None] = deque(points[self._is_first :])
            if len(self.compilers) < MIN_COMPILERS:
                self._start(room_for_compilers)
                waiting += [points[0]] * (len(self.compilers) - len(waiting))  # each loads its libraries now
            if self._is_first and self.compilers:
                self._hand_out(waiting, deadline)
                here(points[0])
                self._slowest_s = clock.monotonic() - began
                if self._slowest_s < WORTH_WAITING_AFTER_S and _cache_stamps() == stamps:
                    self.stop_compilers()
            self._work_through(waiting, deadline)
            self._points_covered -= len(waiting)
            self._work_through(deque([RELEASE_MEMORY] * len(self.compilers)), math.inf)
            self._compiling_s = 0.0 if _cache_stamps() == stamps else COMPILERS_COST_S

    def stop_compilers(self) -> bool:
        """End the helpers. Returns whether there were any."""
        had_compilers = bool(self.compilers)
        self._end(list(self.compilers))
        return had_compilers

    def _start(self, most: int) -> None:
        self.stop_compilers()
        count = min(most, self._limits.processes(_peak_host_bytes()))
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

    def _hand_out(self, waiting: deque[PointRequest | None], deadline: float) -> None:
        for output in self.compilers.keys() - self._busy_since:
            if waiting and clock.monotonic() < deadline:
                self._send(output, waiting.popleft())
                self._busy_since[output] = clock.monotonic()

    def _work_through(self, waiting: deque[PointRequest | None], deadline: float) -> None:
        """Give out points until the deadline, and return when no helper is at work."""
        self._hand_out(waiting, deadline)
        while self._busy_since:
            longest = min(self._busy_since, key=self._busy_since.__getitem__)
            limit = min(self._busy_since[longest] + 5 * self._slowest_s, deadline) + START_LIMIT_S
            done = wait(list(self._busy_since), max(limit - clock.monotonic(), 0))  # type: ignore[arg-type]
            for output in self._busy_since.keys() & done:
                del self._busy_since[output]
                if not os.read(output.fileno(), 1):  # the point crashed it, and will get its row in its turn
                    self._end([output])
            if not done:
                self._end([longest])
            self._hand_out(waiting, deadline)

    def _send(self, output: IO[bytes], message: object) -> None:
        requests = self.compilers[output].stdin
        assert requests
        with suppress(BrokenPipeError):
            pickle.dump(message, requests)
            requests.flush()

    def _end(self, outputs: Sequence[IO[bytes]]) -> None:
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
