"""Allow one worker process on a GPU at a time. Ray can reassign a GPU while its last actor is still exiting."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from sweep.clock import clock

EXIT_TIMEOUT_S = 30.0
_HOLDERS_BYTE, _WAITERS_BYTE = (1, 0), (1, 1)  # the length and start of each range of the lock file


@contextmanager
def lock_gpu(uuid: str) -> Iterator[Callable[[], bool]]:
    """Wait until no other worker uses the GPU, and hold its lock inside this block.

    Yield a function that returns whether another worker is waiting for the GPU.
    """
    # Not TMPDIR, which can differ between the users of one GPU.
    path = Path("/tmp") / f"sweep-{uuid}.lock"
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY)
        os.fchmod(created, 0o666)
        os.close(created)
    lock = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    with os.fdopen(lock, "r+b"):
        fcntl.lockf(lock, fcntl.LOCK_SH, *_WAITERS_BYTE)
        fcntl.lockf(lock, fcntl.LOCK_EX, *_HOLDERS_BYTE)  # unlike flock, not inherited by a task's child
        fcntl.lockf(lock, fcntl.LOCK_UN, *_WAITERS_BYTE)
        _wait_for_exit(os.pread(lock, 100, 0).decode(errors="replace"))
        os.ftruncate(lock, 0)
        os.pwrite(lock, _process_identity(psutil.Process()).encode(), 0)
        try:
            yield lambda: _has_waiter(lock)
        finally:
            os.ftruncate(lock, 0)  # the next user need not wait for this process to end


def _has_waiter(lock: int) -> bool:
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, *_WAITERS_BYTE)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    fcntl.lockf(lock, fcntl.LOCK_UN, *_WAITERS_BYTE)
    return False


def _process_identity(process: psutil.Process) -> str:
    """Return a process's id and start time, which identify it even if the id is reused."""
    return f"{process.pid} {process.create_time():.0f}"


def _wait_for_exit(holder: str) -> None:
    """Wait for the previous holder to exit. A dying process drops its lock before its GPU work has ended."""
    deadline = clock.monotonic() + EXIT_TIMEOUT_S
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(int(holder.partition(" ")[0]))
        while (
            _process_identity(process) == holder
            and process.pid != os.getpid()
            and clock.monotonic() < deadline
        ):
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return
            clock.sleep(0.02)
