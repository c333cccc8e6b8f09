"""The driver's handle on one actor, which has at most one call in flight."""

import itertools
import math
import pickle
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from sweep.clock import clock
from sweep.cluster.connect.proxy_connection import ProxyConnection
from sweep.cluster.nodes import UnusedReason
from sweep.cluster.retries import Attempt
from sweep.model.columns import Row
from sweep.model.job import GpuGroup

_keys = itertools.count()


class ActorState(Enum):
    PENDING = auto()  # Ray has not placed it yet
    PREPARING = auto()  # it unpacks our code and identifies its GPU
    OPENING = auto()  # it may be waiting for the GPU's last user to leave
    BUSY = auto()
    IDLE = auto()  # the source has no job for it yet
    PARKED = auto()  # it holds a GPU that we cannot use, so that Ray does not offer it again
    DEAD = auto()  # its node is being asked whether it is alive


class Actor:
    def __init__(self, connection: ProxyConnection, options: Mapping[str, Any]) -> None:
        """`options` are Ray's: what it needs, and where it may run."""
        self._connection = connection
        self.key = next(_keys)
        self.options = options
        self.node = self.host = self.gpu = self.log = ""
        self.pid = 0
        self.identity: Row = {}
        self.gpu_group: GpuGroup = None
        self.attempt: Attempt | None = None
        self.precompile_count = 0
        self.is_fresh = True
        self.park_reason: UnusedReason | None = None
        self.death_cause: str | None = None  # Ray's account of it; None when it overran its deadline
        self.ran_s = 0.0  # until then
        connection.send("start_actor", self.key, options)
        self.call(ActorState.PENDING, "handshake")

    @property
    def has_pending_call(self) -> bool:
        return self.state not in (ActorState.IDLE, ActorState.PARKED)

    def call(self, state: ActorState, method: str, *arguments: object, limit_s: float = math.inf) -> None:
        self._connection.send("call_actor", self.key, method, pickle.dumps(arguments))
        self._enter(state, limit_s)

    def prepare(self, limit_s: float) -> None:
        self._connection.send("call_actor", self.key, "prepare", None)
        self._enter(ActorState.PREPARING, limit_s)

    def park(self, reason: UnusedReason) -> None:
        self.park_reason = reason
        self._enter(ActorState.PARKED)

    def idle(self) -> None:
        self._enter(ActorState.IDLE)

    def kill(self) -> None:
        self._connection.send("kill", self.key)

    def request_stderr_tail(self, limit_s: float) -> None:
        """Ask its node why it died or, if it overran and still lives, for its stack."""
        arguments = pickle.dumps([self.log, None if self.death_cause else self.pid])
        self._connection.send("call_on_node", self.key, self.node, "stderr_tail", arguments)
        self._enter(ActorState.DEAD, limit_s)

    def _enter(self, state: ActorState, limit_s: float = math.inf) -> None:
        self.state = state
        self.entered_at = clock.monotonic()
        self.deadline = self.entered_at + limit_s
