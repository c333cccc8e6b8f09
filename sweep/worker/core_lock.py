"""Keep compiling ahead and timing on the host's clock apart on one machine.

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
    """Wait for the workers that are compiling ahead, and keep others from starting."""
    with _locked("timing", fcntl.LOCK_SH):
        with _locked("compiling", fcntl.LOCK_EX):
            pass
        yield


@contextmanager
def compiling() -> Iterator[bool]:
    """Say whether compiling may start, and if so keep timing on the host's clock waiting."""
    with _locked("compiling", fcntl.LOCK_SH):
        # Workers check in turn, or one could take another's check for timing.
        with _locked("checking", fcntl.LOCK_EX), _locked("timing", fcntl.LOCK_EX | fcntl.LOCK_NB) as is_free:
            pass
        yield is_free


@contextmanager
def _locked(name: str, how: int) -> Iterator[bool]:
    path = Path(tempfile.gettempdir(), f"sweep-{name}-{os.getuid()}.lock")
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
