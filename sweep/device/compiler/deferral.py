"""Hand the compiles that miss their disk cache to forked children, instead of waiting for them."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from sweep.device.compiler.fork_pool import ForkPool

PoolOpener = Callable[[], AbstractContextManager[ForkPool | None]]


class CompileDeferred(BaseException):
    """Abandons the code that needs a deferred compile. It is no Exception, so that no fallback catches it."""


@dataclass
class _State:
    """It is shared by all threads, since PyTorch runs a backward pass on a thread of its own."""

    open_pool: PoolOpener = nullcontext
    pool: ForkPool | None = None
    keys: list[Hashable] | None = None  # of the innermost `deferring` block


_state = _State()
os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]  # a child compiles for itself


@contextmanager
def providing_pools(open_pool: PoolOpener) -> Iterator[None]:
    """Make `parallel_compiles` get its pool from `open_pool` inside this block."""
    earlier, _state.open_pool = _state.open_pool, open_pool
    try:
        yield
    finally:
        _state.open_pool = earlier


@contextmanager
def parallel_compiles() -> Iterator[ForkPool | None]:
    """Yield the pool for deferred compiles, or None if there may be none. The outermost block waits for them."""
    if _state.pool:
        yield _state.pool
        return
    with _state.open_pool() as _state.pool:
        try:
            yield _state.pool
        finally:
            _state.pool = None


@contextmanager
def deferring() -> Iterator[list[Hashable]]:
    """Defer the compiles inside this block, and yield the list that their keys are added to."""
    keys: list[Hashable] = []
    outer, _state.keys = _state.keys, keys
    try:
        yield keys
    finally:
        _state.keys = outer


def start_compile(call: Callable[[], object]) -> None:
    """Run `call` up to its first compile that misses the cache, and leave that one to the pool, if one is open."""
    if _state.pool and _state.pool.is_accepting:
        with deferring(), suppress(Exception, CompileDeferred):
            call()


def defer(key: Hashable, fill_cache: Callable[[], object]) -> None:
    """Inside `deferring`, have a child call `fill_cache`, and raise CompileDeferred. Elsewhere, do nothing.

    A compiler calls this when its cache lacks the entry `key`. `fill_cache` must not use the GPU.
    """
    if _state.pool and _state.keys is not None:
        _state.pool.submit(key, fill_cache)
        _state.keys.append(key)
        raise CompileDeferred
