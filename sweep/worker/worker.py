"""One device, serving jobs one at a time. What goes in and comes out is plain data."""

import gc
import math
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

from sweep.clock import clock
from sweep.device.backend import Backend
from sweep.device.memory.input_cache import InputCache
from sweep.model.columns import Row
from sweep.model.messages import Answer, Outcome, PointRequest, Request
from sweep.model.status import Status
from sweep.model.warnings import warn
from sweep.taskfile.loading.bundle import Bundle
from sweep.worker.cleanup import JobImports, Leftovers, adopt_orphans
from sweep.worker.compile_limits import CompileLimits
from sweep.worker.core_lock import timing_on_host
from sweep.worker.gpu_lock import holding_gpu
from sweep.worker.job_runner import Contest
from sweep.worker.output_capture import Catching, Passing, bounded
from sweep.worker.point_run import Entrant, Stage, rehearse
from sweep.worker.precompiler import CompileAhead

CACHE_SHARE_OF_MEMORY, MOST_CACHE_BYTES = 0.25, 8 * 2**30
COOLS_DOWN_IN_S, WITH_ITS_CLOCKS_IN_S = 0.1, 1.5  # the second, while they are as high as they were
HELPER_BYTES = 4 * 2**30  # of the card's memory, set aside for each helper that compiles ahead


def make_backend(kind: str) -> Backend:
    if kind == "cpu":
        return Backend()
    from sweep.device.cuda import CudaBackend

    return CudaBackend()


