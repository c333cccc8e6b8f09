"""A disk cache of compiler output, keyed by content and shared between processes."""

import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sweep.device.compiler.deferral import defer


def cache_folder() -> Path:
    """Return the cache's folder. It is inside CuPy's kernel cache, so both are moved and emptied together."""
    return Path(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache").expanduser().absolute() / "sweep"


def cached_build(kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """Return the cache folder for this JSON-like key, calling `fill` to write it atomically if it is missing."""
    entry = cache_folder() / f"{kind}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}"
    if entry.is_dir():
        return entry
    defer(entry, lambda: cached_build(kind, key, fill), may_be_at_launch=False)
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock_path = entry.with_suffix(".lock")
    with lock_path.open("w") as lock, tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        with suppress(OSError):  # the lock only saves work, and some network file systems have none
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if not entry.is_dir():
                (unfinished := Path(scratch, kind)).mkdir()
                fill(unfinished)
                try:
                    unfinished.rename(entry)
                except OSError:
                    if not entry.is_dir():
                        raise
        finally:
            lock_path.unlink(missing_ok=True)
    return entry
