"""Run compiles in forked children, which have this process's imports but no CUDA context."""

import ctypes
import gc
import os
import signal
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from sweep.clock import clock

POLL_S = 0.005
STALL_S = 10.0
_SET_PARENT_DEATH_SIGNAL = 1


@dataclass
class _Child:
    pid: int
    began: float
    checked_at: float
    cpu_s: float = 0.0  # at that time


class ForkPool:
    """Runs at most `size` functions at once, each in a child of its own, for their effects on the disk.

    A fork of a process with threads can deadlock, so a child that uses no CPU time for `STALL_S` is killed. All
    are killed when the pool has lived for `lifetime_s`.
    """

    def __init__(self, size: int, lifetime_s: float) -> None:
        self.size = size
        self._opened_at, self._lifetime_s = clock.monotonic(), lifetime_s
        self.running: dict[Hashable, _Child] = {}
        self._ended_s: dict[Hashable, float] = {}

    @property
    def remaining_s(self) -> float:
        return self._opened_at + self._lifetime_s - clock.monotonic()

    @property
    def is_accepting(self) -> bool:
        """Whether more work should be started, which it should in the first half of the lifetime."""
        return self.remaining_s > self._lifetime_s / 2

    @property
    def submitted(self) -> int:
        return len(self.running) + len(self._ended_s)

    @property
    def busy_s(self) -> float:
        """The time for which all children together have run so far."""
        now = clock.monotonic()
        return sum(self._ended_s.values()) + sum(now - child.began for child in self.running.values())

    def submit(self, key: Hashable, function: Callable[[], object]) -> None:
        """Start `function` as soon as there is room, unless one was submitted under the same key."""
        if key in self.running or key in self._ended_s:
            return
        self.wait(self.size - 1)
        try:
            with warnings.catch_warnings(action="ignore"):  # Python and JAX warn of the threads
                pid = os.fork()
        except OSError:  # a limit on processes or memory; the compile then happens when it is needed
            return
        if not pid:
            _run_and_exit(function)
        self.running[key] = _Child(pid, clock.monotonic(), clock.monotonic())

    def wait(self, at_most: int = 0) -> None:
        """Collect the children that have ended, stalled or are late, until no more than `at_most` are running."""
        while True:
            for key, child in list(self.running.items()):
                if _has_ended(child.pid) or self.remaining_s < 0 or _has_stalled(child):
                    self._collect(key)
            if len(self.running) <= max(at_most, 0):
                return
            clock.sleep(POLL_S)

    def wait_for(self, key: Hashable) -> None:
        """Wait until the function that was submitted under this key is not running."""
        while key in self.running:
            self.wait(len(self.running) - 1)

    def close(self) -> None:
        """Kill the children that are still running."""
        for key in list(self.running):
            self._collect(key)

    def _collect(self, key: Hashable) -> None:
        """Kill what is left of a child and of the programs that it started, and wait for it."""
        child = self.running.pop(key)
        for kill in (os.kill, os.killpg):  # it may not have made its process group yet
            with suppress(ProcessLookupError):
                kill(child.pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(child.pid, 0)
        self._ended_s[key] = clock.monotonic() - child.began


def _has_ended(pid: int) -> bool:
    """Return whether a child has ended. It is not reaped, so that its id is not reused before `_collect`."""
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # a task ignores SIGCHLD, or has waited for any child
        return True


def _has_stalled(child: _Child) -> bool:
    """Return whether a child and its descendants have used no CPU time for `STALL_S`."""
    if clock.monotonic() < child.checked_at + STALL_S:
        return False
    earlier_s, child.checked_at = child.cpu_s, clock.monotonic()
    with suppress(psutil.Error):  # one of them has just ended
        process = psutil.Process(child.pid)
        child.cpu_s = sum(sum(one.cpu_times()[:4]) for one in (process, *process.children(recursive=True)))
        return child.cpu_s == earlier_s
    return False


def _gpu_descriptors() -> list[int]:
    """Return this process's open NVIDIA device files. A child's copies would keep a dead parent's context alive."""
    paths = Path("/proc/self/fd").iterdir()
    return [int(path.name) for path in paths if os.path.realpath(path).startswith("/dev/nvidia")]


def _run_and_exit(function: Callable[[], object]) -> NoReturn:
    """Call `function` in a new child, silently, and exit without running any of the parent's cleanup."""
    try:
        gc.disable()  # the finalizers of the parent's objects would call CUDA
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
        os.setpgid(0, 0)
        for number in (0, 1, 2, *_gpu_descriptors()):
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
        for number in (signal.SIGSEGV, signal.SIGABRT):  # the parent's handlers would write to its crash log
            signal.signal(number, signal.SIG_DFL)
        function()
    finally:
        os._exit(0)