class Worker:
    def __init__(
        self,
        kind: str,
        bundles: Mapping[str, Bundle],
        scratch: Path,
        beside_driver: bool,
        is_inline: bool = False,
    ) -> None:
        """Identify the card without opening it, so that the driver can still turn it down."""
        self._backend = make_backend(kind)
        self.identity = {**self._backend.identity(), "host": socket.gethostname()}
        self._sources = (bundles, scratch, beside_driver)
        self._is_inline = is_inline
        self._opened = ExitStack()
        self._repeat = 0
        self._points_run = 0
        self._last_timed: tuple[str, float, Row] = ("", -math.inf, {})  # the task, when, and its row
        self._leftover: str | None = None

    def open(
        self, compilers: int | None = None, gpus: int = 1, on_turn: Callable[[int], None] | None = None
    ) -> None:
        """Take the card and import the tasks.

        The node's compiling processes, at most `compilers`, are shared between its `gpus`. `on_turn` is told the
        place in its job of the point about to run.
        """
        backend = self._backend
        self._ahead = CompileAhead((backend.kind, *self._sources), CompileLimits(compilers, gpus))
        if uuid := self.identity.get("gpu_uuid"):
            self._opened.enter_context(holding_gpu(uuid))
        backend.open()
        self._opened.enter_context(closing(backend))
        self._opened.callback(self._ahead.dismiss)
        cache = InputCache(
            min(int(CACHE_SHARE_OF_MEMORY * backend.properties.memory_bytes), MOST_CACHE_BYTES)
        )
        imports = self._opened.enter_context(closing(JobImports(backend.settings)))
        self._stage = Stage(backend, cache, *self._sources)
        self._stage.on_turn = on_turn
        imports.standing_variables = self._stage.standing_variables
        self._opened.callback(self._give_back_memory)
        self._output = Passing() if self._is_inline else Catching()
        self._leftovers = Leftovers(backend, imports)
        if not self._is_inline:
            adopt_orphans()
        gc.freeze()  # so that the collection after each point looks only at that point's objects

    def close(self) -> None:
        """Leave the process as it was, and the card to others."""
        self._opened.close()

    def measure(self, job: Request) -> Answer:
        stage = self._stage
        if job["ahead"] and self._backend.kind == "cuda":
            self._compile_ahead(job)
        started_at, began = clock.now(), clock.perf_counter()
        if job["repeat"] != self._repeat:  # a repeat is worth little on the same allocations
            self._repeat = job["repeat"]
            stage.cache.clear()
            self._backend.release_memory()
        contest = Contest(job, stage, self._card_is_warm, self._dismiss_helpers)
        with ExitStack() as stack:
            stack.enter_context(self._output.catching())
            if self._backend.kind == "cuda":
                stack.enter_context(self._ahead.watching(contest.entrants))
                if any(point["timer"] == "wall" for point in job["points"]):
                    stack.enter_context(timing_on_host())
            stack.callback(stage.leave)
            contest.run()
        self._points_run += len(contest.entrants)
        if (first := contest.entrants[0]).row and first.row["status"] == Status.OK:
            self._last_timed = (first.name, clock.monotonic(), first.row)
        times = {"started_at": started_at, "elapsed_s": clock.perf_counter() - began}
        copies = {entrant.name: stage.tasks[entrant.name] for entrant in contest.entrants}
        provenance = {name: copy.provenance(copies.values()) for name, copy in copies.items()}
        return Answer(
            outcomes=[
                self._outcome(entrant, times | provenance[entrant.name]) for entrant in contest.entrants
            ],
            printed=self._output.take(),
            poisoned=contest.poisoned,
            out_of_memory=contest.out_of_memory if self._points_run > 1 else None,
            leftover=None if contest.poisoned else self._clear_up(),
            wants_ahead=self._ahead.wanted,
        )

    def _outcome(self, entrant: Entrant, more: Row) -> Outcome:
        assert entrant.row
        row = entrant.row | more | {"status": entrant.row["status"].value}
        if self._leftover and row["status"] == Status.OK:
            warn(row, "leftover", f"an earlier point left {self._leftover}")
        if row.get("message"):
            row["message"] = bounded(self._stage.tasks[entrant.name].with_original_paths(row["message"]))
        return Outcome(row=row, metrics=entrant.metrics)

    def _clear_up(self) -> str | None:
        leftover = self._leftovers.clear()
        self._stage.forget_settings()
        self._leftover = leftover
        for child in () if self._is_inline or not leftover else self._leftovers.stray_children():
            with suppress(psutil.Error):  # they would outlive this process, which is about to be replaced
                for process in (*child.children(recursive=True), child):
                    process.kill()
        return leftover

    def _card_is_warm(self, task: str) -> bool:
        last_task, last_time, row = self._last_timed
        idle_s, monitor = clock.monotonic() - last_time, self._backend.monitor
        if not monitor or last_task != task or idle_s > WITH_ITS_CLOCKS_IN_S:
            return False
        return idle_s < COOLS_DOWN_IN_S or monitor.has_clocks_of(row)

    def _compile_ahead(self, job: Request) -> None:
        monitor = self._backend.monitor
        can_open_contexts = monitor and monitor.admits_other_processes()
        room = self._backend.free_bytes() // HELPER_BYTES if can_open_contexts else 0
        with self._changing_helpers():
            self._ahead.rehearse([*job["points"], *job["ahead"]], room, self._rehearse_here)

    def _rehearse_here(self, point: PointRequest) -> None:
        with self._output.catching():
            if not rehearse(point, self._stage):
                self._stage.cache.clear()  # a faulty kernel may have written into the shared inputs
        self._output.take()

    def _dismiss_helpers(self) -> bool:
        with self._changing_helpers():
            return self._ahead.dismiss()

    @contextmanager
    def _changing_helpers(self) -> Iterator[None]:
        """Keep the helpers and their memory from being taken for strangers, or for a job's leftovers."""
        with self._leftovers.excusing_memory():
            yield
        if self._backend.monitor:
            self._backend.monitor.own_processes = 1 + len(self._ahead.helpers)
        self._leftovers.accept(helper.pid for helper in self._ahead.helpers.values())

    def _give_back_memory(self) -> None:
        self._stage.cache.clear()
        gc.unfreeze()
        with suppress(Exception):  # the context may be broken
            self._backend.release_memory()
