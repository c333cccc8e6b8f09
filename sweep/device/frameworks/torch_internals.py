"""Every private name of PyTorch's that graph capture and the settings of torch.compile rely on.

`scripts/test-versions torch` checks them against real releases.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

OLDEST, NEWEST = (2, 6), (2, 16)
COMPILE_CONFIG_MODULES = ("torch._dynamo.config", "torch._inductor.config")
# From this release, routing allocations to a pool no longer tells the allocator that a capture is under
# way. Only PyTorch's own graphs can tell it.
_UNAWARE_OF_CAPTURE = (2, 13)


def release(torch: Any) -> tuple[int, int]:
    major, minor = torch.__version__.split(".")[:2]
    return int(major), int(minor)


def is_compiler_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def pool_functions(torch: Any) -> list[Callable[..., None]] | None:
    """The functions that begin, end and release the use of a pool. None for a release that is not known."""
    end = "endAllocateToPool" if release(torch) >= (2, 8) else "endAllocateCurrentStreamToPool"
    names = [f"_cuda_{name}" for name in ("beginAllocateToPool", end, "releasePool")]
    if OLDEST <= release(torch) <= NEWEST and all(hasattr(torch._C, name) for name in names):
        return [getattr(torch._C, name) for name in names]
    return None


class GraphPool:
    """Memory that stays reserved for graphs for as long as this object lives.

    The public `use_mem_pool` would miss the thread of a backward pass, and `torch.cuda.graph` makes a
    capture of its own.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._pool = (torch.cuda.current_device(), torch.cuda.graph_pool_handle())

    @contextmanager
    def use(self) -> Iterator[None]:
        """Allocate from the pool during a capture. Raises RuntimeError if the graph would not be safe."""
        torch = self._torch
        is_unaware = release(torch) >= _UNAWARE_OF_CAPTURE
        with _refusing_record_stream(torch) if is_unaware else nullcontext():
            if functions := pool_functions(torch):
                begin, end, release_pool = functions
                begin(*self._pool)
                weakref.finalize(self, release_pool, *self._pool).atexit = False
                try:
                    yield
                finally:
                    end(*self._pool)
            else:
                with _refusing_allocations(torch):
                    yield


@contextmanager
def _refusing_record_stream(torch: Any) -> Iterator[None]:
    """Freeing such a tensor would record an event in the graph, and every later allocation would fail on it."""

    def refuse(*_: object, **__: object) -> None:
        raise RuntimeError(f"Tensor.record_stream is not safe to capture under PyTorch {torch.__version__}")

    original, torch.Tensor.record_stream = torch.Tensor.record_stream, refuse
    try:
        yield
    finally:
        torch.Tensor.record_stream = original


@contextmanager
def _refusing_allocations(torch: Any) -> Iterator[None]:
    """Without a pool, a graph would go on writing to memory that PyTorch gives to other tensors."""

    def allocations() -> int:
        return int(torch.cuda.memory_stats().get("allocation.all.allocated", 0))

    before = allocations()
    yield
    if allocations() != before:
        known = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
        raise RuntimeError(f"capturing allocations needs PyTorch {known}, and this is {torch.__version__}")
