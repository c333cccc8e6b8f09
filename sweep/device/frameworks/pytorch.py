"""Support for PyTorch, whose stream Triton uses too."""

from contextlib import nullcontext
from typing import Any

from sweep.device.frameworks import torch_internals
from sweep.device.frameworks.base import Framework, GraphMemory


class PyTorch(Framework):
    """Makes PyTorch launch on the timed stream, and lets a CUDA graph capture its allocations."""

    def __init__(self, module: Any, stream: Any) -> None:
        super().__init__(module, stream)
        self._on_gpu = stream is not None and module.cuda.is_available()
        if self._on_gpu:
            self._previous_stream = module.cuda.current_stream()
            module.cuda.set_stream(module.cuda.ExternalStream(stream.ptr))

    def graph_memory(self) -> GraphMemory:
        if not self._on_gpu:
            return nullcontext
        return torch_internals.GraphPool(self.module, is_freed_separately=self.keeps_caches).use

    def live_bytes(self) -> int:
        return int(self.module.cuda.memory_reserved()) if self._on_gpu else 0

    def undeferred_compiles(self) -> int:
        return torch_internals.compiled_graph_count()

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
        if self._on_gpu:
            self.module.cuda.set_stream(self._previous_stream)
