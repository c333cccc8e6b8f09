"""What the harness asks of a framework. One that needs nothing done keeps these answers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

# Each use routes allocations to memory that stays reserved, for a graph, for as long as this function lives.
GraphMemory = Callable[[], AbstractContextManager[object]]


class Framework:
    def __init__(self, module: Any, stream: Any) -> None:
        """`stream` is the one that we time, or None on the CPU."""
        self.module = module
        self.stream = stream

    def graph_memory(self) -> GraphMemory:
        return nullcontext

    def wait_function(self, returned: Any) -> Callable[[Any], object] | None:
        """A function that waits for what a run returns, if the framework computes that on its own streams."""
        return None

    def live_bytes(self) -> int:
        """The device memory that its arrays hold."""
        return 0

    def release_memory(self) -> None:
        """Give back what no array holds."""

    def reset_compiler(self) -> None:
        """Drop compiled code that would shape the next case."""

    def close(self) -> None:
        """Undo what was done to the framework."""
