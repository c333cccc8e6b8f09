"""A pool for deferred compiles, without a worker."""

from contextlib import closing, contextmanager, nullcontext

from sweep.device.compiler.deferral import parallel_compiles, providing_pools
from sweep.device.compiler.fork_pool import ForkPool


@contextmanager
def forked_compiles():
    with closing(ForkPool(2, 60)) as pool, providing_pools(lambda: nullcontext(pool)), parallel_compiles():
        yield pool
        pool.wait()
