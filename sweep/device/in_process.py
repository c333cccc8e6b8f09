"""The GPU backend for the user's own process, which is opened for one measurement at a time."""

import functools

import cupy
from cupy.cuda import runtime

from sweep.device.cuda import CudaBackend


class InProcessBackend(CudaBackend):
    """A backend that leaves the memory pools and caches alone, and restores the current stream when it closes."""

    keeps_caches = True

    def open(self) -> None:
        self.synchronize()  # the timed stream does not wait for work that is queued on the user's streams
        self._previous_stream = cupy.cuda.get_current_stream()
        super().open()

    def close(self) -> None:
        super().close()
        self._previous_stream.use()  # the end of a `with` block forgets a stream that was set with use()

    def release_memory(self) -> None:
        """Free only the memory of destroyed graphs."""
        self.synchronize()  # raises if the context is broken, in which case PyTorch would abort in the free
        if tracer := vars(self).get("tracer"):
            tracer.detach()
        self.frameworks.release_memory()


def current_backend() -> InProcessBackend:
    """Return the backend of the current GPU. It is kept for later calls, since its kernels are slow to load."""
    return _backend(runtime.getDevice())


_backend = functools.cache(InProcessBackend)
