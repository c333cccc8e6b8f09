"""One process on a GPU at a time. Ray can hand a GPU on while its last actor is still dying."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from sweep.clock import clock

LEAVING_LIMIT_S = 30.0


@contextmanager
def lock_gpu(uuid: str) -> Iterator[None]:
    """Wait for the GPU, and keep it."""
    # Not TMPDIR, which can differ between the users of one GPU.
    path = Path("/tmp") / f"sweep-{uuid}.lock"
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY)
        os.fchmod(created, 0o666)
        os.close(created)
    lock = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    with os.fdopen(lock, "r+b"):
        fcntl.lockf(lock, fcntl.LOCK_EX)  # unlike flock, not inherited by a child that a task forks
        _wait_for_exit(os.pread(lock, 100, 0).decode(errors="replace"))
        os.ftruncate(lock, 0)
        os.pwrite(lock, _mark(psutil.Process()).encode(), 0)
        try:
            yield
        finally:
            os.ftruncate(lock, 0)  # the next user need not wait for this process to end


def _mark(process: psutil.Process) -> str:
    return f"{process.pid} {process.create_time():.0f}"


def _wait_for_exit(mark: str) -> None:
    """Wait for the last user to go: a dying process drops its lock before its work has left the GPU."""
    deadline = clock.monotonic() + LEAVING_LIMIT_S
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(int(mark.partition(" ")[0]))
        while _mark(process) == mark and process.pid != os.getpid() and clock.monotonic() < deadline:
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return
            clock.sleep(0.02)
