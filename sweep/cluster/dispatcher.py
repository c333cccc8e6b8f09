"""The driver's loop: keep a job on every actor, and give each job its rows whatever becomes of its actor."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import ray
from ray.exceptions import RayError

from sweep.cluster import faults
from sweep.cluster.actor import Actor, State
from sweep.cluster.nodes import Unused
from sweep.cluster.retries import Attempt, Retries
from sweep.cluster.roster import Roster
from sweep.cluster.shipping import package_archive
from sweep.cluster.waiting import Waiting
from sweep.device.inventory import install_advice
from sweep.errors import SweepError, one_line
from sweep.model.columns import Row
from sweep.model.job import Job, Lane, NoJob, Record, Source
from sweep.model.messages import Answer, Outcome

if TYPE_CHECKING:
    from sweep.cluster.executor import RayExecutor

TICK_S = 0.2
PREPARE_LIMIT_S = 300.0
NODE_ANSWER_LIMIT_S = 120.0  # Ray gives up on a frozen node after about 65 s
MOST_FAILED_STARTS = 3

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, settings: "RayExecutor", scratch: str | None, source: Source, record: Record) -> None:
        """`scratch` is an embedded cluster's folder."""
        self._source = source
        self._settings = settings
        self._record = record
        self._retries = Retries()
        # Sent once, not for each actor: from a laptop the link may be slow.
        self._preparation = (
            ray.put(package_archive()),
            settings.kind,
            ray.put(dict(settings.bundles)),
            scratch,
        )
        self._is_embedded = scratch is not None
        self._roster = Roster(settings.kind, settings.workers, not self._is_embedded, source)
        self._nodes = self._roster.nodes
        self._waiting = Waiting(settings.kind, settings.placement, settings.wait_s, self._is_embedded)
        self._has_lane = not settings.placement.each

    def run(self, tick: Callable[[], None]) -> None:
        try:
            tick()
            while self._step():
                tick()
        finally:
            for actor in () if self._is_embedded else self._roster.actors:  # those go with their cluster
                with suppress(Exception):
                    actor.kill()

    def _step(self) -> bool:
        roster = self._roster
        roster.look_at_nodes()
        for actor in roster.that_are(State.IDLE):
            self._assign(actor)
        roster.resize(self._demand())
        is_working = bool(roster.that_are(State.BUSY, State.IDLE, State.DEAD))
        if not (is_working or self._demand()):
            return False
        self._waiting.check(is_working, self._nodes, roster.actors, self._unstarted())
        for actor in self._that_answered():
            self._receive(actor)
        for actor in [actor for actor in roster.actors if time.monotonic() > actor.deadline]:
            if not ray.wait([actor.call], timeout=0)[0]:
                self._fail(actor, None)
        return True

    def _that_answered(self) -> list[Actor]:
        """All of them at once, so that the cost of a step is shared when there are many."""
        calls = {actor.call: actor for actor in self._roster.actors if actor.call is not None}
        if not calls:
            time.sleep(TICK_S)
            return []
        ready, others = ray.wait(list(calls), timeout=TICK_S)
        if ready and len(others) > 1:
            ready += ray.wait(others, num_returns=len(others), timeout=0)[0]
        return [calls[call] for call in ready]

    def _demand(self) -> int:
        """The actors that could be given something to do. Under `each`, a card not yet seen is a lane."""
        unseen = max(self._nodes.unseen_gpus, not self._has_lane) if self._settings.placement.each else 0
        return self._unstarted().total() + unseen

    def _unstarted(self) -> Counter[Lane]:
        return Counter(self._source.waiting()) + self._retries.waiting()

    # ---- An actor's answers

    def _receive(self, actor: Actor) -> None:
        try:
            answer = ray.get(actor.call)
        except RayError as error:
            self._fail(actor, f"{type(error).__name__}: {error}")
            return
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

    def _placed(self, actor: Actor, hello: Mapping[str, str]) -> None:
        actor.node, actor.host, actor.gpu, actor.log = (hello[key] for key in ("node", "host", "gpu", "log"))
        self._nodes.failed_starts.pop("", None)
        if actor.node not in self._nodes.capacity:
            self._roster.look_at_nodes(at_once=True)
        actor.ask(State.PREPARING, "prepare", *self._preparation, limit_s=PREPARE_LIMIT_S)

    def _identified(self, actor: Actor, identity: Row) -> None:
        actor.identity = identity
        self._waiting.saw(identity)
        if not self._settings.placement.accepts(identity):
            self._roster.park(actor, Unused.OTHER_MODEL)
            return
        self._nodes.saw_gpu(actor.node, actor.gpu)
        actor.lane = self._settings.placement.lane(identity)
        self._source.open_lane(actor.lane)
        self._has_lane = True
        if self._unstarted()[actor.lane]:
            actor.ask(State.OPENING, "open")
        else:
            self._assign(actor)

    def _opened(self, actor: Actor) -> None:
        self._nodes.failed_starts.pop(actor.node, None)
        if self._roster.is_full:  # another took its place while it waited for the card
            self._roster.release(actor)
        else:
            self._assign(actor)

    def _broken(self, actor: Actor, failure: str, missing: str | None = None) -> None:
        problem = f"{actor.host} cannot run points: {one_line(failure)[:300]}; {install_advice(missing)}"
        self._waiting.saw_problem(problem)
        self._roster.park(
            actor, Unused.BROKEN, whole_node=missing is not None or self._settings.kind == "cpu"
        )

    def _assign(self, actor: Actor) -> None:
        attempt = self._retries.take(actor.lane, actor.is_fresh)
        job = attempt.job if attempt else self._source.ask(actor, actor.lane)
        if isinstance(job, Job):
            actor.attempt, actor.is_fresh = attempt or Attempt(job, self._record), False
            ahead = self._source.upcoming(actor, actor.lane, actor.wants_ahead)
            limit_s = job.points[0].method.timeout * (len(job.timed) + bool(ahead))
            actor.ask(State.BUSY, "measure", job.request(ahead), limit_s=limit_s)
        elif self._retries.waiting()[actor.lane]:  # for a fresh actor, which may need this card
            self._roster.release(actor)
        elif job is NoJob.WAIT:
            actor.idle()
        elif self._demand():
            self._roster.park(actor, Unused.FINISHED)
        else:
            self._roster.release(actor)

    def _measured(self, actor: Actor, answer: Answer) -> None:
        attempt = actor.attempt
        assert attempt
        for outcome in answer["outcomes"]:
            outcome["row"] |= {**actor.identity, "attempts": attempt.faults + 1}
        actor.wants_ahead = 0 if self._settings.isolate_points else answer["wants_ahead"]
        if answer["poisoned"]:
            self._retries.blame(attempt, answer["outcomes"][0], answer["printed"])
            self._roster.reopen_finished()
        else:
            attempt.record(attempt.job, answer["outcomes"][: len(attempt.job.points)], answer["printed"])
        if answer["poisoned"] or answer["leftover"] or self._settings.isolate_points:
            self._roster.release(actor)
        else:
            self._assign(actor)

    # ---- Faults

    def _fail(self, actor: Actor, error: str | None) -> None:
        """`error` is Ray's, or None when the actor's deadline has passed."""
        if actor.state is State.BUSY:
            # A crash and a lost node raise the same error, and a frozen node looks like a hang.
            actor.death, actor.ran_s = error, time.monotonic() - actor.asked_at
            actor.kill()
            self._source.forget(actor)
            actor.ask_its_node(NODE_ANSWER_LIMIT_S)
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
        self._roster.actors.remove(actor)
        started_at = datetime.now(UTC) - timedelta(seconds=actor.ran_s)
        known = {**actor.identity, "started_at": started_at, "elapsed_s": actor.ran_s}
        if last_words is None:
            log.warning("lost the node %s; its point goes back in the queue", actor.host)
            self._retries.excuse(attempt, Outcome(row=known | faults.lost_nodes_row(), metrics={}))
        else:
            row = (
                faults.crash_row(actor.death, last_words) if actor.death else faults.timeout_row(attempt.job)
            )
            self._retries.blame(attempt, Outcome(row=known | row, metrics={}))
        self._roster.reopen_finished()
