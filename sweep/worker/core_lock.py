"""Keep precompilation and wall-clock timing from running at the same time on one machine.

Any number of workers may do either at once. Each holds a shared lock for its own activity, and then checks
with an exclusive lock that nobody holds the other's.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def timing_on_host() -> Iterator[None]:
    """Wait until no worker on this machine is precompiling, and keep any from starting inside this block."""
    with _locked("timing", fcntl.LOCK_SH):
        with _locked("compiling", fcntl.LOCK_EX):
            pass
        yield


@contextmanager
def compiling() -> Iterator[bool]:
    """Yield whether precompilation may start. Wall-clock timing that starts later waits until this block ends."""
    with _locked("compiling", fcntl.LOCK_SH):
        # Workers check one at a time, or one could mistake another's check for timing.
        with _locked("checking", fcntl.LOCK_EX), _locked("timing", fcntl.LOCK_EX | fcntl.LOCK_NB) as is_free:
            pass
        yield is_free


@contextmanager
def _locked(name: str, operation: int) -> Iterator[bool]:
    """Lock this user's lock file `name` with `flock`. Yield False if a non-blocking attempt fails."""
    path = Path(tempfile.gettempdir(), f"sweep-{name}-{os.getuid()}.lock")
    lock = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(lock, operation)
        except BlockingIOError:
            yield False
        else:
            yield True
    finally:
        os.close(lock)
