"""Timing all the work of a `run` between two CUDA events, and detecting when that is impossible."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from sweep.device.monitoring.occupancy import Launches
    from sweep.device.timing.cuda_graph import CudaGraph, GraphEdit
    from sweep.device.timing.event_timer import EventTimer

EVENT_OVERHEAD_S = 3e-6  # what a pair of CUDA events adds to the work between them
HIGH_POWER_MIN_S = 10e-6  # a shorter run cannot draw much power
MAX_GRAPH_NODES = 200  # more would take longer to build than to replay
MAX_QUEUED_LAUNCHES = 256  # CUDA blocks the host when about a thousand wait on a stream
PROBE_RUNS, PROBE_BUDGET_S, PROBE_TRIES = 32, 0.02, 6
PROBE_MARGIN_S = 15e-6  # under half of what PROBE_RUNS empty kernels take
# After a pause in its calls to the GPU, the host sees a result later, by this share of the pause.
WAKE_UP_SHARE, MAX_WAKE_UP_S = 0.01, 40e-6
BLOCK_SLACK_S = 0.05  # added to the time for which the stream may stay blocked


class NotReplayableError(Exception):
    """Events on our stream would miss some of the work. The message says why."""


class Footprint(NamedTuple):
    """The memory that the arguments of consecutive runs point into."""

    allocated_bytes: int
    distinct_runs: int  # the number of different sets of addresses among the runs


class GraphReplay:
    """The CUDA graphs captured from one `run`, and their timing."""

    def __init__(
        self, run: Callable[[], Any], event_timer: "EventTimer", clock: Callable[[], float], wall_s: float
    ) -> None:
        """Capture `run`. `wall_s` is about what one run takes. Raises NotReplayableError."""
        from sweep.device.memory.peak_memory import PeakMemory

        self.event_timer = event_timer
        self._run = run
        self._memory = event_timer.graph_memory()
        try:
            with PeakMemory(event_timer.frameworks) as peak:
                self._graphs = {1: event_timer.capture(run, 1, self._memory)}
            self._nodes = self._graphs[1].nodes
            if not self._nodes:
                raise NotReplayableError("run launches nothing on the current stream")
            allocations, frees = self._graphs[1].count_allocations_and_frees()
            if allocations != frees:  # CUDA launches such a graph only once
                raise NotReplayableError("run does not free all that it takes from cudaMallocAsync")
            self.peak_memory_bytes = None if allocations else peak.bytes
            self.launch_s = math.inf  # the host's time for one call
            if self._has_unjoined_work(clock, wall_s):
                raise NotReplayableError(
                    "run launches work on another stream and does not join it, or another process is using the GPU"
                )
            self.launch_s += self._nodes * event_timer.submission_s  # those calls were only captured
        except NotReplayableError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]  # PyTorch adds lines of general advice
            reason = f"run synchronises or cannot be captured in a CUDA graph ({cause})"
            raise NotReplayableError(reason) from error

    def kernels(self) -> "Launches | None":
        """Return the kernel launches of one run, as the graph holds them."""
        return self._graphs[1].kernels(self.event_timer.time_kernels)

    @cached_property
    def footprint(self) -> Footprint | None:
        """The memory that the largest graph's arguments point into, or None if there is none or it is unknown."""
        from sweep.device.memory.allocations import allocations_at

        if self._nodes > MAX_GRAPH_NODES:
            return None
        runs, size = max(self._graphs), self._nodes
        graph = self._graphs[runs]

        def words_of(indices: Iterable[int]) -> set[tuple[int, ...]]:
            return {tuple(graph.argument_words(slice(run * size, (run + 1) * size))) for run in indices}

        try:
            # Most cases repeat one launch, and reading every node would take longer than timing them.
            if len(distinct := words_of({0, runs // 2, max(runs - 2, 0), runs - 1})) > 1:
                distinct = words_of(range(runs))
        except RuntimeError:
            return None
        allocations = allocations_at(word for words in distinct for word in words)
        addresses = {
            frozenset(word for word in words if any(start <= word < end for start, end, _ in allocations))
            for words in distinct
        }
        return (
            Footprint(sum(end - start for start, end, _ in allocations), len(addresses))
            if allocations
            else None
        )

    def time_one(self) -> tuple[float, Any]:
        """Return the device seconds of one run that is launched as a program would launch it, and its result."""
        if self._nodes > MAX_QUEUED_LAUNCHES:
            return self.time_batch(1)
        returned = []
        limit_s = BLOCK_SLACK_S + 10 * self.launch_s
        return self.event_timer.time_queued(lambda: returned.append(self._run()), limit_s), returned[0]

    def time_batch(self, runs: int) -> tuple[float, Any]:
        """Return the total device seconds of `runs` back to back, and the result of the last."""
        per_graph = max(1, MAX_GRAPH_NODES // self._nodes)
        whole, rest = divmod(runs, per_graph)
        graphs = [self.graph(count) for count in [per_graph] * whole + [rest] * bool(rest)]

        def enqueue() -> None:
            for graph in graphs:
                graph.replay()

        return self.event_timer.time_queued(enqueue, BLOCK_SLACK_S), graphs[-1].returned

    def graph(self, runs: int) -> "CudaGraph":
        """Return the uploaded graph of that many runs, capturing it on first use."""
        if runs not in self._graphs:
            self._graphs[runs] = self.event_timer.capture(self._run, runs, self._memory)
        self._graphs[runs].upload()
        return self._graphs[runs]

    def capture(self, runs: int, edit: "GraphEdit") -> "CudaGraph":
        """Return a new graph of that many runs, after `edit` has changed the nodes of each."""
        return self.event_timer.capture(self._run, runs, self._memory, edit)

    def _has_unjoined_work(self, clock: Callable[[], float], wall_s: float) -> bool:
        """Return whether `run` leaves work on another stream, which a capture does not include.

        Noise only adds time, so one quick try rules such work out. Another process's work can slow every try.
        """

        def timed_run() -> None:
            began = clock()
            self._run()
            self.launch_s = min(self.launch_s, clock() - began)

        runs = max(1, min(PROBE_RUNS, int(PROBE_BUDGET_S / max(wall_s, 1e-9))))
        limit_s = BLOCK_SLACK_S + 4 * runs * wall_s
        idle_s = min(self.event_timer.time_uncaptured(timed_run, 0, self._memory, limit_s) for _ in range(2))
        for _ in range(PROBE_TRIES):
            seconds = self.event_timer.time_uncaptured(timed_run, runs, self._memory, limit_s)
            wake_up_s = min(WAKE_UP_SHARE * runs * self.launch_s, MAX_WAKE_UP_S)
            if seconds <= idle_s + PROBE_MARGIN_S + wake_up_s:
                return False
        return True
