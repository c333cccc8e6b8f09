"""The driver's loop: keep an actor on every usable GPU, and a job on every actor."""

import logging
import math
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
from sweep.cluster.nodes import Nodes, Unused
from sweep.cluster.placement import Placement
from sweep.cluster.schedule import Job, Schedule
from sweep.cluster.shipping import package_archive
from sweep.cluster.waiting import Waiting
from sweep.columns import Row
from sweep.device.inventory import install_advice
from sweep.errors import SweepError, one_line
from sweep.taskfile.bundle import Bundle

TICK_S, LOOK_AT_NODES_EVERY_S = 0.2, 1.0
PREPARE_LIMIT_S = 300.0
NODE_ANSWER_LIMIT_S = 120.0  # Ray gives up on a frozen node after about 65 s
MOST_FAILED_STARTS = 3
_STARTING = (State.PENDING, State.PREPARING, State.OPENING)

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
        self._preparation = (package_archive(), settings.kind, dict(bundles), settings.scratch)
        self._actors: list[Actor] = []
        self._nodes = Nodes()
        self._looked_at = -math.inf
        self._waiting = Waiting(
            settings.kind, settings.placement, settings.wait_s, settings.scratch is not None
        )
        self._has_lane = not settings.placement.each

    def run(self, tick: Callable[[], None]) -> None:
        try:
            while self._step():
                tick()
        except (RayError, ConnectionError) as error:
            raise SweepError(
                f"lost the Ray cluster ({one_line(error)[:300]}); check it, then resume"
            ) from error
        finally:
            for actor in self._actors:
                with suppress(Exception):
                    actor.kill()

    def _step(self) -> bool:
        if time.monotonic() - self._looked_at >= LOOK_AT_NODES_EVERY_S:
            self._look_at_nodes()
        self._resize()
        is_working = bool(self._in(State.BUSY, State.DEAD))
        if not (is_working or self._demand()):
            return False
        self._waiting.check(is_working, self._nodes, self._actors, self._schedule.waiting_by_lane())
        calls = {actor.call: actor for actor in self._actors if actor.call is not None}
        if not calls:
            time.sleep(TICK_S)
        for call in ray.wait(list(calls), timeout=TICK_S)[0]:
            self._receive(calls[call])
        for actor in [actor for actor in self._actors if time.monotonic() > actor.deadline]:
            if not ray.wait([actor.call], timeout=0)[0]:
                self._fail(actor, None)
        return True

    # ---- How many actors, and where

    def _in(self, *states: State) -> list[Actor]:
        return [actor for actor in self._actors if actor.state in states]

    def _demand(self) -> int:
        """The actors that could be given something to do. Under `each`, a card not yet seen is a lane."""
        unseen = max(self._nodes.unseen_gpus, not self._has_lane) if self._settings.placement.each else 0
        return sum(self._schedule.waiting_by_lane().values()) + unseen

    def _look_at_nodes(self) -> None:
        resource = "GPU" if self._settings.kind == "cuda" else "CPU"
        alive = (node for node in ray.nodes() if node["Alive"])
        self._nodes.update({node["NodeID"]: int(node["Resources"].get(resource, 0)) for node in alive})
        self._looked_at = time.monotonic()
        for actor in self._in(State.PARKED):
            if actor.node not in self._nodes.capacity:
                self._release(actor)

    def _resize(self) -> None:
        demand = self._demand()
        if not demand:
            for actor in self._in(State.PARKED, *_STARTING):
                self._release(actor)
            return
        # One request beyond the capacity stays pending: the autoscaler sees it, and a new node fills it.
        room = self._nodes.usable_capacity + (self._settings.scratch is None)
        room -= len(self._in(State.BUSY, State.PARKED))
        if self._settings.workers:
            room = min(room, self._settings.workers - len(self._in(State.BUSY)))
        for _ in range(min(demand, room) - len(self._in(*_STARTING))):
            self._actors.append(Actor(self._settings.kind, self._nodes.set_aside))

    def _release(self, actor: Actor) -> None:
        actor.kill()
        self._actors.remove(actor)
        self._schedule.forget(actor)

    def _park(self, actor: Actor, reason: Unused, whole_node: bool = False) -> None:
        actor.park(reason)
        self._nodes.seen_gpus.setdefault(actor.node, set()).add(actor.gpu)
        parked = [other for other in self._in(State.PARKED) if other.node == actor.node]
        if whole_node or len(parked) >= self._nodes.capacity.get(actor.node, math.inf):
            reasons = [other.parked_because for other in parked if other.parked_because]
            self._nodes.set_aside[actor.node] = (
                reason if whole_node else max(reasons, key=lambda why: why.value)
            )
            for other in (*parked, *self._in(State.PENDING)):  # those requests do not avoid the node yet
                self._release(other)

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
            self._nodes.failed_starts.pop(actor.node, None)
            self._assign(actor)

    def _placed(self, actor: Actor, hello: Mapping[str, str]) -> None:
        actor.node, actor.host, actor.gpu, actor.log = (hello[key] for key in ("node", "host", "gpu", "log"))
        self._nodes.failed_starts.pop("", None)
        if actor.node not in self._nodes.capacity:
            self._look_at_nodes()
        actor.ask(State.PREPARING, "prepare", *self._preparation, limit_s=PREPARE_LIMIT_S)

    def _identified(self, actor: Actor, identity: Row) -> None:
        actor.identity = identity
        self._waiting.saw(identity)
        if not self._settings.placement.accepts(identity):
            self._park(actor, Unused.OTHER_MODEL)
            return
        self._nodes.seen_gpus.setdefault(actor.node, set()).add(actor.gpu)
        actor.lane = self._settings.placement.lane(identity)
        self._schedule.open_lane(actor.lane)
        self._has_lane = True
        if self._schedule.waiting(actor.lane):
            actor.ask(State.OPENING, "open")
        else:
            self._assign(actor)

    def _broken(self, actor: Actor, failure: str, missing: str | None = None) -> None:
        problem = f"{actor.host} cannot run points: {one_line(failure)[:300]}; {install_advice(missing)}"
        self._waiting.saw_problem(problem)
        self._park(actor, Unused.BROKEN, whole_node=missing is not None or self._settings.kind == "cpu")

    def _assign(self, actor: Actor) -> None:
        actor.job = self._schedule.take(actor, actor.lane, actor.is_fresh)
        if actor.job:
            actor.is_fresh = False
            point = actor.job.point
            actor.ask(State.BUSY, "measure", point.request(actor.job.repeat), limit_s=point.method.timeout)
        elif self._demand() and not self._schedule.waiting(actor.lane):
            self._park(actor, Unused.FINISHED)
        else:
            self._release(actor)

    def _measured(self, actor: Actor, answer: Mapping[str, Any]) -> None:
        job = actor.job
        assert job
        finished = not answer["poisoned"] or not faults.blame(job)
        attempts = job.faults + (not answer["poisoned"])
        if answer["poisoned"] or self._settings.isolate_points:
            self._release(actor)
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
            self._settle(actor, last_words=None)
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
            self._release(actor)

    def _settle(self, actor: Actor, last_words: str | None) -> None:
        """`last_words` is None when the actor's node did not answer."""
        job = actor.job
        assert job
        self._actors.remove(actor)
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
        self._nodes.reopen_finished()
        for actor in self._in(State.PARKED):
            if actor.parked_because is Unused.FINISHED:
                self._release(actor)
