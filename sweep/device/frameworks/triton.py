"""Support for Triton."""

from typing import Any

from sweep.device.compiler.deferral import defer
from sweep.device.frameworks import triton_internals
from sweep.device.frameworks.base import Framework


class Triton(Framework):
    """Lets Triton's compiles be deferred to forked children, until it is closed."""

    def __init__(self, module: Any, stream: Any) -> None:
        super().__init__(module, stream)
        self._restore_compile = triton_internals.report_cache_misses(module, defer)

    def close(self) -> None:
        self._restore_compile()
