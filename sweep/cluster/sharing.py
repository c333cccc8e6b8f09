"""Giving GPUs back between jobs while other users of the cluster wait for them."""

import functools
import logging
import math
import operator
from collections import Counter, defaultdict, deque
from dataclasses import replace

from sweep.clock import clock
from sweep.cluster.actor import Actor, ActorState
from sweep.cluster.actor_pool import ActorPool
from sweep.cluster.connect.proxy_connection import ProxyConnection
from sweep.cluster.fair_share import Grant, OwnGpus, Request, Usage, plan_grants
from sweep.cluster.nodes import UnusedReason

READ_INTERVAL_S, MAX_AGE_S = 2.0, 5.0
READINGS = 3  # Ray's figures lag, so a request counts once this many readings in a row have shown it
LAG_S = 6.0  # until Ray's figures show a GPU that was given back
UNUSED_LIMIT_S = 15.0  # a request that leaves free GPUs unused this long is waiting for something else
RETRY_UNFIT_S = 600.0

log = logging.getLogger(__name__)


class Sharing:
    """Watches the other users' requests, and keeps the pool to the run's fair share while they wait."""

    def __init__(self, connection: ProxyConnection, pool: ActorPool) -> None:
        self._connection = connection
        self._pool = pool
        self._owed: Counter[str] = Counter()  # GPUs to give back, by node
        self._pending: deque[Counter[Request]] = deque([Counter()], maxlen=READINGS)
        self._next_reading_at = clock.monotonic() + READ_INTERVAL_S
        self._unused_since: dict[tuple[Request, str], float] = {}
        self._unfit_until: dict[tuple[Request, str], float] = {}

    def update(self) -> None:
        """Read the cluster's state if that is due, and work out again what the run owes."""
        now, pool = clock.monotonic(), self._pool
        if now < self._next_reading_at:
            return
        self._next_reading_at = now + READ_INTERVAL_S
        pool.leave_unsuitable_nodes()
        placed = [actor for actor in pool.actors if actor.node]
        if len(placed) < 2 and pool.fair_share == math.inf:
            return
        if not (report := self._connection.call("gpu_usage", MAX_AGE_S)):
            return
        grants = self._plan(Usage.read(report), placed)
        self._track_unused(grants)
        owed_before, self._owed = self._owed, sum((grant.given for grant in grants), Counter())
        if self._owed and not owed_before:
            log.info("others wait for GPUs, so this run gives back %d", self._owed.total())
        for actor in pool.in_state(ActorState.PARKED):
            if self._owed[actor.node] and actor.park_reason is not UnusedReason.BROKEN:
                self.give_back(actor)
        kept = sum(bool(actor.node) and actor.state is not ActorState.PARKED for actor in pool.actors)
        pool.fair_share = max(kept - self._owed.total(), 1) if grants else math.inf
        pool.cancel_requests_over_share()

    def is_owed(self, actor: Actor) -> bool:
        """Return whether a working actor's GPU should go to another user."""
        is_wanted = self._owed[actor.node] or (actor.is_gpu_awaited and self._uses_over_half_of(actor.node))
        return bool(is_wanted) and self._has_peer(actor)

    def give_back(self, actor: Actor) -> None:
        """Release an actor whose GPU is owed."""
        if not self._owed[actor.node]:
            log.info("another sweep waits for a GPU on %s, so this run gives one back", actor.host)
        self._owed -= Counter([actor.node])
        self._pool.release(actor)
        self._next_reading_at = clock.monotonic() + LAG_S

    def _uses_over_half_of(self, node: str) -> bool:
        """Return whether the run works on more of the node's GPUs than a second sweep would leave it."""
        working = sum(actor.node == node for actor in self._pool.in_state(ActorState.BUSY, ActorState.IDLE))
        return working > math.ceil(self._pool.nodes.capacity.get(node, 0) / 2)

    def _has_peer(self, actor: Actor) -> bool:
        """Return whether the actor's GPU group has another working actor. Each group keeps one."""
        working = self._pool.in_state(ActorState.BUSY, ActorState.IDLE)
        return any(other is not actor and other.gpu_group == actor.gpu_group for other in working)

    def _plan(self, usage: Usage, placed: list[Actor]) -> list[Grant]:
        """Return the pending requests of other users that can start, each with the GPUs that we must give back."""
        self._pending.append(usage.pending)
        lasting = functools.reduce(operator.and_, self._pending)
        groups = defaultdict(set)
        for actor in self._pool.in_state(ActorState.BUSY, ActorState.IDLE):
            groups[actor.gpu_group].add(actor.node)
        working = Counter(actor.node for actor in placed if not actor.park_reason)
        parked = Counter(
            actor.node for actor in placed if actor.park_reason not in (None, UnusedReason.BROKEN)
        )
        own = OwnGpus(working, parked, groups.values())
        now = clock.monotonic()
        self._unfit_until = {key: until for key, until in self._unfit_until.items() if until > now}
        return plan_grants(replace(usage, pending=lasting), own, self._unfit_until)

    def _track_unused(self, grants: list[Grant]) -> None:
        """Find the requests that do not start although their GPUs are free, and stop keeping those for them."""
        now = clock.monotonic()
        # A fraction of a GPU may cost nothing only because an earlier request is owed that GPU.
        owed_on = {node for grant in grants for node in grant.given}
        unused = {(one.request, node) for one in grants if not one.nodes & owed_on for node in one.nodes}
        self._unused_since = {key: self._unused_since.get(key, now) for key in unused}
        for key, since in self._unused_since.items():
            if now - since > UNUSED_LIMIT_S:
                self._unfit_until[key] = now + RETRY_UNFIT_S
