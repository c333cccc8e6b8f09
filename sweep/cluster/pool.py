"""The driver's loop: keep a job on every actor, and give each job one row whatever becomes of its actor."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import ray
from ray.exceptions import RayError

from sweep.cluster import faults
from sweep.cluster.actor import Actor, State
from sweep.cluster.fleet import Fleet
from sweep.cluster.nodes import Unused
from sweep.cluster.placement import Placement
from sweep.cluster.schedule import Job, Schedule
from sweep.cluster.shipping import package_archive
from sweep.cluster.waiting import Waiting
from sweep.columns import Row
from sweep.device.inventory import install_advice
from sweep.errors import SweepError, one_line
from sweep.taskfile.bundle import Bundle

TICK_S = 0.2
PREPARE_LIMIT_S = 300.0
NODE_ANSWER_LIMIT_S = 120.0  # Ray gives up on a frozen node after about 65 s
MOST_FAILED_STARTS = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoolSettings:
    kind: str
    workers: int | None
    placement: Placement
    isolate_points: bool
    wait_s: float
    scratch: str | None  # of an embedded cluster


class Pool:
    def __init__(
        self,
        schedule: Schedule,
        bundles: Mapping[str, Bundle],
        settings: PoolSettings,
        record: Callable[[Job, Row, str], None],
    ) -> None:
        """`record` gets each job once, with its row and whatever the task printed."""
        self._schedule = schedule
        self._settings = settings
        self._record = record
        # Sent once, not for each actor: from a laptop the link may be slow.
        self._preparation = (
            ray.put(package_archive()),
            settings.kind,
            ray.put(dict(bundles)),
            settings.scratch,
        )
        self._is_embedded = settings.scratch is not None
        self._fleet = Fleet(settings.kind, settings.workers, not self._is_embedded, schedule)
        self._nodes = self._fleet.nodes
        self._waiting = Waiting(settings.kind, settings.placement, settings.wait_s, self._is_embedded)
        self._has_lane = not settings.placement.each

    def run(self, tick: Callable[[], None]) -> None:
        try:
            tick()
            while self._step():
                tick()
        finally:
            for actor in () if self._is_embedded else self._fleet.actors:  # those go with their cluster
                with suppress(Exception):
                    actor.kill()

    def _step(self) -> bool:
        fleet = self._fleet
        fleet.look_at_nodes()
        fleet.resize(self._demand())
        is_working = bool(fleet.that_are(State.BUSY, State.DEAD))
        if not (is_working or self._demand()):
            return False
        self._waiting.check(is_working, self._nodes, fleet.actors, self._schedule.waiting_by_lane())
        for actor in self._that_answered():
            self._receive(actor)
        for actor in [actor for actor in fleet.actors if time.monotonic() > actor.deadline]:
            if not ray.wait([actor.call], timeout=0)[0]:
                self._fail(actor, None)
        return True

    def _that_answered(self) -> list[Actor]:
        """All of them at once, so that the cost of a step is shared when there are many."""
        calls = {actor.call: actor for actor in self._fleet.actors if actor.call is not None}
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
        return sum(self._schedule.waiting_by_lane().values()) + unseen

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
            self._fleet.look_at_nodes(at_once=True)
        actor.ask(State.PREPARING, "prepare", *self._preparation, limit_s=PREPARE_LIMIT_S)

    def _identified(self, actor: Actor, identity: Row) -> None:
        actor.identity = identity
        self._waiting.saw(identity)
        if not self._settings.placement.accepts(identity):
            self._fleet.park(actor, Unused.OTHER_MODEL)
            return
        self._nodes.saw_gpu(actor.node, actor.gpu)
        actor.lane = self._settings.placement.lane(identity)
        self._schedule.open_lane(actor.lane)
        self._has_lane = True
        if self._schedule.waiting(actor.lane):
            actor.ask(State.OPENING, "open")
        else:
            self._assign(actor)

    def _opened(self, actor: Actor) -> None:
        self._nodes.failed_starts.pop(actor.node, None)
        if self._fleet.is_full:  # another took its place while it waited for the card
            self._fleet.release(actor)
        else:
            self._assign(actor)

    def _broken(self, actor: Actor, failure: str, missing: str | None = None) -> None:
        problem = f"{actor.host} cannot run points: {one_line(failure)[:300]}; {install_advice(missing)}"
        self._waiting.saw_problem(problem)
        self._fleet.park(actor, Unused.BROKEN, whole_node=missing is not None or self._settings.kind == "cpu")

    def _assign(self, actor: Actor) -> None:
        actor.job = self._schedule.take(actor, actor.lane, actor.is_fresh)
        if actor.job:
            actor.is_fresh = False
            point = actor.job.point
            actor.ask(State.BUSY, "measure", point.request(actor.job.repeat), limit_s=point.method.timeout)
        elif self._demand() and not self._schedule.waiting(actor.lane):
            self._fleet.park(actor, Unused.FINISHED)
        else:
            self._fleet.release(actor)

    def _measured(self, actor: Actor, answer: Mapping[str, Any]) -> None:
        job = actor.job
        assert job
        finished = not answer["poisoned"] or not faults.blame(job)
        attempts = job.faults + (not answer["poisoned"])
        if answer["poisoned"] or self._settings.isolate_points:
            self._fleet.release(actor)
        else:
            self._assign(actor)  # before the row is handled, so that the card does not wait for that
        if finished:
            self._record(job, {**actor.identity, **answer["row"], "attempts": attempts}, answer["printed"])
        else:
            self._put_back(job)

    # ---- Faults

    def _fail(self, actor: Actor, error: str | None) -> None:
        """`error` is Ray's, or None when the actor's deadline has passed."""
        if actor.state is State.BUSY:
            # A crash and a lost node raise the same error, and a frozen node looks like a hang.
            actor.death, actor.ran_s = error, time.monotonic() - actor.asked_at
            actor.kill()
            self._schedule.forget(actor)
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
            self._fleet.release(actor)

    def _settle(self, actor: Actor, last_words: str | None) -> None:
        """`last_words` is None when the actor's node did not answer."""
        job = actor.job
        assert job
        self._fleet.actors.remove(actor)
        if last_words is None:
            log.warning("lost the node %s; its point goes back in the queue", actor.host)
            row = None if faults.excuse(job) else faults.lost_nodes_row(job)
        elif faults.blame(job):
            row = None
        else:
            row = (
                faults.timeout_row(job) if actor.death is None else faults.crash_row(actor.death, last_words)
            )
        if row is None:
            self._put_back(job)
        else:
            times = {
                "started_at": datetime.now(UTC) - timedelta(seconds=actor.ran_s),
                "elapsed_s": actor.ran_s,
            }
            self._record(job, {**actor.identity, **row, **times, "attempts": max(job.faults, 1)}, "")

    def _put_back(self, job: Job) -> None:
        self._schedule.put_back(job)
        self._fleet.reopen_finished()
