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
from sweep.cluster.actor import Actor, State
from sweep.cluster.actor_options import ActorOptions
from sweep.cluster.actor_pool import Roster
from sweep.cluster.config import RayConfig
from sweep.cluster.connect.proxy_connection import Link
from sweep.cluster.nodes import Unused
from sweep.cluster.retries import Attempt, Retries
from sweep.cluster.shipping import package_archive
from sweep.cluster.wait_monitor import Waiting
from sweep.device.monitoring.inventory import install_advice
from sweep.errors import SweepError, one_line
from sweep.model.columns import Row
from sweep.model.job import Job, Lane, NoJob, Record, Source
from sweep.model.messages import Answer, Outcome

TICK_S, ASK_SOURCE_AGAIN_S = 0.2, 0.02
FRESH_ACTOR_LIMIT_S = 15.0  # after this, idle actors make room for one
PREPARE_LIMIT_S = 300.0
NODE_ANSWER_LIMIT_S = 120.0  # Ray gives up on a frozen node after about 65 s
MOST_FAILED_STARTS = 3

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, config: RayConfig, link: Link, source: Source, record: Record) -> None:
        self._config = config
        self._link = link
        self._source = source
        self._record = record
        self._retries = Retries()
        self._options = ActorOptions(link, config.address, config.kind, config.placement)
        self._roster = Roster(link, self._options, config.workers, source)
        self._nodes = self._roster.nodes
        self._waiting = Waiting(config.kind, config.placement, config.wait_s, bool(link.scratch))
        self._has_lane = not config.placement.each

    def run(self, tick: Callable[[], None]) -> None:
        preparation = (
            package_archive(),
            self._config.kind,
            dict(self._config.bundles),
            self._link.scratch,
        )
        self._link.tell("share", pickle.dumps(preparation))
        tick()
        while self._step():
            tick()

    def _step(self) -> bool:
        """Give out jobs, and wait a moment for answers. Returns whether there is more to do."""
        roster = self._roster
        roster.look_at_nodes()
        for actor in roster.that_are(State.IDLE):
            self._assign(actor)
        demand = self._demand()
        roster.resize(demand)
        is_working = bool(roster.that_are(State.BUSY, State.IDLE, State.DEAD))
        if not (is_working or demand):
            return False
        self._waiting.check(is_working, self._nodes, roster.actors, self._unstarted())
        asked_at = clock.monotonic()  # what is overdue by then is late whatever keeps the driver afterwards
        answers = self._answers(ASK_SOURCE_AGAIN_S if roster.that_are(State.IDLE) else TICK_S)
        for actor in list(roster.actors):
            answer = answers.get(actor.key)
            if isinstance(answer, bytes):
                self._receive(actor, pickle.loads(answer))
            elif answer or asked_at > actor.deadline:
                self._fail(actor, answer)
        return True

    def _answers(self, limit_s: float) -> Mapping[int, bytes | str]:
        if not any(actor.owes_answer for actor in self._roster.actors):
            clock.sleep(limit_s)
            return {}
        answers: Mapping[int, bytes | str] = self._link.ask("answers", limit_s)
        return answers

    def _demand(self) -> int:
        """The actors that could be given something to do. Under `each`, a card not yet seen is a lane."""
        unseen = max(self._nodes.unseen_gpus, not self._has_lane) if self._config.placement.each else 0
        return self._unstarted().total() + unseen

    def _unstarted(self) -> Counter[Lane]:
        # A source that is still thinking may guess 0, but its lane needs an actor all the same.
        guesses = {lane: max(count, 1) for lane, count in self._source.waiting().items()}
        return Counter(guesses) + self._retries.waiting()

    # ---- An actor's answers

    def _receive(self, actor: Actor, answer: Any) -> None:
        if actor.state is State.PENDING:
            self._placed(actor, answer)
        elif actor.state is State.BUSY:
            self._measured(actor, answer)
        elif actor.state is State.DEAD:
            self._settle(actor, last_words=answer)
        elif "failure" in answer:
            self._broken(actor, answer["failure"], answer["missing"])
        elif actor.state is State.PREPARING:
            self._identified(actor, answer["result"])
        else:
            self._opened(actor)

    def _placed(self, actor: Actor, hello: Mapping[str, Any]) -> None:
        actor.node, actor.host, actor.gpu, actor.log = (hello[key] for key in ("node", "host", "gpu", "log"))
        actor.pid = hello["pid"]
        self._nodes.failed_starts.pop("", None)
        if actor.node not in self._nodes.capacity:
            self._roster.look_at_nodes(at_once=True)
        actor.prepare(PREPARE_LIMIT_S)

    def _identified(self, actor: Actor, identity: Row) -> None:
        actor.identity = identity
        self._waiting.saw(identity)
        if not self._config.placement.accepts(identity):
            self._roster.park(actor, Unused.OTHER_MODEL)
            return
        self._nodes.saw_gpu(actor.node, actor.gpu)
        self._options.saw_wanted_card(self._nodes.resources.get(actor.node, {}))
        actor.lane = self._config.placement.lane(identity)
        self._source.open_lane(actor.lane)
        self._has_lane = True
        if self._unstarted()[actor.lane]:
            gpus = min(self._nodes.capacity.get(actor.node, 1), self._config.workers or math.inf)
            actor.call(State.OPENING, "open", self._config.compilers, gpus)
        else:
            self._dismiss(actor)

    def _opened(self, actor: Actor) -> None:
        self._nodes.failed_starts.pop(actor.node, None)
        if self._roster.is_full:  # another took its place while it waited for the card
            self._roster.release(actor)
        else:
            self._assign(actor)

    def _broken(self, actor: Actor, failure: str, missing: str | None = None) -> None:
        problem = f"{actor.host} cannot run points: {one_line(failure)[:300]}; {install_advice(missing)}"
        self._waiting.saw_problem(problem)
        self._roster.park(actor, Unused.BROKEN, whole_node=missing is not None or self._config.kind == "cpu")

    def _assign(self, actor: Actor) -> None:
        attempt = self._retries.take(actor.lane, actor.is_fresh)
        job = attempt.job if attempt else self._source.ask(actor, actor.lane)
        if isinstance(job, Job):
            if actor.is_fresh and self._config.kind == "cuda" and not self._config.isolate_points:
                actor.wants_ahead = job.ahead_at_first
            actor.attempt, actor.is_fresh = attempt or Attempt(job, self._record), False
            ahead = self._source.upcoming(actor, actor.lane, actor.wants_ahead)
            limit_s = job.points[0].method.timeout * (len(job.timed) + bool(ahead))
            actor.call(State.BUSY, "measure", job.request(ahead), limit_s=limit_s)
        elif job is NoJob.WAIT and self._retries.longest_wait_s(actor.lane) < FRESH_ACTOR_LIMIT_S:
            actor.idle()
        elif self._retries.waiting()[actor.lane]:  # for a fresh actor, which may need this card
            self._roster.release(actor)
        else:
            self._dismiss(actor)

    def _dismiss(self, actor: Actor) -> None:
        """Let go of an actor whose lane is finished."""
        if self._demand():
            self._roster.park(actor, Unused.FINISHED)
        else:
            self._roster.release(actor)

    def _measured(self, actor: Actor, answer: Answer) -> None:
        attempt = actor.attempt
        assert attempt
        for outcome in answer["outcomes"]:
            outcome["row"] |= {**actor.identity, "attempts": attempt.faults + 1}
        actor.wants_ahead = answer["wants_ahead"]
        needs_fresh_process = answer["poisoned"] or answer["out_of_memory"] is not None
        if needs_fresh_process:
            self._retries.blame(attempt, answer["outcomes"][answer["out_of_memory"] or 0], answer["printed"])
            self._roster.reopen_finished()
        else:
            attempt.record(attempt.job, answer["outcomes"][: len(attempt.job.points)], answer["printed"])
        if needs_fresh_process or answer["leftover"] or self._config.isolate_points:
            self._roster.release(actor)
        else:
            self._assign(actor)

    # ---- Faults

    def _fail(self, actor: Actor, error: str | None) -> None:
        """Deal with a call that failed. `error` is Ray's, or None when its deadline has passed."""
        if actor.state is State.BUSY:
            # A crash and a lost node raise the same error, and a frozen node looks like a hang.
            actor.death, actor.ran_s = error, clock.monotonic() - actor.entered_at
            if error:  # a hung actor is killed once it has given its stack
                actor.kill()
            self._source.forget(actor)
            actor.ask_for_last_words(NODE_ANSWER_LIMIT_S)
        elif actor.state is State.DEAD:
            is_alive = "OutOfMemoryError" in (error or "")  # only a live node kills for that
            self._settle(actor, last_words="" if is_alive else None)
        else:
            self._failed_to_start(actor, error or f"no answer within {PREPARE_LIMIT_S:.0f} s")

    def _failed_to_start(self, actor: Actor, error: str) -> None:
        self._nodes.failed_starts[actor.node] += 1
        failures = self._nodes.failed_starts[actor.node]
        if actor.node and failures >= MOST_FAILED_STARTS:
            self._broken(actor, f"its actors die as they start ({one_line(error)[:200]})", missing="")
        elif failures >= MOST_FAILED_STARTS * max(4, self._nodes.usable_capacity):
            raise SweepError(f"Ray cannot start actors: {one_line(error)[:300]}; run `sweep doctor`")
        else:
            self._roster.release(actor)

    def _settle(self, actor: Actor, last_words: str | None) -> None:
        """Blame or excuse a dead actor's job. `last_words` is None when its node did not answer."""
        attempt = actor.attempt
        assert attempt
        self._roster.release(actor)
        started_at = clock.now() - timedelta(seconds=actor.ran_s)
        known = {**actor.identity, "started_at": started_at, "elapsed_s": actor.ran_s}
        if last_words is None:
            log.warning("lost the node %s; its point goes back in the queue", actor.host)
            self._retries.excuse(attempt, Outcome(row=known | failure_rows.lost_nodes_row(), metrics={}))
        else:
            row = (
                failure_rows.crash_row(actor.death, last_words)
                if actor.death
                else failure_rows.timeout_row(attempt.job, last_words)
            )
            self._retries.blame(attempt, Outcome(row=known | row, metrics={}))
        self._roster.reopen_finished()
