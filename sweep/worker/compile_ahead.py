"""Compiling for the next points on idle cores.

Helper processes set those points up and run them once, which fills the disk cache of whichever compiler they
use. The worker waits meanwhile, and the helpers sleep while it times.
"""

import fcntl
import math
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import IO

import psutil

from sweep.device.build_cache import cache_folder
from sweep.model.messages import PointRequest
from sweep.paths import PACKAGE
from sweep.worker.entrant import Entrant

FEWEST_HELPERS, MOST_HELPERS, MOST_AHEAD = 3, 14, 256
REST = None  # in place of a point: give back your memory
HELPERS_COST_S = 4.0  # about what it takes to start them and run a few hundred points
ENOUGH_TO_JUDGE_S = 1.0
START_LIMIT_S = 30.0
_HELPER = "from sweep.worker.rehearsal import main; main()"


def _cache_stamps() -> list[int | None]:
    """When each compiler's cache last gained an entry."""
    home, variables = Path.home(), os.environ
    folders = (
        cache_folder(),
        cache_folder().parent,  # CuPy's own
        variables.get("TRITON_CACHE_DIR") or Path(variables.get("TRITON_HOME", home), ".triton/cache"),
    )
    return [os.stat(folder).st_mtime_ns if os.path.isdir(folder) else None for folder in folders]


@contextmanager
def cores_locked(how: int) -> Iterator[bool]:
    """Hold this machine's cores: shared by those who time on the host's clock, or alone to compile ahead."""
    path = Path(tempfile.gettempdir(), f"sweep-cores-{os.getuid()}.lock")
    lock = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(lock, how)
        except BlockingIOError:
            yield False
        else:
            yield True
    finally:
        os.close(lock)


class CompileAhead:
    def __init__(self, worker_arguments: tuple[object, ...]) -> None:
        self._worker_arguments = worker_arguments
        self.helpers: dict[IO[bytes], subprocess.Popen[bytes]] = {}  # by their output
        self._compiling_s = self._slowest_s = 0.0
        self._points_seen = 0
        self._points_covered = 0  # by the last request's list, whether or not that was rehearsed

    @property
    def wanted(self) -> int:
        """How many upcoming points the next request should name."""
        return MOST_AHEAD if self._compiling_s >= ENOUGH_TO_JUDGE_S and self._points_covered <= 0 else 0

    @contextmanager
    def watching(self, entrants: Sequence[Entrant]) -> Iterator[None]:
        """Surround a job, to learn how long jobs spend compiling."""
        stamps = _cache_stamps()
        yield
        self._points_covered -= len(entrants)
        if _cache_stamps() != stamps:
            seconds = sum(entrant.longest_set_up_s for entrant in entrants)
            self._slowest_s = max(self._slowest_s, seconds)
            self._compiling_s += seconds * bool(self._points_seen)  # the first also imports libraries
            self._points_covered = 0
        self._points_seen += len(entrants)

    def rehearse(self, points: Sequence[PointRequest], room_for_helpers: int) -> None:
        """Have the helpers run these points, if that pays. `room_for_helpers` is in the card's memory."""
        self._points_covered = len(points)
        expected_s = self._compiling_s / self._points_seen * len(points)
        if not self.helpers and (
            len(points) < FEWEST_HELPERS or max(expected_s, self._compiling_s) < HELPERS_COST_S
        ):
            return
        with cores_locked(fcntl.LOCK_EX | fcntl.LOCK_NB) as is_ours:
            if not is_ours:
                return
            stamps = _cache_stamps()
            deadline = time.monotonic() + min(point["timeout"] for point in points) / 2
            if len(self.helpers) < FEWEST_HELPERS:
                self._start(min(len(points), room_for_helpers))
            self._points_covered = self._share_out(deque(points), deadline)
            self._share_out(deque([REST] * len(self.helpers)), math.inf)
            if _cache_stamps() == stamps:
                self._compiling_s = 0.0

    def dismiss(self) -> bool:
        """End the helpers. Returns whether there were any."""
        had_helpers = bool(self.helpers)
        self._end(list(self.helpers))
        return had_helpers

    def _start(self, most: int) -> None:
        self.dismiss()
        cores = len(os.sched_getaffinity(0)) - 1
        fitting = psutil.virtual_memory().available // 2 // _peak_host_bytes()
        count = min(most, cores, fitting, MOST_HELPERS)
        path = os.pathsep.join([str(PACKAGE.parent), *filter(None, sys.path)])
        environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
        for _ in range(count if count >= FEWEST_HELPERS else 0):
            helper = subprocess.Popen(
                [sys.executable, "-P", "-c", _HELPER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                process_group=0,
            )
            assert helper.stdout
            self.helpers[helper.stdout] = helper
        for output in list(self.helpers):
            self._send(output, self._worker_arguments)
        if not self.helpers:
            self._compiling_s = -math.inf

    def _share_out(self, waiting: deque[PointRequest | None], deadline: float) -> int:
        """Give out points until the deadline, and return their count when no helper is at work."""
        count, patience_s = len(waiting), START_LIMIT_S + 5 * self._slowest_s
        idle, busy = list(self.helpers), {}
        while True:
            while idle and waiting and time.monotonic() < deadline:
                self._send(output := idle.pop(), waiting.popleft())
                busy[output] = min(time.monotonic() + patience_s, deadline + START_LIMIT_S)
            if not busy:
                return count - len(waiting)
            for output in wait(list(busy), max(min(busy.values()) - time.monotonic(), 0)):  # type: ignore[arg-type,assignment]
                del busy[output]
                if os.read(output.fileno(), 1):
                    idle.append(output)
                else:  # the point crashed it, and will get its row when its turn comes
                    self._end([output])
            for output in [output for output, limit in busy.items() if time.monotonic() >= limit]:
                del busy[output]
                self._end([output])

    def _send(self, output: IO[bytes], message: object) -> None:
        requests = self.helpers[output].stdin
        assert requests
        with suppress(BrokenPipeError):
            pickle.dump(message, requests)
            requests.flush()

    def _end(self, outputs: Sequence[IO[bytes]]) -> None:
        helpers = [self.helpers.pop(output) for output in outputs]
        for helper in helpers:
            with suppress(ProcessLookupError):
                os.killpg(helper.pid, signal.SIGKILL)
        for helper in helpers:
            with suppress(BrokenPipeError), helper:  # closes its pipes and waits for it
                pass


def _peak_host_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
