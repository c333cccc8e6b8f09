"""Putting all of a `run` between two CUDA events, or finding out that it cannot be done."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sweep.errors import one_line

if TYPE_CHECKING:
    from sweep.device.monitoring.occupancy import Launches
    from sweep.device.timing.cuda_graph import CudaGraph
    from sweep.device.timing.event_timer import EventTimer

NODES_IN_A_GRAPH = 200  # more would take longer to build than to replay
MAX_QUEUED_LAUNCHES = 256  # CUDA blocks the host when about a thousand wait on a stream
STRAY_RUNS, STRAY_BUDGET_S, STRAY_TRIES = 32, 0.02, 6
STRAY_MARGIN_S = 15e-6  # under half of what STRAY_RUNS empty kernels take
# A host that has not spoken to the GPU for a while is slower to hear from it: by this share of the while.
SLUGGISHNESS, MAX_SLUGGISH_S = 0.01, 40e-6
GATE_SLACK_S = 0.05


class NotReplayableError(Exception):
    """Events on our stream would miss some of the work. The message says why."""


class GraphReplay:
    def __init__(
        self, run: Callable[[], Any], event_timer: "EventTimer", clock: Callable[[], float], wall_s: float
    ) -> None:
        """Capture `run`. `wall_s` is about what one run takes. Raises NotReplayableError."""
        self.event_timer = event_timer
        self._run = run
        self._memory = event_timer.graph_memory()
        try:
            self._graphs = {1: event_timer.capture(run, 1, self._memory)}
            self._nodes = self._graphs[1].nodes
            if not self._nodes:
                raise NotReplayableError("run launches nothing on the current stream")
            if self._graphs[1].has_unpaired_allocations():
                raise NotReplayableError("run does not free all that it takes from cudaMallocAsync")
            self.launch_s = math.inf  # the host's time for one call
            if self._has_stray_work(clock, wall_s):
                raise NotReplayableError("run launches work on another stream and does not join it")
        except NotReplayableError:
            raise
        except Exception as error:
            reason = f"run synchronises or cannot be captured in a CUDA graph ({one_line(error)})"
            raise NotReplayableError(reason) from error

    def kernels(self) -> "Launches | None":
        return self._graphs[1].kernels()

    def time_one(self) -> tuple[float, Any]:
        """Device seconds for a run launched as a program would launch it, and what it returned."""
        if self._nodes > MAX_QUEUED_LAUNCHES:
            return self.time_batch(1)
        returned = []
        limit_s = GATE_SLACK_S + 10 * self.launch_s
        return self.event_timer.time_queued(lambda: returned.append(self._run()), limit_s), returned[0]

    def time_batch(self, runs: int) -> tuple[float, Any]:
        """Device seconds for `runs` back to back, and what the last returned."""
        per_graph = max(1, NODES_IN_A_GRAPH // self._nodes)
        whole, rest = divmod(runs, per_graph)
        graphs = [self._graph(count) for count in [per_graph] * whole + [rest] * bool(rest)]

        def enqueue() -> None:
            for graph in graphs:
                graph.replay()

        return self.event_timer.time_queued(enqueue, GATE_SLACK_S), graphs[-1].returned

    def _graph(self, runs: int) -> "CudaGraph":
        if runs not in self._graphs:
            self._graphs[runs] = self.event_timer.capture(self._run, runs, self._memory)
        self._graphs[runs].upload()
        return self._graphs[runs]

    def _has_stray_work(self, clock: Callable[[], float], wall_s: float) -> bool:
        """Look for other streams' work, which a capture lets through. Noise only adds time, so one clean try
        decides."""

        def timed_run() -> None:
            began = clock()
            self._run()
            self.launch_s = min(self.launch_s, clock() - began)

        runs = max(1, min(STRAY_RUNS, int(STRAY_BUDGET_S / max(wall_s, 1e-9))))
        limit_s = GATE_SLACK_S + 4 * runs * wall_s
        idle_s = min(self.event_timer.time_uncaptured(timed_run, 0, self._memory, limit_s) for _ in range(2))
        for _ in range(STRAY_TRIES):
            seconds = self.event_timer.time_uncaptured(timed_run, runs, self._memory, limit_s)
            sluggish_s = min(SLUGGISHNESS * runs * self.launch_s, MAX_SLUGGISH_S)
            if seconds <= idle_s + STRAY_MARGIN_S + sluggish_s:
                return False
        return True
