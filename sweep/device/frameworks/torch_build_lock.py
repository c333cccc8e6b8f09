"""A lock for the builds of PyTorch's C++ extensions that a killed process does not keep.

PyTorch's own lock is the mere existence of a file, so every build after a killed one waits for ever.
"""

import fcntl
import os
from functools import partial
from typing import Any

from sweep.device.frameworks.base import Framework


class TorchExtensions(Framework):
    """Gives `torch.utils.cpp_extension` that lock. A PyTorch that no longer uses `FileBaton` needs none."""

    def __init__(self, module: Any, stream: Any) -> None:
        super().__init__(module, stream)
        self._original = getattr(module, "FileBaton", None)
        if self._original:
            module.FileBaton = partial(BuildLock, self._original)

    def close(self) -> None:
        if self._original:
            self.module.FileBaton = self._original


class BuildLock:
    """Makes PyTorch's lock file a symbolic link to a file that we hold with `flock`.

    Other programs see the lock as usual. Whoever gets the `flock` and still finds the link knows that its maker
    has died. A lock file of another program is never removed, since its build may be running on another host.
    """

    def __init__(self, file_baton: Any, path: str, *arguments: Any, **options: Any) -> None:
        self._baton = file_baton(path, *arguments, **options)
        self._path, self._target = path, f"{path}.sweep"
        self._held: int | None = None

    def try_acquire(self) -> bool:
        """Wait for other builds of ours, then take the lock. False if another program has it."""
        try:
            self._held = self._lock_and_link()
        except OSError:  # that program's file is there, or this file system has no locks or no links
            return bool(self._baton.try_acquire())
        return True

    def wait(self) -> None:
        self._baton.wait()

    def release(self) -> None:
        try:
            self._baton.release()  # which removes the link
        finally:
            if self._held is not None:
                os.close(self._held)

    def _lock_and_link(self) -> int:
        descriptor = os.open(self._target, os.O_CREAT | os.O_RDWR, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            name = os.path.basename(self._target)
            if not (os.path.islink(self._path) and os.readlink(self._path) == name):
                os.symlink(name, self._path)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor
