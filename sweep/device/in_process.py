"""The GPU backend for the user's own process, which is opened for one measurement at a time."""

import functools

import cupy
from cupy.cuda import runtime

from sweep.device import driver
from sweep.device.cuda import CudaBackend


class InProcessBackend(CudaBackend):
    """A backend that leaves the memory pools and caches alone, and restores the current stream when it closes."""

    keeps_caches = True
    # The user's own launches have that gap too, and a reset takes longer than the timing.
    resets_launch_gap = False

    def open(self) -> None:
        self._other_gpus = [
            gpu for gpu in range(runtime.getDeviceCount()) if _is_in_use(gpu) and gpu != self.index
        ]
        self.synchronize()  # the timed stream does not wait for work that is queued on the user's streams
        self._previous_stream = cupy.cuda.get_current_stream()
        super().open()

    def close(self) -> None:
        super().close()
        self._previous_stream.use()  # the end of a `with` block forgets a stream that was set with use()

    def synchronize(self) -> None:
        """Wait for every GPU that the process uses, so that a fallback timer also sees the work on another one."""
        super().synchronize()
        for gpu in self._other_gpus:
            with cupy.cuda.Device(gpu):
                super().synchronize()

    def release_memory(self) -> None:
        """Free only the memory of destroyed graphs."""
        self.synchronize()  # raises if the context is broken, in which case PyTorch would abort in the free
        if tracer := vars(self).get("tracer"):
            tracer.detach()
        self.frameworks.release_memory()


def _is_in_use(gpu: int) -> bool:
    """Return whether this process has a CUDA context on that GPU, without creating one."""
    _, is_active = driver.optional("cuDevicePrimaryCtxGetState", gpu) or (None, False)
    return bool(is_active)


def current_backend() -> InProcessBackend:
    """Return the backend of the current GPU. It is kept for later calls, since its kernels are slow to load."""
    return _backend(runtime.getDevice())


_backend = functools.cache(InProcessBackend)
