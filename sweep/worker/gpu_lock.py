"""One process on a card at a time. Ray can hand a GPU on while its last actor is still dying."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

LEAVING_LIMIT_S = 30.0


def hold_gpu(uuid: str) -> None:
    """Wait for the card, then keep it until this process ends."""
    # Not TMPDIR, which can differ between the users of one card.
    path = Path("/tmp") / f"sweep-{uuid}.lock"
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY)
        os.fchmod(created, 0o666)
        os.close(created)
    lock = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    fcntl.lockf(lock, fcntl.LOCK_EX)  # unlike flock, not inherited by a child that a task forks
    _wait_for_exit(os.pread(lock, 100, 0).decode(errors="replace"))
    os.ftruncate(lock, 0)
    os.pwrite(lock, _mark(psutil.Process()).encode(), 0)


def _mark(process: psutil.Process) -> str:
    return f"{process.pid} {process.create_time():.0f}"


def _wait_for_exit(mark: str) -> None:
    """A dying process drops its lock before the driver has taken its work off the card."""
    deadline = time.monotonic() + LEAVING_LIMIT_S
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(int(mark.partition(" ")[0]))
        while _mark(process) == mark and process.pid != os.getpid() and time.monotonic() < deadline:
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return
            time.sleep(0.02)
