"""Time GPU work after a flush that leaves the L2 cache without dirty lines."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy

from sweep.device.timing.event_timer import EventTimer

BLOCK_LIMIT_S = 0.05
CACHE_GAIN_TRIES = 5
# Right after a flush, each kernel must also fetch its code and its constants. At the power limit, a large matmul
# is also about 5% slower after a flush than after other work.
CODE_FETCH_S, NOISE_SHARE = 1.5e-6, 0.1


class Step(NamedTuple):
    """Work to time after a flush. `untimed` runs between the two."""

    timed: Callable[[], object]
    untimed: Callable[[], object] = lambda: None


class FlushedTimer:
    """Times steps that each begin with none of their data in L2. The flushes are not timed."""

    def __init__(self, event_timer: EventTimer) -> None:
        self._event_timer = event_timer
        self._events: list[tuple[Any, Any]] = []
        event_timer.clean_l2()  # the first call allocates and loads kernels, which waits for a blocked stream

    def time_steps(self, steps: Sequence[Step]) -> list[float]:
        """Run the steps without a pause, and return the GPU seconds of each, which include those of two events."""
        self._events += [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in steps[len(self._events) :]]
        events = self._events[: len(steps)]

        def enqueue() -> None:
            for step, (start, end) in zip(steps, events, strict=True):
                self._event_timer.clean_l2()
                step.untimed()
                start.record()
                step.timed()
                end.record()

        self._event_timer.time_queued(enqueue, BLOCK_LIMIT_S)
        return [cupy.cuda.get_elapsed_time(*pair) / 1e3 for pair in events]

    def gains_from_cache(self, run: Callable[[], object], earlier: Callable[[], object], nodes: int) -> bool:
        """Return whether `earlier` leaves data in L2 that makes `run`, a graph of that many nodes, faster."""
        for _ in range(CACHE_GAIN_TRIES):
            flushed_s, cached_s = self.time_steps([Step(run), Step(run, earlier)])
            if flushed_s - cached_s <= CODE_FETCH_S * nodes + NOISE_SHARE * cached_s:
                return False
        return True
