"""A lock for building PyTorch's C++ extensions that is released when its process is killed.

PyTorch's own lock is only the existence of a file, so every build after a killed one waits forever.
"""

import fcntl
import os
from typing import Any

from sweep.device.frameworks import torch_internals
from sweep.device.frameworks.base import Framework


class TorchExtensions(Framework):
    """Makes `torch.utils.cpp_extension` use `BuildLock`, until it is closed."""

    def __init__(self, module: Any, stream: Any) -> None:
        super().__init__(module, stream)
        self._restore_lock = torch_internals.wrap_build_lock(module, BuildLock)

    def close(self) -> None:
        self._restore_lock()


class BuildLock:
    """Replaces PyTorch's lock file with a symbolic link to a file that is locked with `flock`.

    Other programs see the lock as usual. If a process gets the `flock` and the link exists, the link's owner
    has died. Another program's lock file is never removed, since its build may be running on another host.
    """

    def __init__(self, file_baton: Any, path: str, *arguments: Any, **options: Any) -> None:
        self._baton = file_baton(path, *arguments, **options)
        self._path, self._target = path, f"{path}.sweep"
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        """Wait for sweep's other builds, then take the lock. Return False if another program has it."""
        try:
            self._descriptor = self._lock_and_link()
        except OSError:  # that program's file is there, or this file system has no locks or no links
            return bool(self._baton.try_acquire())
        return True

    def wait(self) -> None:
        self._baton.wait()

    def release(self) -> None:
        try:
            self._baton.release()  # which removes the link
        finally:
            if self._descriptor is not None:
                os.close(self._descriptor)

    def _lock_and_link(self) -> int:
        """Wait for the `flock`, create the link if it is missing, and return the locked file's descriptor."""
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
