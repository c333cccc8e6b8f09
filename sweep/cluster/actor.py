"""The driver's handle for one Ray actor."""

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
from sweep.model.worker_state import WorkerState

_keys = itertools.count()


class ActorState(Enum):
    """The stages in the life of an actor."""

    PENDING = auto()  # Ray has not placed it yet
    PREPARING = auto()  # it unpacks our code and identifies its GPU
    OPENING = auto()  # it may be waiting for the GPU's last user to leave
    BUSY = auto()
    IDLE = auto()  # the source has no job for it yet
    PARKED = auto()  # it holds a GPU that we cannot use, so that Ray does not offer it again
    DEAD = auto()  # the driver is checking whether its node is alive


class Actor(WorkerState):
    """A handle that starts one Ray actor and tracks its state. At most one call is pending at a time."""

    def __init__(self, connection: ProxyConnection, options: Mapping[str, Any]) -> None:
        """Ask Ray to start an actor. `options` are Ray's options for its resources and allowed nodes."""
        super().__init__()
        self._connection = connection
        self.key = next(_keys)
        self.options = options
        self.node = self.host = self.gpu = self.log = ""
        self.pid = 0
        self.attempt: Attempt | None = None
        self.park_reason: UnusedReason | None = None
        self.death_cause: str | None = None  # Ray's error, or None after a timeout
        self.precompiles = False  # whether its job begins by precompiling other points
        self.is_gpu_awaited = False  # by a sweep that is on its node but not in its cluster
        self.ran_s = 0.0  # how long its job had run when it died or timed out
        connection.send("start_actor", self.key, options)
        self.call(ActorState.PENDING, "handshake")

    @property
    def has_pending_call(self) -> bool:
        return self.state not in (ActorState.IDLE, ActorState.PARKED)

    def call(self, state: ActorState, method: str, *arguments: object, limit_s: float = math.inf) -> None:
        """Call a method of the actor without waiting, and enter `state` with a deadline of `limit_s`."""
        self._connection.send("call_actor", self.key, method, pickle.dumps(arguments))
        self._enter(state, limit_s)

    def prepare(self, limit_s: float) -> None:
        """Tell the actor to unpack sweep's code and identify its GPU."""
        self._connection.send("call_actor", self.key, "prepare", None)
        self._enter(ActorState.PREPARING, limit_s)

    def park(self, reason: UnusedReason) -> None:
        """Mark the actor as holding a GPU that this run will not use."""
        self.park_reason = reason
        self._enter(ActorState.PARKED)

    def idle(self) -> None:
        """Mark the actor as waiting for a job."""
        self._enter(ActorState.IDLE)

    def kill(self) -> None:
        self._connection.send("kill", self.key)

    def request_last_output(self, limit_s: float) -> None:
        """Ask the actor's node for its stack and for the end of what its job printed."""
        arguments = pickle.dumps([self.log, None if self.death_cause else self.pid])
        self._connection.send("call_on_node", self.key, self.node, "last_output", arguments)
        self._enter(ActorState.DEAD, limit_s)

    def _enter(self, state: ActorState, limit_s: float = math.inf) -> None:
        self.state = state
        self.entered_at = clock.monotonic()
        self.deadline = self.entered_at + limit_s
