"""The `Device` that a task receives."""

import ctypes
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sweep.api.case import Skip
from sweep.device.backend import Backend, Properties
from sweep.device.compiler.cuda_source import prepare_source
from sweep.device.compiler.deferral import deferring
from sweep.device.compiler.library import build_library
from sweep.device.memory.input_cache import InputCache
from sweep.model.numbers import format_bytes

T = TypeVar("T")


class Device:
    """The GPU or CPU that a task runs on. sweep creates one for each point and passes it to the task.

    `kind` is "cuda" or "cpu", and `xp` is CuPy or NumPy to match. `seed` is the sweep's seed for random
    data. `properties` describes the GPU.
    """

    def __init__(self, backend: Backend, cache: InputCache, scope: Hashable, seed: int) -> None:
        self.kind: str = backend.kind
        self.xp: Any = backend.xp
        self.seed: int = seed
        self.properties: Properties = backend.properties
        self._backend = backend
        self._cache = cache
        self._scope = scope

    @property
    def stream(self) -> Any:
        """The CuPy stream that is timed, or None on the CPU. ctypes accepts it as a `cudaStream_t`."""
        return self._backend.stream

    def kernel(
        self,
        source: str | Path,
        name: str,
        *,
        defines: Mapping[str, object] | None = None,
        options: Sequence[str] = (),
    ) -> Any:
        """Compile a `cupy.RawKernel` from CUDA text or the Path of a file. On the CPU, skip the point.

        `defines` become macros; an `np.dtype` among them becomes its C type. A launch converts numbers to
        the parameters' types, or raises. Subnormal floats are flushed, unless `options` has `--ftz=false`.
        """
        text, options = prepare_source(source, defines or {}, options)
        if self.kind == "cpu":
            raise Skip("it needs a CUDA kernel, and device=cpu has none")
        from sweep.device.compiler.kernel import Kernel

        return Kernel(text, name, options)

    def library(
        self, source: str | Path, *, defines: Mapping[str, object] | None = None, options: Sequence[str] = ()
    ) -> ctypes.CDLL:
        """Build CUDA C++ with host code using nvcc, and load it. On the CPU, skip the point.

        The arguments are the same as those of `kernel`.
        """
        text, options = prepare_source(source, defines or {}, options)
        if self.kind == "cpu":
            raise Skip("it needs a CUDA library, and device=cpu has none")
        return ctypes.CDLL(str(build_library(text, options, self.properties.compute_capability)))

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return `make()`, or the value cached for this task under the same key. Do not modify the value."""
        with deferring(False):  # an expensive `make` must not be abandoned halfway
            return self._cache.get((self._scope, self.seed, key), make)

    def require_memory(self, needed_bytes: int) -> None:
        """Skip the point if the device is too small for `needed_bytes`, or fail it if too little is free."""
        if needed_bytes <= self._backend.free_bytes():
            return
        self._cache.clear()
        free = self._backend.free_bytes()
        shortage = f"it needs {format_bytes(needed_bytes)} of memory and {format_bytes(free)} are free"
        if needed_bytes > self.properties.memory_bytes:
            raise Skip(f"{shortage}; use a smaller size")
        if needed_bytes > free:
            raise MemoryError(f"{shortage}; use a smaller size, or end what else holds the memory")
