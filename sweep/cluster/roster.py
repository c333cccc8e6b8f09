"""How many actors there are, and where."""

import math
import time

import ray

from sweep.cluster.actor import Actor, State
from sweep.cluster.nodes import Nodes, Unused
from sweep.model.job import Source

LOOK_AT_NODES_EVERY_S = 1.0
SLOW_OPENING_S = 10.0
MOST_STARTED_AT_ONCE = 32  # over ray:// each takes round trips, while running points wait
_STARTING = (State.PENDING, State.PREPARING, State.OPENING)


class Roster:
    def __init__(self, kind: str, most_busy: int | None, can_grow: bool, source: Source) -> None:
        self.actors: list[Actor] = []
        self.nodes = Nodes()
        self._kind = kind
        self._most_busy = most_busy or math.inf
        self._can_grow = can_grow
        self._source = source
        self._looked_at = -math.inf

    def that_are(self, *states: State) -> list[Actor]:
        return [actor for actor in self.actors if actor.state in states]

    @property
    def is_full(self) -> bool:
        return len(self.that_are(State.BUSY, State.IDLE)) >= self._most_busy

    def look_at_nodes(self, at_once: bool = False) -> None:
        if not at_once and time.monotonic() - self._looked_at < LOOK_AT_NODES_EVERY_S:
            return
        resource = "GPU" if self._kind == "cuda" else "CPU"
        alive = (node for node in ray.nodes() if node["Alive"])
        self.nodes.update({node["NodeID"]: int(node["Resources"].get(resource, 0)) for node in alive})
        self._looked_at = time.monotonic()
        for actor in self.that_are(State.PARKED):
            if actor.node not in self.nodes.capacity:
                self.release(actor)

    def resize(self, demand: int) -> None:
        """`demand` is the number of further actors that could be given something to do."""
        if not demand:
            for actor in self.that_are(State.PARKED, *_STARTING):
                self.release(actor)
            return
        for actor in self.that_are(State.PENDING):
            if actor.avoided_nodes != self.nodes.set_aside.keys():
                self.release(actor)
        # An actor that waits for a card's last user to leave must not keep the work from other cards.
        now = time.monotonic()
        held_up = sum(now - actor.asked_at > SLOW_OPENING_S for actor in self.that_are(State.OPENING))
        busy = len(self.that_are(State.BUSY, State.IDLE))
        # One request beyond the capacity stays pending: the autoscaler sees it, and a new node fills it.
        room = self.nodes.usable_capacity + self._can_grow - busy - len(self.that_are(State.PARKED))
        wanted = min(room, held_up + min(demand, self._most_busy - busy))
        for _ in range(min(int(wanted) - len(self.that_are(*_STARTING)), MOST_STARTED_AT_ONCE)):
            self.actors.append(Actor(self._kind, self.nodes.set_aside))

    def release(self, actor: Actor) -> None:
        actor.kill()
        self.actors.remove(actor)
        self._source.forget(actor)

    def park(self, actor: Actor, reason: Unused, whole_node: bool = False) -> None:
        """Ray can be told to avoid a node but not a card, so a card is held until its whole node is unused."""
        actor.park(reason)
        self.nodes.saw_gpu(actor.node, actor.gpu)
        self._source.forget(actor)
        parked = [other for other in self.that_are(State.PARKED) if other.node == actor.node]
        if not whole_node:
            if len(parked) < self.nodes.capacity.get(actor.node, math.inf):
                return
            reason = max(other.parked_because or reason for other in parked)
        self.nodes.set_aside[actor.node] = reason
        for other in parked:
            self.release(other)

    def reopen_finished(self) -> None:
        self.nodes.reopen_finished()
        for actor in self.that_are(State.PARKED):
            if actor.parked_because is Unused.FINISHED:
                self.release(actor)
