"""The driver's scheduling loop, which keeps every actor busy and records rows even when an actor dies."""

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
from sweep.cluster.gpu_health import GpuHealth
from sweep.cluster.nodes import UnusedReason
from sweep.cluster.retries import Attempt, Result, Retries
from sweep.cluster.sharing import Sharing
from sweep.cluster.shipping import package_archive
from sweep.cluster.wait_monitor import WaitMonitor
from sweep.device.monitoring.inventory import install_advice
from sweep.errors import SweepError, one_line
from sweep.model import units
from sweep.model.columns import Row
from sweep.model.job import GpuGroup, Job, NoJob, RecordCallback, Source
from sweep.model.messages import JobResponse, Outcome
from sweep.model.placement import is_gpu_uuid

TICK_S, ASK_SOURCE_AGAIN_S = 0.2, 0.02
FRESH_ACTOR_LIMIT_S = 15.0  # idle actors are released once a retry has waited this long for a fresh one
PREPARE_LIMIT_S = 300.0
NODE_ANSWER_LIMIT_S = 120.0  # Ray gives up on a frozen node after about 65 s
MAX_FAILED_STARTS = 3

log = logging.getLogger(__name__)


class Dispatcher:
    """Assigns a source's jobs to Ray actors, and handles the actors' responses, crashes and timeouts."""

    def __init__(
        self, config: RayConfig, connection: ProxyConnection, source: Source, record: RecordCallback
    ) -> None:
        self._config = config
        self._connection = connection
        self._source = source
        self._record = record
        self._retries = Retries()
        self._options = ActorOptions(connection, config.address, config.kind, config.placement)
        self._pool = ActorPool(connection, self._options, config, source)
        self._nodes = self._pool.nodes
        self._wait_monitor = WaitMonitor(config.kind, config.placement, config.wait_s, connection.is_private)
        self._has_gpu_group = not config.placement.each
        # With cluster.each=gpu, a failure on one GPU is the result that was asked for.
        can_move_jobs = config.kind == "cuda" and config.placement.each != "gpu"
        self._health = GpuHealth(self._pool, self._retries, can_move_jobs, self._wait_monitor.record_problem)
        self._sharing = Sharing(connection, self._pool)

    def run(self, tick: Callable[[], None]) -> None:
        """Upload the code and the tasks, then run jobs until none is left. `tick` is called after each step."""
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
        for name in self._config.placement.exclude:
            # A GPU that the run has not seen may have the UUID.
            if name not in self._nodes.excluded_names and not (is_gpu_uuid(name) and self._nodes.unseen_gpus):
                log.warning("cluster.exclude has %s, which is no host or GPU of the cluster", name)

    def _step(self) -> bool:
        """Assign jobs, wait briefly for responses and handle them. Return whether any work remains."""
        pool = self._pool
        pool.refresh_nodes()
        if self._config.kind == "cuda" and not self._connection.is_private:
            self._sharing.update()
        self._health.rank_references()
        for actor in sorted(pool.in_state(ActorState.IDLE), key=lambda actor: actor.entered_at):
            self._assign(actor)
        if self._health.gpu_groups:
            self._health.advance(self._waiting_jobs())
        demand, is_diagnosing = self._demand(), bool(self._health.gpu_groups)
        pool.resize(demand, keeps_extra=self._health.needs_extra_actor)
        is_working = is_diagnosing or bool(pool.in_state(ActorState.BUSY, ActorState.IDLE, ActorState.DEAD))
        if not (is_working or demand):
            return False
        if not is_working and self._may_skip_unseen_gpus():
            log.warning(
                "others hold %s that this run never saw, so it may have left out a model; "
                "cluster.each=model waits for every GPU",
                units.count(self._nodes.unseen_gpus, "GPU"),
            )
            return False
        self._wait_monitor.check(is_working, self._nodes, pool.actors, self._waiting_jobs())
        polled_at = clock.monotonic()  # a later delay in the driver must not count as a timeout
        results = self._poll_results(ASK_SOURCE_AGAIN_S if pool.in_state(ActorState.IDLE) else TICK_S)
        for actor in list(pool.actors):
            response = results.get(actor.key)
            if isinstance(response, bytes):
                self._receive(actor, pickle.loads(response))
            elif response or polled_at > actor.deadline:
                self._on_failed_call(actor, response)
        return True

    def _poll_results(self, limit_s: float) -> Mapping[int, bytes | str]:
        """Wait up to `limit_s` for calls to finish, and return their results by actor key."""
        if not any(actor.has_pending_call for actor in self._pool.actors):
            clock.sleep(limit_s)
            return {}
        results: Mapping[int, bytes | str] = self._connection.call("poll_results", limit_s)
        return results

    def _demand(self) -> int:
        """Count the further actors that could get work. With `cluster.each`, each unseen GPU adds one."""
        unseen = max(self._nodes.unseen_gpus, not self._has_gpu_group) if self._config.placement.each else 0
        return self._waiting_jobs().total() + unseen

    def _may_skip_unseen_gpus(self) -> bool:
        """Return whether a search has finished on every model that it has seen, and others hold the unseen GPUs."""
        if self._config.placement.waits_for_every_gpu or self._connection.is_private:
            return False
        return self._has_gpu_group and not self._waiting_jobs() and not self._pool.is_starting

    def _waiting_jobs(self) -> Counter[GpuGroup]:
        """Count the jobs that wait for an actor in each GPU group, including retries."""
        # A source with no job ready may estimate 0, but its GPU group still needs an actor.
        jobs = self._retries.waiting()
        for gpu_group, count in self._source.waiting().items():
            jobs[gpu_group] += max(count, 1)
        return jobs

    # ---- Responses

    def _receive(self, actor: Actor, response: Any) -> None:
        """Pass an actor's response to the handler for the actor's current state."""
        if actor.state is ActorState.PENDING:
            self._on_placed(actor, response)
        elif actor.state is ActorState.BUSY:
            self._on_measured(actor, response)
        elif actor.state is ActorState.DEAD:
            self._resolve(actor, *response)
        elif "failure" in response:
            self._on_broken(actor, response["failure"], response["missing"])
        elif actor.state is ActorState.PREPARING:
            self._on_identified(actor, response["result"])
        else:
            self._on_opened(actor)

    def _on_placed(self, actor: Actor, handshake: Mapping[str, Any]) -> None:
        """Record where Ray placed the actor, and tell it to prepare."""
        actor.node, actor.host, actor.gpu, actor.log = (
            handshake[key] for key in ("node", "host", "gpu", "log")
        )
        actor.pid = handshake["pid"]
        self._nodes.failed_starts.pop("", None)
        if actor.node not in self._nodes.capacity:
            self._pool.refresh_nodes(force=True)
        actor.prepare(PREPARE_LIMIT_S)

    def _on_identified(self, actor: Actor, identity: Row) -> None:
        """Record which GPU the actor has, and open that GPU if there are jobs for it."""
        actor.identity = identity
        if names := self._config.placement.exclusions(actor.host, identity.get("gpu_uuid", "")):
            self._nodes.excluded_names |= names
            self._pool.park(actor, UnusedReason.EXCLUDED)
            return
        self._wait_monitor.record_gpu_model(identity)
        if not self._config.placement.accepts(identity):
            self._pool.park(actor, UnusedReason.OTHER_MODEL)
            return
        if self._health.is_faulty(actor):
            self._pool.park(actor, UnusedReason.BROKEN)
            return
        self._nodes.record_gpu(actor.node, actor.gpu)
        self._options.record_wanted_gpu(self._nodes.resources.get(actor.node, {}))
        actor.gpu_group = self._config.placement.gpu_group(identity)
        self._source.add_gpu_group(actor.gpu_group)
        self._has_gpu_group = True
        if self._waiting_jobs()[actor.gpu_group] or actor.gpu_group in self._health.gpu_groups:
            gpus = min(self._nodes.capacity.get(actor.node, 1), self._config.workers or math.inf)
            actor.call(ActorState.OPENING, "open", self._config.compilers, gpus)
        else:
            self._retire(actor)

    def _on_opened(self, actor: Actor) -> None:
        """Give a job to an actor that has opened its GPU, unless enough actors are working."""
        self._nodes.failed_starts.pop(actor.node, None)
        if self._health.gpu_groups:  # the next step may choose it for a trial
            actor.idle()
        elif self._pool.is_full:  # another took its place while it waited for the GPU
            self._pool.release(actor)
        else:
            self._assign(actor)

    def _on_broken(self, actor: Actor, failure: str, missing: str | None = None) -> None:
        """Stop using the actor's GPU, or its whole node if `missing` is set or the run is on the CPU."""
        where = f"{uuid} on {actor.host}" if (uuid := actor.identity.get("gpu_uuid")) else actor.host
        problem = f"{where} cannot run points: {one_line(failure)[:300]}; {install_advice(missing)}"
        self._wait_monitor.record_problem(problem)
        self._pool.park(
            actor, UnusedReason.BROKEN, whole_node=missing is not None or self._config.kind == "cpu"
        )

    def _assign(self, actor: Actor) -> None:
        """Give the actor its next job, unless its GPU should be left, given back or kept waiting."""
        pool, health = self._pool, self._health
        actor.idle()
        if health.is_faulty(actor):
            pool.park(actor, UnusedReason.BROKEN)
        elif pool.has_surplus and not health.needs_extra_actor:
            pool.release(actor)
        elif self._sharing.is_owed(actor) and not health.needs(actor):
            self._sharing.give_back(actor)
        elif pool.can_start_job:
            attempt = self._next_attempt(actor)
            if isinstance(attempt, Attempt):
                self._start(actor, attempt)
            elif not health.is_paused(actor):
                self._on_no_job(actor, attempt)

    def _next_attempt(self, actor: Actor) -> Attempt | NoJob:
        """Return a trial for the actor's GPU, or else a retry, or else a new job."""
        if trial := self._health.take_trial(actor, has_no_job=False):
            return trial
        job: Job | NoJob = NoJob.WAIT
        if not self._health.is_paused(actor):
            if retry := self._retries.take(actor.gpu_group, actor.is_fresh):
                return retry
            job = self._source.ask(actor, actor.gpu_group)
        if isinstance(job, Job):
            return Attempt(job, self._record, is_new=True)
        return self._health.take_trial(actor, has_no_job=True) or job

    def _start(self, actor: Actor, attempt: Attempt) -> None:
        """Send an attempt to the actor, or replace the actor if a trial needs a new process on its GPU."""
        if attempt.failures and not actor.is_fresh:
            self._health.cancel_trial(attempt)
            self._pool.release(actor)
            return
        job, actor.attempt = attempt.job, attempt
        is_repeat, attempt.is_new = not attempt.is_new, False
        request = actor.request(job, self._source, is_last_job=self._config.isolate_points or is_repeat)
        actor.precompiles = bool(request["precompile_points"])
        limit_s = job.points[0].method.timeout * (len(job.all_points) + actor.precompiles)
        actor.call(ActorState.BUSY, "measure", request, limit_s=limit_s)

    def _on_no_job(self, actor: Actor, reason: NoJob) -> None:
        """Keep an actor idle if it may get a job or a trial, and otherwise park or release it."""
        may_get_job = reason is NoJob.WAIT or actor.gpu_group in self._health.gpu_groups
        if may_get_job and self._retries.longest_wait_s(actor.gpu_group) < FRESH_ACTOR_LIMIT_S:
            return
        if self._retries.waiting()[actor.gpu_group]:  # a retry's fresh actor may need this GPU
            self._pool.release(actor)
        else:
            self._retire(actor)

    def _retire(self, actor: Actor) -> None:
        """Release an actor whose GPU group is finished, or park it while other groups have work."""
        if self._demand():
            self._pool.park(actor, UnusedReason.FINISHED)
        else:
            self._pool.release(actor)

    def _on_measured(self, actor: Actor, response: JobResponse) -> None:
        """Record or retry a finished job, then reuse the actor unless its process must be replaced."""
        attempt = actor.attempt
        assert attempt
        actor.record_response(response)
        actor.is_gpu_awaited = response.get("is_gpu_awaited", False)
        actor.label_rows(response["outcomes"], attempt.failures + 1, response["printed"])
        needs_fresh_process = response["context_broken"] or response["out_of_memory"] is not None
        if needs_fresh_process:
            outcomes = [response["outcomes"][response["out_of_memory"] or 0]]
            self._pool.reopen_finished()
        else:
            outcomes = response["outcomes"][: len(attempt.job.points)]
        is_out_of_memory = response["out_of_memory"] is not None
        result = Result(
            outcomes, response["printed"], needs_fresh_process, may_follow_process=is_out_of_memory
        )
        self._health.report(actor, attempt, result)
        if needs_fresh_process or response["leak"] or self._config.isolate_points:
            self._pool.release(actor)
        elif self._health.gpu_groups:  # under cluster.workers, an actor that waits with a trial goes first
            actor.idle()
        else:
            self._assign(actor)

    # ---- Failures

    def _on_failed_call(self, actor: Actor, error: str | None) -> None:
        """Handle a failed call to an actor. `error` is Ray's error, or None after a timeout."""
        if actor.state is ActorState.BUSY:
            # A crash and a lost node raise the same error, and a frozen node looks like a hang.
            actor.death_cause, actor.ran_s = error, clock.monotonic() - actor.entered_at
            if error:  # a hung actor is killed once it has given its stack
                actor.kill()
            self._source.remove_worker(actor)
            actor.request_last_output(NODE_ANSWER_LIMIT_S)
        elif actor.state is ActorState.DEAD:
            is_alive = "OutOfMemoryError" in (error or "")  # only a live node kills a task for memory
            self._resolve(actor, stderr_tail="" if is_alive else None)
        else:
            self._on_failed_start(actor, error or f"no answer within {PREPARE_LIMIT_S:.0f} s")

    def _on_failed_start(self, actor: Actor, error: str) -> None:
        """Replace an actor that failed to start. Give up on its node, or the run, if that repeats."""
        self._nodes.failed_starts[actor.node] += 1
        failures = self._nodes.failed_starts[actor.node]
        if actor.node and failures >= MAX_FAILED_STARTS:
            self._on_broken(actor, f"its actors die as they start ({one_line(error)[:200]})", missing="")
        elif failures >= MAX_FAILED_STARTS * max(4, self._nodes.usable_capacity):
            raise SweepError(f"Ray cannot start actors: {one_line(error)[:300]}; run `sweep doctor`")
        else:
            self._pool.release(actor)

    def _resolve(self, actor: Actor, stderr_tail: str | None, printed: str = "") -> None:
        """Count a failure against a dead actor's job, or requeue the job if the node was lost.

        `stderr_tail` is None when the node did not answer.
        """
        attempt = actor.attempt
        assert attempt
        self._pool.release(actor)
        started_at = clock.now() - timedelta(seconds=actor.ran_s)
        outcome = Outcome(row={"started_at": started_at, "elapsed_s": actor.ran_s}, metrics={})
        if stderr_tail is None:
            log.warning("lost the node %s; its point goes back in the queue", actor.host)
            outcome["row"] |= failure_rows.lost_nodes_row()
            actor.label_rows([outcome], max(attempt.failures, 1))
            if not self._health.cancel_trial(attempt):
                self._retries.requeue(attempt, outcome)
        else:
            has_ended_itself = failure_rows.reached_time_limit(stderr_tail)
            outcome["row"] |= (
                failure_rows.crash_row(actor.death_cause, stderr_tail)
                if actor.death_cause and not has_ended_itself
                else failure_rows.timeout_row(attempt.job, stderr_tail)
            )
            actor.label_rows([outcome], attempt.failures + 1, printed)
            # A hang is not worth a second timeout, unless it may have come from precompiling another point.
            is_final = has_ended_itself or not (actor.death_cause or actor.precompiles)
            self._health.report(actor, attempt, Result([outcome], printed, True, is_final))
        self._pool.reopen_finished()
