"""Support for PyTorch, whose stream Triton uses too."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from sweep.device.frameworks import torch_internals
from sweep.device.frameworks.base import Framework, GraphMemory


class PyTorch(Framework):
    """Makes PyTorch launch on the timed stream, and lets a CUDA graph capture its allocations."""

    has_cudnn_benchmarked = False  # in this process, since cuDNN's plans outlive a sweep

    def __init__(self, module: Any, stream: Any) -> None:
        super().__init__(module, stream)
        self._on_gpu = stream is not None and module.cuda.is_available()
        if self._on_gpu:
            self._previous_stream = module.cuda.current_stream()
            module.cuda.set_stream(module.cuda.ExternalStream(stream.ptr))
        self._stop_watching = torch_internals.watch_cudnn_benchmark(module, self._record_cudnn_benchmark)

    def _record_cudnn_benchmark(self, is_on: bool) -> None:
        PyTorch.has_cudnn_benchmarked |= is_on

    def needs_point_threads(self) -> bool:
        # Until cuDNN has benchmarked, its plans come from heuristics, which give every point the same.
        self._record_cudnn_benchmark(self.module.backends.cudnn.benchmark)
        return PyTorch.has_cudnn_benchmarked

    def prepare_thread(self) -> None:
        # Otherwise all backward passes would run on one thread of PyTorch's, and share its plans.
        self.module.autograd.set_multithreading_enabled(False)

    def graph_memory(self) -> GraphMemory:
        if not self._on_gpu:
            return nullcontext
        return torch_internals.GraphPool(self.module, is_freed_separately=self.keeps_caches).use

    def live_bytes(self) -> int:
        return int(self.module.cuda.memory_reserved()) if self._on_gpu else 0

    def track_peak_memory(self) -> Callable[[], int | None]:
        cuda = self.module.cuda
        if not self._on_gpu or not cuda.is_initialized():
            return super().track_peak_memory()
        if cuda.get_allocator_backend() != "native":
            return lambda: None
        if not self.keeps_caches:
            cuda.reset_peak_memory_stats()
        before = cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]

        def read() -> int | None:
            after = cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]
            if after["freed"] == before["freed"]:
                return int(after["current"] - before["current"])
            is_new_peak = after["peak"] > before["peak"] or before["peak"] == before["current"]
            return int(after["peak"] - before["current"]) if is_new_peak else None

        return read

    def reset_compiler(self) -> None:
        # Past its limit of recompilations, torch.compile runs a function uncompiled without an error.
        if torch_internals.is_compiler_loaded():
            self.module.compiler.reset()

    def release_memory(self) -> None:
        if self.keeps_caches:
            torch_internals.free_unused_pools()
        elif self._on_gpu:
            self.module.cuda.empty_cache()

    def close(self) -> None:
        self._stop_watching()
        if self._on_gpu:
            self.module.cuda.set_stream(self._previous_stream)
