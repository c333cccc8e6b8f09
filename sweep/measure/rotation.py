"""Timing runs back to back on copies of their data, and detecting when the copies would give a wrong time.

A pass flushes L2 and then does each run on a copy of its own, so no run finds its data in the cache, however small
a part of an allocation it reads. The first runs of a pass are its lead-in: they load the code, and fill L2 with the
dirty lines that a long series of runs would leave. The time of a pass of only those runs is subtracted, which also
removes the time of the events and of the graph's launch. The last run uses the case's own arrays.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from sweep.api.case import Case
from sweep.device.backend import Backend
from sweep.device.memory.allocations import allocations_at, regions_of
from sweep.device.timing.flushed_timer import FlushedTimer, Step
from sweep.device.timing.relocation import DataCopy
from sweep.errors import one_line
from sweep.measure.check.case_checks import CaseChecks
from sweep.measure.check.fingerprints import views_in
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.graph_replay import EVENT_OVERHEAD_S, HIGH_POWER_MIN_S, GraphReplay
from sweep.model.numbers import format_bytes

LEAD_IN_S, MAX_LEAD_IN_RUNS = 50e-6, 12
TIMED_S, MAX_TIMED_RUNS = 1.5e-3, 16
LONG_RUN_S = 2e-3  # such a run needs no lead-in and so no copies, which would change its time by under 1%
MAX_COPIES_BYTES, MAX_SHARE_OF_FREE_MEMORY = 4 * 2**30, 0.4
MAX_QUEUED_PASSES = 16
MEMORY_BOUND_RATIO = 1.25  # of a run's time after a flush to its time with the data in L2


class NotRotatableError(Exception):
    """Runs on copies of the data are impossible, or would give a wrong time. The message says why."""


class Rotation:
    """The copies of one case's data, and the graphs that run on them."""

    def __init__(
        self, case: Case, checks: CaseChecks, backend: Backend, replay: GraphReplay, first_temporary: int
    ) -> None:
        """Allocations from the serial number `first_temporary` on are `run`'s own. Raises NotRotatableError."""
        if case.reset:
            raise NotRotatableError("reset must precede every run, so runs cannot be back to back")
        self._replay, self._backend = replay, backend
        self._first_temporary = first_temporary
        self._lead_in = None
        try:
            self._timer = FlushedTimer(replay.event_timer)
            run = replay.graph(1).replay
            cached_s, flushed_s = (
                max(seconds - EVENT_OVERHEAD_S, 1e-6)
                for seconds in self._timer.time_steps([Step(run, run), Step(run)])
            )
            self.is_memory_bound = flushed_s > MEMORY_BOUND_RATIO * cached_s
            self._is_high_power = not self.is_memory_bound and cached_s >= HIGH_POWER_MIN_S
            lead_in_runs, self.runs = (0, 1) if cached_s >= LONG_RUN_S else self._count_runs(cached_s)
            self._copies = [
                DataCopy(backend.stream, first_temporary) for _ in range(lead_in_runs + self.runs - 1)
            ]
            if lead_in_runs:
                self._lead_in = replay.capture(lead_in_runs, self._move_to_copies)
                self._check_copy(self._copies[lead_in_runs - 1], checks, case.output)
                self._require_no_shared_data()
            self._pass = replay.capture(lead_in_runs + self.runs, self._move_to_copies)
        except (RuntimeError, MemoryError) as error:
            raise NotRotatableError(f"the data cannot be copied ({one_line(error)})") from error
        self._pass.replay()

    def time_passes(self, count: int) -> tuple[float, Any]:
        """Do `count` passes, and return the mean device seconds of one run and the result of the last run."""
        # Flushes draw less power than such runs and would raise the clock, so only the last pass is timed.
        if self._is_high_power:
            for _ in range(count - 1):
                self._pass.replay()
            count = 1
        steps = [Step(graph.replay) for graph in (self._lead_in, self._pass) if graph]
        times: list[float] = []
        for done in range(0, count, MAX_QUEUED_PASSES):
            times += self._timer.time_steps(steps * min(count - done, MAX_QUEUED_PASSES))
        lead_in_s = statistics.median(times[::2]) if self._lead_in else 0.0
        pass_s = statistics.fmean(times[len(steps) - 1 :: len(steps)])
        return max(pass_s - lead_in_s, 0.0) / self.runs, self._pass.returned

    def _count_runs(self, run_s: float) -> tuple[int, int]:
        """Return the numbers of untimed lead-in runs and of timed runs in a pass, for a run that takes `run_s`.

        Raise NotRotatableError if the run's data cannot be found on the GPU, or is too large to copy.
        """
        allocations = allocations_at(self._replay.graph(1).argument_words())
        regions = regions_of(one for one in allocations if one.serial < self._first_temporary)
        if not regions:
            raise NotRotatableError("no argument of run's kernels points to data in the GPU's memory")
        copy_bytes = sum(region.size for region in regions)
        room = MAX_SHARE_OF_FREE_MEMORY * self._backend.free_bytes()
        if copy_bytes > room:
            raise NotRotatableError(
                f"too little memory is free to copy the {format_bytes(copy_bytes)} that run uses"
            )
        lead_in = min(math.ceil(LEAD_IN_S / run_s), MAX_LEAD_IN_RUNS)
        timed = min(math.ceil(TIMED_S / run_s), MAX_TIMED_RUNS)
        share = min((min(room, MAX_COPIES_BYTES) / copy_bytes + 1) / (lead_in + timed), 1.0)
        return max(int(lead_in * share), 1), max(int(timed * share), 1)

    def _move_to_copies(self, runs: Sequence[Sequence[int]]) -> None:
        """Give each run its copy. A whole pass has one run more than there are copies."""
        for copy, nodes in zip(self._copies, runs, strict=False):
            copy.move(nodes)

    def _check_copy(self, copy: DataCopy, checks: CaseChecks, output: Any) -> None:
        """Do the lead-in, whose last run is on `copy`, and check that this run was independent and right."""
        assert self._lead_in
        returned = self._lead_in.returned
        checks.poison(returned)
        copy.fill()
        self._lead_in.replay()
        for view in views_in(returned if output is None else output, self._backend.xp):
            if checks.checks_output and view.is_on_device and view.data.size:
                copy.copy_back(view)
        self._backend.synchronize()
        if copy.holds_addresses():
            raise NotRotatableError("run's data holds addresses of other data, as a table of pointers does")
        try:
            checks.check_output(returned, "on a copy of the data")
        except WrongOutputError as error:
            raise NotRotatableError(one_line(error)) from None

    def _require_no_shared_data(self) -> None:
        """Raise if runs on the copies speed up a run on the original, which shows that they share data."""
        assert self._lead_in
        graph = self._replay.graph(1)
        if self._timer.gains_from_cache(graph.replay, self._lead_in.replay, graph.nodes):
            raise NotRotatableError(
                "run reads data that its kernels' arguments do not point to, such as a texture or a __device__ array"
            )
