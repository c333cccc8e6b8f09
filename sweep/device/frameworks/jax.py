"""JAX, which works on streams of its own and returns before it has finished."""

import sys
from collections.abc import Callable
from typing import Any

from sweep.device.frameworks.base import Framework
from sweep.device.process_options import ProcessOption

# Left alone, JAX takes three quarters of the GPU at its first array.
ENVIRONMENT_DEFAULTS = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Jax(Framework):
    def process_options(self) -> dict[str, ProcessOption]:
        config = self.module.config
        names = list(config.values)  # its parts add more as they are imported

        def read() -> dict[str, Any]:
            values = config.values
            return {name: values[name] for name in names}

        def write(wanted: dict[str, Any]) -> None:
            for name, value in read().items():
                if value != wanted[name]:
                    config.update(name, wanted[name])

        return {"jax.config": ProcessOption(read, write)}

    def wait_function(self, returned: Any) -> Callable[[Any], object] | None:
        jax = self.module
        is_ours = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(returned))
        return jax.block_until_ready if is_ours else None

    def live_bytes(self) -> int:
        if not sys.modules["jax._src.xla_bridge"].backends_are_initialized():
            return 0
        return sum(array.nbytes for array in self.module.live_arrays())
