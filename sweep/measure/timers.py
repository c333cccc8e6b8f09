"""Timers, each of which does a batch of runs and returns the time of one run."""

import abc
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sweep.api.case import Case
from sweep.device.backend import Backend
from sweep.measure.graph_replay import EVENT_OVERHEAD_S, GraphReplay
from sweep.measure.sampling import Timing

if TYPE_CHECKING:
    from sweep.device.monitoring.occupancy import Launches
    from sweep.device.timing.tracer import Trace
    from sweep.measure.rotation import Rotation

Clock = Callable[[], float]


class Timer(abc.ABC):
    """One way to time the runs of a case."""

    name: str
    shortest_sample_s = 0.0
    uses_device_clock = False
    drift_limit = 0.01
    flushes_l2 = False  # whether each run starts without its data in the L2 cache
    is_memory_bound = False  # whether the runs are known to wait mostly for the GPU's memory
    replay: GraphReplay | None = None

    def __init__(self, case: Case, backend: Backend, clock: Clock) -> None:
        self.case = case
        self.backend = backend
        self.clock = clock
        self.returned: Any = None  # what the last run returned
        self.wait: Callable[[Any], object] | None = None  # waits for results that synchronising misses

    @abc.abstractmethod
    def time_batch(self, batch: int) -> Timing:
        """Do `batch` runs, and return the mean time of one and the time spent on all."""

    def warnings(self, median_s: float, batch: float) -> list[str]:
        """Return the codes of the warnings that this timer gives for such a time and mean batch size."""
        return []

    def kernels(self) -> "Launches | None":
        """Return the kernel launches of one run, or None if unknown. This may run the case once."""
        return None

    def back_to_back(self) -> "Timer":
        """Return a timer that keeps the GPU busy with this case and little else."""
        return self

    def reset(self) -> None:
        """Call the case's `reset`, if it has one, and wait until the device is idle."""
        if self.case.reset:
            self.case.reset()
        self.backend.synchronize()


class WallTimer(Timer):
    """Times by the host's clock, from the call until the device is idle and the result is fetched."""

    name = "wall"
    shortest_sample_s = 50e-6
    drift_limit = 0.05  # a host's speed varies by a few percent on its own
    LAUNCH_BOUND_BELOW_S = 20e-6

    def time_batch(self, batch: int) -> Timing:
        began = self.clock()
        if self.case.reset:
            timed_s = sum(self._time_runs(1) for _ in range(batch))
            return Timing(timed_s / batch, self.clock() - began)
        timed_s = self._time_runs(batch)
        return Timing(timed_s / batch, timed_s)

    def _time_runs(self, runs: int) -> float:
        run, fetch, synchronize = self.case.run, self.case.fetch, self.backend.synchronize
        wait = self.wait
        returned = self.returned = None
        self.reset()
        start = self.clock()
        for _ in range(runs):
            returned = run()
            if fetch:
                fetch(returned)
            if wait:
                wait(returned)
            synchronize()
        seconds = self.clock() - start
        self.returned = returned
        return seconds

    def warnings(self, median_s: float, batch: float) -> list[str]:
        is_kernel_time = self.backend.kind == "cuda" and self.case.device_memory
        return ["launch_bound"] if is_kernel_time and median_s < self.LAUNCH_BOUND_BELOW_S else []


class SelfTimer(Timer):
    """Takes the time from the case's own `measure` function."""

    name = "self"

    def time_batch(self, batch: int) -> Timing:
        assert self.case.measure
        self.reset()
        began = self.clock()
        seconds = float(self.case.measure(batch))
        if not 0 <= seconds < math.inf:
            raise ValueError(f"measure returned {seconds}; return the seconds for one run, zero or more")
        self.backend.synchronize()
        return Timing(seconds, self.clock() - began)


