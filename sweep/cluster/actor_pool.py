"""The pool of a run's actors, which grows and shrinks with the work."""

import itertools
import math
from collections import Counter

from sweep.clock import clock
from sweep.cluster.actor import Actor, ActorState
from sweep.cluster.actor_options import ActorOptions
from sweep.cluster.config import RayConfig
from sweep.cluster.connect.proxy_connection import ProxyConnection
from sweep.cluster.nodes import Nodes, UnusedReason
from sweep.model.job import Source

NODE_REFRESH_INTERVAL_S = 1.0
SLOW_START_S = 10.0
EXTRA_LIMIT_S = 15.0
AVOID_NODE_S = 300.0
MAX_STARTED_AT_ONCE = 32  # over ray:// each takes round trips, while running points wait
_STARTING = (ActorState.PENDING, ActorState.PREPARING, ActorState.OPENING)


class ActorPool:
    """Starts, parks and releases actors to match the waiting jobs and the cluster's capacity."""

    def __init__(
        self, connection: ProxyConnection, options: ActorOptions, config: RayConfig, source: Source
    ) -> None:
        self.actors: list[Actor] = []
        self.nodes = Nodes()
        self._connection = connection
        self._options = options
        self._placement = config.placement
        self._max_busy = config.workers or math.inf
        self._source = source
        self._refreshed_at = -math.inf
        self.fair_share = math.inf  # the most GPUs to use while others wait
        self._extras: dict[frozenset[str], Actor] = {}  # the latest for each choice of nodes
        self._avoided_until: dict[str, float] = {}  # by node

    def in_state(self, *states: ActorState) -> list[Actor]:
        return [actor for actor in self.actors if actor.state in states]

    @property
    def is_full(self) -> bool:
        """Whether the number of working actors has reached `cluster.workers`."""
        return len(self.in_state(ActorState.BUSY, ActorState.IDLE)) >= self._max_busy

    @property
    def has_surplus(self) -> bool:
        """Whether an extra actor has taken the number of working actors above `cluster.workers`."""
        return (
            self._max_busy < math.inf
            and len(self.in_state(ActorState.BUSY, ActorState.IDLE)) > self._max_busy
        )

    @property
    def can_start_job(self) -> bool:
        return self._max_busy == math.inf or len(self.in_state(ActorState.BUSY)) < self._max_busy

    @property
    def is_starting(self) -> bool:
        """Whether a further actor is likely to be ready soon."""
        states = (
            _STARTING if self._with_room(self.nodes.usable) else (ActorState.PREPARING, ActorState.OPENING)
        )
        stalled = self._stalled(ActorState.PENDING) + self._stalled(ActorState.OPENING)
        return any(actor not in stalled for actor in self.in_state(*states))

    def _with_room(self, nodes: set[str]) -> set[str]:
        """Return those of the nodes that are usable and have a GPU that this run does not hold."""
        held = Counter(actor.node for actor in self.actors)
        return {node for node in nodes & self.nodes.usable if held[node] < self.nodes.capacity[node]}

    def refresh_nodes(self, force: bool = False) -> None:
        """Fetch the list of live nodes if it is due, and release the parked actors of lost nodes."""
        if not force and clock.monotonic() - self._refreshed_at < NODE_REFRESH_INTERVAL_S:
            return
        records = {node["NodeID"]: node for node in self._connection.call("nodes")}
        self.nodes.update({node: one["Resources"] for node, one in records.items()}, self._options.resource)
        for node, key in itertools.product(
            records, ("NodeManagerHostname", "NodeManagerAddress", "NodeName")
        ):
            if names := self._placement.exclusions(records[node][key]):
                self.nodes.excluded_names |= names
                self.nodes.avoided[node] = UnusedReason.EXCLUDED
        self._refreshed_at = clock.monotonic()
        for actor in self.in_state(ActorState.PARKED):
            if actor.node not in self.nodes.capacity:
                self.release(actor)

    def request_extra(self, nodes: set[str], since: float = -math.inf) -> bool:
        """Request one actor on these nodes, even above `cluster.workers`. Return whether one may come soon.

        A request that others' use has kept pending stays in place, and is waited for again only from `since`.
        """
        key = frozenset(self._with_room(nodes))
        if (extra := self._extras.get(key)) and extra in self.in_state(ActorState.PENDING):
            return clock.monotonic() - max(extra.entered_at, since) < EXTRA_LIMIT_S or self.is_starting
        if key and not self.is_starting:
            self._extras[key] = Actor(self._connection, self._options.for_nodes(set(key)))
            self.actors.append(self._extras[key])
        return self.is_starting

    def resize(self, demand: int, keeps_extra: bool) -> None:
        """Request more actors from Ray, or cancel requests. `demand` is how many more could get work.

        With `keeps_extra`, the actors that were requested to diagnose a failing GPU are kept.
        """
        if not demand:
            for actor in [] if keeps_extra else self.in_state(ActorState.PARKED, *_STARTING):
                self.release(actor)
            return
        busy = len(self.in_state(ActorState.BUSY, ActorState.IDLE))
        limit = min(self._max_busy, self.fair_share)
        # An actor that waits for a GPU's last user to leave must not keep the work from other GPUs.
        needed = len(self._stalled(ActorState.OPENING)) + int(max(min(demand, limit - busy), 0))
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
            is_wanted = (keeps_extra and actor in self._extras.values()) or (
                wants_new_node and actor.options == for_new_node
            )
            if actor.options != for_existing and not is_wanted:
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

    def cancel_requests_over_share(self) -> None:
        """Cancel the pending requests that would take a GPU from a user who waits."""
        excess = len(self.actors) - len(self.in_state(ActorState.PARKED)) - self.fair_share
        regular = [actor for actor in self.in_state(ActorState.PENDING) if actor not in self._extras.values()]
        for actor in regular[::-1][: int(max(excess, 0))]:
            self.release(actor)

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

    def leave_unsuitable_nodes(self) -> None:
        """Avoid for a while each node on which the run holds only GPUs of the wrong model, and others hold the rest.

        The rest are probably of that model too, and another sweep would count the parked GPUs as this run's share.
        """
        now = clock.monotonic()
        for node in [node for node, until in self._avoided_until.items() if until < now]:
            del self._avoided_until[node]
            self.nodes.avoided.pop(node, None)
        for_existing = self._options.for_existing_nodes(self.nodes)
        is_cluster_full = any(actor.options == for_existing for actor in self._stalled(ActorState.PENDING))
        if not is_cluster_full or self._placement.waits_for_every_gpu:
            return
        unsuitable = [actor for actor in self.actors if actor.park_reason is UnusedReason.OTHER_MODEL]
        suitable_nodes = {actor.node for actor in self.actors if actor not in unsuitable}
        for node in {actor.node for actor in unsuitable} - suitable_nodes:
            if self.nodes.usable - {node}:
                self.nodes.avoided[node], self._avoided_until[node] = (
                    UnusedReason.OTHER_MODEL,
                    now + AVOID_NODE_S,
                )
                for actor in (actor for actor in unsuitable if actor.node == node):
                    self.release(actor)

    def reopen_finished(self) -> None:
        """Make the GPUs of finished GPU groups available again, since a retry may need them."""
        self.nodes.reopen_finished()
        for actor in self.in_state(ActorState.PARKED):
            if actor.park_reason is UnusedReason.FINISHED:
                self.release(actor)
