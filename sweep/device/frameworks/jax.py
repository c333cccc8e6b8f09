"""Support for JAX."""

import sys
from collections.abc import Callable
from typing import Any

from sweep.device.frameworks.base import Framework


class Jax(Framework):
    """Waits for JAX's results, since JAX uses its own streams and returns before it has finished."""

    def wait_function(self, returned: Any) -> Callable[[Any], object] | None:
        jax = self.module
        has_jax_array = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(returned))
        return jax.block_until_ready if has_jax_array else None

    def live_bytes(self) -> int:
        if not sys.modules["jax._src.xla_bridge"].backends_are_initialized():
            return 0
        return sum(array.nbytes for array in self.module.live_arrays())
