"""The driver's loop: keep a job on every actor, and give each job its rows whatever becomes of its actor."""

import logging
import math
import pickle
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from sweep.clock import clock
from sweep.cluster import failure_rows
from sweep.cluster.actor import Actor, ActorState
from sweep.cluster.actor_options import ActorOptions
from sweep.cluster.actor_pool import ActorPool
from sweep.cluster.config import RayConfig
from sweep.cluster.connect.proxy_connection import ProxyConnection
from sweep.cluster.nodes import UnusedReason
from sweep.cluster.retries import Attempt, Retries
from sweep.cluster.shipping import package_archive
from sweep.cluster.wait_monitor import WaitMonitor
from sweep.device.monitoring.inventory import install_advice
from sweep.errors import SweepError, one_line
from sweep.model.columns import Row
from sweep.model.job import GpuGroup, Job, NoJob, RecordCallback, Source
from sweep.model.messages import JobResponse, Outcome

TICK_S, ASK_SOURCE_AGAIN_S = 0.2, 0.02
FRESH_ACTOR_LIMIT_S = 15.0  # after this, idle actors make room for one
PREPARE_LIMIT_S = 300.0
NODE_ANSWER_LIMIT_S = 120.0  # Ray gives up on a frozen node after about 65 s
MAX_FAILED_STARTS = 3

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, config: RayConfig, connection: ProxyConnection, source: Source, record: RecordCallback
    ) -> None:
        self._config = config
        self._connection = connection
        self._source = source
        self._record = record
        self._retries = Retries()
        self._options = ActorOptions(connection, config.address, config.kind, config.placement)
        self._pool = ActorPool(connection, self._options, config.workers, source)
        self._nodes = self._pool.nodes
        self._wait_monitor = WaitMonitor(
            config.kind, config.placement, config.wait_s, bool(connection.scratch)
        )
        self._has_gpu_group = not config.placement.each

    def run(self, tick: Callable[[], None]) -> None:
        preparation = (
            package_archive(),
            self._config.kind,
            dict(self._config.bundles),
            self._connection.scratch,
        )
        self._connection.send("put_shared", pickle.dumps(preparation))
        tick()
        while self._step():
            tick()

    def _step(self) -> bool:
        """Give out jobs, and wait a moment for answers. Returns whether there is more to do."""
        pool = self._pool
        pool.refresh_nodes()
        for actor in pool.in_state(ActorState.IDLE):
            self._assign(actor)
        demand = self._demand()
        pool.resize(demand)
        is_working = bool(pool.in_state(ActorState.BUSY, ActorState.IDLE, ActorState.DEAD))
        if not (is_working or demand):
            return False
        self._wait_monitor.check(is_working, self._nodes, pool.actors, self._unstarted())
        asked_at = clock.monotonic()  # what is overdue by then is late whatever keeps the driver afterwards
        answers = self._answers(ASK_SOURCE_AGAIN_S if pool.in_state(ActorState.IDLE) else TICK_S)
        for actor in list(pool.actors):
            answer = answers.get(actor.key)
            if isinstance(answer, bytes):
                self._receive(actor, pickle.loads(answer))
            elif answer or asked_at > actor.deadline:
                self._fail(actor, answer)
        return True

    def _answers(self, limit_s: float) -> Mapping[int, bytes | str]:
        if not any(actor.has_pending_call for actor in self._pool.actors):
            clock.sleep(limit_s)
            return {}
        answers: Mapping[int, bytes | str] = self._connection.call("poll_results", limit_s)
        return answers

    def _demand(self) -> int:
        """The actors that could be given something to do. Under `each`, a GPU not yet seen is a lane."""
        unseen = max(self._nodes.unseen_gpus, not self._has_gpu_group) if self._config.placement.each else 0
        return self._unstarted().total() + unseen

    def _unstarted(self) -> Counter[GpuGroup]:
        # A source that is still thinking may guess 0, but its lane needs an actor all the same.
        guesses = {gpu_group: max(count, 1) for gpu_group, count in self._source.waiting().items()}
        return Counter(guesses) + self._retries.waiting()

    # ---- An actor's answers

    def _receive(self, actor: Actor, answer: Any) -> None:
        if actor.state is ActorState.PENDING:
            self._placed(actor, answer)
        elif actor.state is ActorState.BUSY:
            self._measured(actor, answer)
        elif actor.state is ActorState.DEAD:
            self._resolve(actor, stderr_tail=answer)
        elif "failure" in answer:
            self._broken(actor, answer["failure"], answer["missing"])
        elif actor.state is ActorState.PREPARING:
            self._identified(actor, answer["result"])
        else:
            self._opened(actor)

    def _placed(self, actor: Actor, hello: Mapping[str, Any]) -> None:
        actor.node, actor.host, actor.gpu, actor.log = (hello[key] for key in ("node", "host", "gpu", "log"))
        actor.pid = hello["pid"]
        self._nodes.failed_starts.pop("", None)
        if actor.node not in self._nodes.capacity:
            self._pool.refresh_nodes(force=True)
        actor.prepare(PREPARE_LIMIT_S)

    def _identified(self, actor: Actor, identity: Row) -> None:
        actor.identity = identity
        self._wait_monitor.record_gpu_model(identity)
        if not self._config.placement.accepts(identity):
            self._pool.park(actor, UnusedReason.OTHER_MODEL)
            return
        self._nodes.record_gpu(actor.node, actor.gpu)
        self._options.record_wanted_gpu(self._nodes.resources.get(actor.node, {}))
        actor.gpu_group = self._config.placement.gpu_group(identity)
        self._source.add_gpu_group(actor.gpu_group)
        self._has_gpu_group = True
        if self._unstarted()[actor.gpu_group]:
            gpus = min(self._nodes.capacity.get(actor.node, 1), self._config.workers or math.inf)
            actor.call(ActorState.OPENING, "open", self._config.compilers, gpus)
        else:
            self._dismiss(actor)

    def _opened(self, actor: Actor) -> None:
        self._nodes.failed_starts.pop(actor.node, None)
        if self._pool.is_full:  # another took its place while it waited for the GPU
            self._pool.release(actor)
        else:
            self._assign(actor)

    def _broken(self, actor: Actor, failure: str, missing: str | None = None) -> None:
        problem = f"{actor.host} cannot run points: {one_line(failure)[:300]}; {install_advice(missing)}"
        self._wait_monitor.record_problem(problem)
        self._pool.park(
            actor, UnusedReason.BROKEN, whole_node=missing is not None or self._config.kind == "cpu"
        )

    def _assign(self, actor: Actor) -> None:
        attempt = self._retries.take(actor.gpu_group, actor.is_fresh)
        job = attempt.job if attempt else self._source.ask(actor, actor.gpu_group)
        if isinstance(job, Job):
            if actor.is_fresh and self._config.kind == "cuda" and not self._config.isolate_points:
                actor.precompile_count = job.first_precompile_count
            actor.attempt, actor.is_fresh = attempt or Attempt(job, self._record), False
            precompile_points = self._source.upcoming(actor, actor.gpu_group, actor.precompile_count)
            limit_s = job.points[0].method.timeout * (len(job.all_points) + bool(precompile_points))
            actor.call(ActorState.BUSY, "measure", job.request(precompile_points), limit_s=limit_s)
        elif job is NoJob.WAIT and self._retries.longest_wait_s(actor.gpu_group) < FRESH_ACTOR_LIMIT_S:
            actor.idle()
        elif self._retries.waiting()[actor.gpu_group]:  # for a fresh actor, which may need this GPU
            self._pool.release(actor)
        else:
            self._dismiss(actor)

    def _dismiss(self, actor: Actor) -> None:
        """Let go of an actor whose lane is finished."""
        if self._demand():
            self._pool.park(actor, UnusedReason.FINISHED)
        else:
            self._pool.release(actor)

    def _measured(self, actor: Actor, answer: JobResponse) -> None:
        attempt = actor.attempt
        assert attempt
        for outcome in answer["outcomes"]:
            outcome["row"] |= {**actor.identity, "attempts": attempt.failures + 1}
        actor.precompile_count = answer["precompile_count"]
        needs_fresh_process = answer["context_broken"] or answer["out_of_memory"] is not None
        if needs_fresh_process:
            self._retries.count_failure(
                attempt, answer["outcomes"][answer["out_of_memory"] or 0], answer["printed"]
            )
            self._pool.reopen_finished()
        else:
            attempt.record(attempt.job, answer["outcomes"][: len(attempt.job.points)], answer["printed"])
        if needs_fresh_process or answer["leak"] or self._config.isolate_points:
            self._pool.release(actor)
        else:
            self._assign(actor)

    # ---- Faults

    def _fail(self, actor: Actor, error: str | None) -> None:
        """Deal with a call that failed. `error` is Ray's, or None when its deadline has passed."""
        if actor.state is ActorState.BUSY:
            # A crash and a lost node raise the same error, and a frozen node looks like a hang.
            actor.death_cause, actor.ran_s = error, clock.monotonic() - actor.entered_at
            if error:  # a hung actor is killed once it has given its stack
                actor.kill()
            self._source.remove_worker(actor)
            actor.request_stderr_tail(NODE_ANSWER_LIMIT_S)
        elif actor.state is ActorState.DEAD:
            is_alive = "OutOfMemoryError" in (error or "")  # only a live node kills for that
            self._resolve(actor, stderr_tail="" if is_alive else None)
        else:
            self._failed_to_start(actor, error or f"no answer within {PREPARE_LIMIT_S:.0f} s")

    def _failed_to_start(self, actor: Actor, error: str) -> None:
        self._nodes.failed_starts[actor.node] += 1
        failures = self._nodes.failed_starts[actor.node]
        if actor.node and failures >= MAX_FAILED_STARTS:
            self._broken(actor, f"its actors die as they start ({one_line(error)[:200]})", missing="")
        elif failures >= MAX_FAILED_STARTS * max(4, self._nodes.usable_capacity):
            raise SweepError(f"Ray cannot start actors: {one_line(error)[:300]}; run `sweep doctor`")
        else:
            self._pool.release(actor)

    def _resolve(self, actor: Actor, stderr_tail: str | None) -> None:
        """Blame or excuse a dead actor's job. `stderr_tail` is None when its node did not answer."""
        attempt = actor.attempt
        assert attempt
        self._pool.release(actor)
        started_at = clock.now() - timedelta(seconds=actor.ran_s)
        known = {**actor.identity, "started_at": started_at, "elapsed_s": actor.ran_s}
        if stderr_tail is None:
            log.warning("lost the node %s; its point goes back in the queue", actor.host)
            self._retries.requeue(attempt, Outcome(row=known | failure_rows.lost_nodes_row(), metrics={}))
        else:
            row = (
                failure_rows.crash_row(actor.death_cause, stderr_tail)
                if actor.death_cause
                else failure_rows.timeout_row(attempt.job, stderr_tail)
            )
            self._retries.count_failure(attempt, Outcome(row=known | row, metrics={}))
        self._pool.reopen_finished()