class TraceTimer(Timer):
    """Measures the time for which the GPU was busy, from CUPTI's activity records."""

    name = "trace"
    shortest_sample_s = 3e-3
    uses_device_clock = True

    def time_batch(self, batch: int) -> Timing:
        began = self.clock()
        counts = [1] * batch if self.case.reset or self.flushes_l2 else [batch]
        busy_s = sum(self.trace(runs).busy_s for runs in counts)
        return Timing(busy_s / batch, self.clock() - began)

    def trace(self, runs: int) -> "Trace":
        """Do that many runs under CUPTI, and return their activity records."""
        assert self.backend.tracer
        self.reset()
        if self.flushes_l2 and self.backend.event_timer:
            self.backend.event_timer.flush_l2()
            self.backend.synchronize()
        with self.backend.tracer.tracing() as trace:
            for _ in range(runs):
                self.returned = None  # so that each run can reuse the memory of the last one's result
                self.returned = self.case.run()
                if self.wait:
                    self.wait(self.returned)
                self.backend.synchronize()
        return trace

    def warnings(self, median_s: float, batch: float) -> list[str]:
        return ["launch_bound"] if median_s < 2 * EVENT_OVERHEAD_S else []

    def kernels(self) -> "Launches":
        return self.trace(1).kernels

    def back_to_back(self) -> Timer:
        timer = WallTimer(self.case, self.backend, self.clock)
        timer.wait = self.wait
        return timer


class _DeviceTimer(Timer):
    """Times with CUDA events around work that was queued on a blocked stream, which excludes launch delays."""

    uses_device_clock = True
    replay: GraphReplay

    def __init__(self, case: Case, backend: Backend, clock: Clock, replay: GraphReplay) -> None:
        super().__init__(case, backend, clock)
        self.replay = replay

    def warnings(self, median_s: float, batch: float) -> list[str]:
        return ["launch_bound"] if median_s < max(self.replay.launch_s, 2 * EVENT_OVERHEAD_S) else []

    def kernels(self) -> "Launches | None":
        self.reset()
        if self.flushes_l2:
            self.replay.event_timer.flush_l2()
        return self.replay.kernels()

    def back_to_back(self) -> Timer:
        return HotTimer(self.case, self.backend, self.clock, self.replay)

    def _time_each_run(self, batch: int, flush: bool) -> Timing:
        """Time each run of the batch by itself, after a reset and an optional flush of the L2 cache."""
        began = self.clock()
        timed_s = 0.0
        for _ in range(batch):
            self.reset()
            if flush:
                self.replay.event_timer.flush_l2()
                self.backend.synchronize()
            seconds, self.returned = self.replay.time_one()
            timed_s += seconds
        return Timing(timed_s / batch, self.clock() - began)


class HotTimer(_DeviceTimer):
    """Times runs back to back in a CUDA graph. With a `reset`, which must not be timed, it times each alone."""

    name = "hot"
    shortest_sample_s = 3.1e-3  # thirteen such samples just fill the default stop.min_time

    def time_batch(self, batch: int) -> Timing:
        if self.case.reset:
            return self._time_each_run(batch, flush=False)
        timed_s, self.returned = self.replay.time_batch(batch)
        return Timing(timed_s / batch, timed_s)

    def warnings(self, median_s: float, batch: float) -> list[str]:
        between_events_s = median_s if self.case.reset else median_s * batch
        unbatched = ["unbatched"] if 0.01 * between_events_s < EVENT_OVERHEAD_S else []
        return super().warnings(median_s, batch) + unbatched


class ColdTimer(_DeviceTimer):
    """Times each run alone, after flushing the L2 cache."""

    name = "cold"
    flushes_l2 = True

    def time_batch(self, batch: int) -> Timing:
        return self._time_each_run(batch, flush=True)


class RotateTimer(_DeviceTimer):
    """Times runs back to back, each on its own copy of the data. A batch is rounded up to whole passes."""

    name = "rotate"
    shortest_sample_s = HotTimer.shortest_sample_s
    flushes_l2 = True

    def __init__(
        self, case: Case, backend: Backend, clock: Clock, replay: GraphReplay, rotation: "Rotation"
    ) -> None:
        super().__init__(case, backend, clock, replay)
        self._rotation = rotation
        self.is_memory_bound = rotation.is_memory_bound

    def time_batch(self, batch: int) -> Timing:
        began = self.clock()
        passes = math.ceil(batch / self._rotation.runs)
        seconds, self.returned = self._rotation.time_passes(passes)
        return Timing(seconds, (self.clock() - began) * batch / (passes * self._rotation.runs))
