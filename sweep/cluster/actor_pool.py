"""How many actors there are, and where."""

import math

from sweep.clock import clock
from sweep.cluster.actor import Actor, State
from sweep.cluster.actor_options import ActorOptions
from sweep.cluster.connect.proxy_connection import Link
from sweep.cluster.nodes import Nodes, Unused
from sweep.model.job import Source

LOOK_AT_NODES_EVERY_S = 1.0
SLOW_START_S = 10.0
MOST_STARTED_AT_ONCE = 32  # over ray:// each takes round trips, while running points wait
_STARTING = (State.PENDING, State.PREPARING, State.OPENING)


class Roster:
    def __init__(self, link: Link, options: ActorOptions, most_busy: int | None, source: Source) -> None:
        self.actors: list[Actor] = []
        self.nodes = Nodes()
        self._link = link
        self._options = options
        self._most_busy = most_busy or math.inf
        self._source = source
        self._looked_at = -math.inf

    def that_are(self, *states: State) -> list[Actor]:
        return [actor for actor in self.actors if actor.state in states]

    @property
    def is_full(self) -> bool:
        return len(self.that_are(State.BUSY, State.IDLE)) >= self._most_busy

    def look_at_nodes(self, at_once: bool = False) -> None:
        if not at_once and clock.monotonic() - self._looked_at < LOOK_AT_NODES_EVERY_S:
            return
        self.nodes.update(
            {node["NodeID"]: node["Resources"] for node in self._link.ask("nodes")}, self._options.resource
        )
        self._looked_at = clock.monotonic()
        for actor in self.that_are(State.PARKED):
            if actor.node not in self.nodes.capacity:
                self.release(actor)

    def resize(self, demand: int) -> None:
        """Ask Ray for actors, or withdraw. `demand` is how many more could be given something to do."""
        if not demand:
            for actor in self.that_are(State.PARKED, *_STARTING):
                self.release(actor)
            return
        busy = len(self.that_are(State.BUSY, State.IDLE))
        # An actor that waits for a card's last user to leave must not keep the work from other cards.
        needed = len(self._slow(State.OPENING)) + int(min(demand, self._most_busy - busy))
        room = self.nodes.usable_capacity - busy - len(self.that_are(State.PARKED))
        if not (needed or self.that_are(State.PENDING)):
            return
        ordinary, for_new_node = self._options.ordinary(self.nodes), self._options.for_new_node()
        held_by_others = sum(actor.options == ordinary for actor in self._slow(State.PENDING))
        wants_new_node = for_new_node is not None and needed > room - held_by_others
        for actor in self.that_are(State.PENDING):
            if actor.options != ordinary and not (wants_new_node and actor.options == for_new_node):
                self.release(actor)
        asking = [actor for actor in self.that_are(State.PENDING) if actor.options == for_new_node]
        # One request beyond the capacity stays pending: the autoscaler sees it, and a new node fills it.
        if for_new_node is None:
            room += not self._link.scratch
        starting = len(self.that_are(*_STARTING)) - len(asking)
        wanted = [ordinary] * min(min(room, needed) - starting, MOST_STARTED_AT_ONCE)
        if for_new_node and wants_new_node and not asking:
            wanted.append(for_new_node)
        self.actors += [Actor(self._link, options) for options in wanted]

    def _slow(self, state: State) -> list[Actor]:
        return [
            actor for actor in self.that_are(state) if clock.monotonic() - actor.entered_at > SLOW_START_S
        ]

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
