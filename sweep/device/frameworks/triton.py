"""Support for Triton."""

from collections.abc import Callable
from typing import Any

from sweep.device.compiler.deferral import defer
from sweep.device.frameworks import triton_internals
from sweep.device.frameworks.base import Framework, PointState


class Triton(Framework):
    """Lets Triton's compiles be deferred to forked children, and keeps each point's autotuning apart."""

    def __init__(self, module: Any, stream: Any) -> None:
        super().__init__(module, stream)
        self._restore_compile = triton_internals.report_cache_misses(module, defer)
        self._point_state: PointState | None = None
        self._restore_tuning: Callable[[], None] | None = None

    def activate_point(self, state: PointState | None) -> None:
        self._point_state = state
        if not self._restore_tuning:
            self._restore_tuning = triton_internals.isolate_tuning(self.module, lambda: self._point_state)

    def close(self) -> None:
        self._restore_compile()
        if self._restore_tuning:
            self._restore_tuning()
