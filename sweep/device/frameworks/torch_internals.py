"""Every private or undocumented name of PyTorch that sweep uses.

`scripts/test-versions torch` checks them against real releases.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

OLDEST, NEWEST = (2, 6), (2, 16)
EXTENSION_MODULE = "torch.utils.cpp_extension"
COMPILE_CONFIG_MODULES = ("torch._dynamo.config", "torch._inductor.config")
# From this release, routing allocations to a pool no longer tells the allocator that a capture is under
# way. Only PyTorch's own graphs can tell it.
_UNAWARE_OF_CAPTURE = (2, 13)
# From this release, destroying a MemPool frees that pool's memory and no other. It must not happen during
# a capture, so this list holds each one until `free_unused_pools`.
_FREES_ONE_POOL = (2, 8)
_separate_pools: list[tuple["weakref.ref[GraphPool]", Any]] = []


def _version(torch: Any) -> tuple[int, int]:
    """Return PyTorch's major and minor version."""
    major, minor = torch.__version__.split(".")[:2]
    return int(major), int(minor)


def is_compiler_loaded() -> bool:
    """Return whether torch.compile's modules have been imported."""
    return "torch._dynamo" in sys.modules


def wrap_build_lock(extension_module: Any, lock_class: Callable[..., object]) -> Callable[[], None]:
    """Make extension builds lock with `lock_class(FileBaton, ...)`, and return a function that undoes this."""
    if not (original := getattr(extension_module, "FileBaton", None)):  # newer releases have a safe lock
        return lambda: None
    extension_module.FileBaton = partial(lock_class, original)
    return partial(setattr, extension_module, "FileBaton", original)


def watch_cudnn_benchmark(torch: Any, on_set: Callable[[bool], None]) -> Callable[[], None]:
    """Call `on_set` with each value given to `cudnn.benchmark`, and return a function that ends this."""
    flag = vars(type(torch.backends.cudnn)).get("benchmark")
    if not (OLDEST <= _version(torch) <= NEWEST and hasattr(flag, "setter")):
        return lambda: None
    original = torch._C._set_cudnn_benchmark

    def set_and_report(is_on: bool) -> None:
        original(is_on)
        on_set(is_on)

    def install(setter: Callable[[bool], None]) -> None:
        vars(flag)["setter"] = torch._C._set_cudnn_benchmark = setter  # `cudnn.flags` calls the second

    install(set_and_report)
    return partial(install, original)


def pool_functions(torch: Any) -> list[Callable[..., None]] | None:
    """Return the functions that begin, end and release the use of a pool, or None for an unknown release."""
    end = "endAllocateToPool" if _version(torch) >= (2, 8) else "endAllocateCurrentStreamToPool"
    names = [f"_cuda_{name}" for name in ("beginAllocateToPool", end, "releasePool")]
    if OLDEST <= _version(torch) <= NEWEST and all(hasattr(torch._C, name) for name in names):
        return [getattr(torch._C, name) for name in names]
    return None


class GraphPool:
    """A PyTorch memory pool that stays reserved for CUDA graphs for as long as this object lives.

    The public `use_mem_pool` would miss the thread of a backward pass, and `torch.cuda.graph` starts a
    capture of its own.

    Afterwards `torch.cuda.empty_cache` frees the pool's memory, or `free_unused_pools` if `is_freed_separately`.
    """

    def __init__(self, torch: Any, is_freed_separately: bool = False) -> None:
        self._torch = torch
        self._has_owner = (
            is_freed_separately
            and _version(torch) >= _FREES_ONE_POOL
            and torch.cuda.get_allocator_backend() == "native"
        )
        if self._has_owner:
            _separate_pools.append((weakref.ref(self), owner := torch.cuda.MemPool()))
        handle = owner.id if self._has_owner else torch.cuda.graph_pool_handle()
        self._pool = (torch.cuda.current_device(), handle)

    @contextmanager
    def use(self) -> Iterator[None]:
        """Allocate from the pool during a capture. Raise RuntimeError if the graph would not be safe."""
        torch = self._torch
        is_unaware = _version(torch) >= _UNAWARE_OF_CAPTURE
        with _refusing_record_stream(torch) if is_unaware else nullcontext():
            if functions := pool_functions(torch):
                begin, end, release_pool = functions
                begin(*self._pool)
                try:
                    yield
                finally:
                    end(*self._pool)
                    if self._has_owner:
                        release_pool(*self._pool)
                    else:
                        weakref.finalize(self, release_pool, *self._pool).atexit = False
            else:
                with _refusing_allocations(torch):
                    yield


def free_unused_pools() -> None:
    """Free the memory of the pools that are freed separately and whose graphs are gone."""
    _separate_pools[:] = [(pool, owner) for pool, owner in _separate_pools if pool()]


@contextmanager
def _refusing_record_stream(torch: Any) -> Iterator[None]:
    """Make `Tensor.record_stream` raise inside the block.

    Freeing such a tensor would record an event in the graph, and every later allocation would fail on it.
    """

    def refuse(*_: object, **__: object) -> None:
        raise RuntimeError(f"Tensor.record_stream is not safe to capture under PyTorch {torch.__version__}")

    original, torch.Tensor.record_stream = torch.Tensor.record_stream, refuse
    try:
        yield
    finally:
        torch.Tensor.record_stream = original


@contextmanager
def _refusing_allocations(torch: Any) -> Iterator[None]:
    """Raise RuntimeError if PyTorch allocates device memory inside the block.

    Without a pool, a graph would keep writing to memory that PyTorch gives to other tensors.
    """

    def allocations() -> int:
        return int(torch.cuda.memory_stats().get("allocation.all.allocated", 0))

    before = allocations()
    yield
    if allocations() != before:
        known = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
        raise RuntimeError(f"capturing allocations needs PyTorch {known}, and this is {torch.__version__}")
