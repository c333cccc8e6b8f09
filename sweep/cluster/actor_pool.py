"""The pool of a run's actors, which grows and shrinks with the work."""

import math

from sweep.clock import clock
from sweep.cluster.actor import Actor, ActorState
from sweep.cluster.actor_options import ActorOptions
from sweep.cluster.connect.proxy_connection import ProxyConnection
from sweep.cluster.nodes import Nodes, UnusedReason
from sweep.model.job import Source

NODE_REFRESH_INTERVAL_S = 1.0
SLOW_START_S = 10.0
MAX_STARTED_AT_ONCE = 32  # over ray:// each takes round trips, while running points wait
_STARTING = (ActorState.PENDING, ActorState.PREPARING, ActorState.OPENING)


class ActorPool:
    """Starts, parks and releases actors to match the waiting jobs and the cluster's capacity."""

    def __init__(
        self, connection: ProxyConnection, options: ActorOptions, max_busy: int | None, source: Source
    ) -> None:
        self.actors: list[Actor] = []
        self.nodes = Nodes()
        self._connection = connection
        self._options = options
        self._max_busy = max_busy or math.inf
        self._source = source
        self._refreshed_at = -math.inf

    def in_state(self, *states: ActorState) -> list[Actor]:
        return [actor for actor in self.actors if actor.state in states]

    @property
    def is_full(self) -> bool:
        """Whether the number of working actors has reached `cluster.workers`."""
        return len(self.in_state(ActorState.BUSY, ActorState.IDLE)) >= self._max_busy

    def refresh_nodes(self, force: bool = False) -> None:
        """Fetch the list of live nodes if it is due, and release the parked actors of lost nodes."""
        if not force and clock.monotonic() - self._refreshed_at < NODE_REFRESH_INTERVAL_S:
            return
        self.nodes.update(
            {node["NodeID"]: node["Resources"] for node in self._connection.call("nodes")},
            self._options.resource,
        )
        self._refreshed_at = clock.monotonic()
        for actor in self.in_state(ActorState.PARKED):
            if actor.node not in self.nodes.capacity:
                self.release(actor)

    def resize(self, demand: int) -> None:
        """Request more actors from Ray, or cancel requests. `demand` is how many more could get work."""
        if not demand:
            for actor in self.in_state(ActorState.PARKED, *_STARTING):
                self.release(actor)
            return
        busy = len(self.in_state(ActorState.BUSY, ActorState.IDLE))
        # An actor that waits for a GPU's last user to leave must not keep the work from other GPUs.
        needed = len(self._stalled(ActorState.OPENING)) + int(min(demand, self._max_busy - busy))
        room = self.nodes.usable_capacity - busy - len(self.in_state(ActorState.PARKED))
        if not (needed or self.in_state(ActorState.PENDING)):
            return
        for_existing, for_new_node = (
            self._options.for_existing_nodes(self.nodes),
            self._options.for_new_node(),
        )
        held_by_others = sum(actor.options == for_existing for actor in self._stalled(ActorState.PENDING))
        wants_new_node = for_new_node is not None and needed > room - held_by_others
        for actor in self.in_state(ActorState.PENDING):
            if actor.options != for_existing and not (wants_new_node and actor.options == for_new_node):
                self.release(actor)
        new_node_requests = [
            actor for actor in self.in_state(ActorState.PENDING) if actor.options == for_new_node
        ]
        # One request beyond the capacity stays pending: the autoscaler sees it, and a new node fills it.
        if for_new_node is None:
            room += not self._connection.is_private
        starting = len(self.in_state(*_STARTING)) - len(new_node_requests)
        wanted = [for_existing] * min(min(room, needed) - starting, MAX_STARTED_AT_ONCE)
        if for_new_node and wants_new_node and not new_node_requests:
            wanted.append(for_new_node)
        self.actors += [Actor(self._connection, options) for options in wanted]

    def _stalled(self, state: ActorState) -> list[Actor]:
        """Return the actors that have been in this state for longer than `SLOW_START_S`."""
        return [
            actor for actor in self.in_state(state) if clock.monotonic() - actor.entered_at > SLOW_START_S
        ]

    def release(self, actor: Actor) -> None:
        """Kill the actor, which frees its GPU, and remove it from the pool."""
        actor.kill()
        self.actors.remove(actor)
        self._source.remove_worker(actor)

    def park(self, actor: Actor, reason: UnusedReason, whole_node: bool = False) -> None:
        """Keep an actor on a GPU that the run will not use, so that Ray does not offer the GPU again.

        Ray can avoid a node but not a GPU, so the parked actors are released only once their whole node is
        unused.
        """
        actor.park(reason)
        self.nodes.record_gpu(actor.node, actor.gpu)
        self._source.remove_worker(actor)
        parked = [other for other in self.in_state(ActorState.PARKED) if other.node == actor.node]
        if not whole_node:
            if len(parked) < self.nodes.capacity.get(actor.node, math.inf):
                return
            reason = max(other.park_reason or reason for other in parked)
        self.nodes.avoided[actor.node] = reason
        for other in parked:
            self.release(other)

    def reopen_finished(self) -> None:
        """Make the GPUs of finished GPU groups available again, since a retry may need them."""
        self.nodes.reopen_finished()
        for actor in self.in_state(ActorState.PARKED):
            if actor.park_reason is UnusedReason.FINISHED:
                self.release(actor)
