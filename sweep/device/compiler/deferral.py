"""Hand the compiles that miss their disk cache to forked children, instead of waiting for them."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from sweep.device.compiler.fork_pool import ForkPool

PoolOpener = Callable[[], AbstractContextManager[ForkPool | None]]


@dataclass(eq=False)
class CompileDeferred(BaseException):
    """Abandons the code that needs a deferred compile. It is a BaseException, so that no fallback catches it."""

    key: Hashable
    may_be_at_launch: bool  # whether its compiler also compiles a kernel at its first launch


@dataclass
class _State:
    """The state of deferral, which all threads share, since PyTorch runs a backward pass on a thread of its own."""

    open_pool: PoolOpener = nullcontext
    pool: ForkPool | None = None
    is_deferring: bool = False
    misses: int = 0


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
def deferring(is_on: bool = True) -> Iterator[None]:
    """Defer the compiles inside this block, if a pool is open. With `is_on` false, do them at once."""
    outer, _state.is_deferring = _state.is_deferring, is_on
    try:
        yield
    finally:
        _state.is_deferring = outer


def miss_count() -> int:
    """Return how many compiles have missed their cache in this process."""
    return _state.misses


def start_compile(call: Callable[[], object]) -> None:
    """Run `call` up to its first compile that misses the cache, and leave that one to the pool, if one is open."""
    if _state.pool and _state.pool.is_accepting:
        with deferring(), suppress(Exception, CompileDeferred):
            call()


def defer(key: Hashable, fill_cache: Callable[[], object], may_be_at_launch: bool = True) -> None:
    """Inside `deferring`, have a child call `fill_cache`, and raise CompileDeferred. Elsewhere, just return.

    A compiler calls this when its cache lacks the entry `key`. `fill_cache` must not use the GPU.
    """
    _state.misses += 1
    if _state.pool and _state.is_deferring:
        _state.pool.submit(key, fill_cache)
        raise CompileDeferred(key, may_be_at_launch)
