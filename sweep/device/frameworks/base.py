"""The interface that each supported framework implements."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

# Returns a context manager that routes allocations to a graph's pool. The pool lives as long as the function.
GraphMemory = Callable[[], AbstractContextManager[object]]
# What the frameworks have learned while one point ran, and must not pass on to another.
PointState = dict[Any, Any]


class Framework:
    """An adapter for one imported framework. By default, each method does nothing."""

    keeps_caches = False  # whether the process is the user's, whose caches must stay as they are

    def __init__(self, module: Any, stream: Any) -> None:
        """`stream` is the stream that is timed, or None on the CPU."""
        self.module = module
        self.stream = stream

    def activate_point(self, state: PointState | None) -> None:
        """Keep whatever the framework tunes from now on in `state`. None means that no point is running."""

    def needs_point_threads(self) -> bool:
        """Return whether the framework keeps something for each thread that must not pass between points."""
        return False

    def prepare_thread(self) -> None:
        """Prepare the current thread, which is new, for running a point."""

    def graph_memory(self) -> GraphMemory:
        """Create a memory pool for the framework's allocations during the capture of CUDA graphs."""
        return nullcontext

    def wait_function(self, returned: Any) -> Callable[[Any], object] | None:
        """Return a function that waits for `returned`, if the framework computes it on its own streams."""
        return None

    def live_bytes(self) -> int:
        """Return the device memory that the framework holds for its arrays."""
        return 0

    def track_peak_memory(self) -> Callable[[], int | None]:
        """Return a function that gives the most device memory allocated at once from now on, or None if unknown."""
        return lambda: 0

    def release_memory(self) -> None:
        """Free the cached memory that no array uses. With `keeps_caches`, free only that of destroyed graphs."""

    def reset_compiler(self) -> None:
        """Drop compiled code, so that it cannot affect the next case."""

    def close(self) -> None:
        """Undo the changes that this adapter made to the framework."""
