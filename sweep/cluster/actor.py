"""The driver's handle on one actor, which has at most one call in flight."""

import itertools
import math
import pickle
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from sweep.clock import clock
from sweep.cluster.connect.proxy_connection import Link
from sweep.cluster.nodes import Unused
from sweep.cluster.retries import Attempt
from sweep.model.columns import Row
from sweep.model.job import Lane

_keys = itertools.count()


class State(Enum):
    PENDING = auto()  # Ray has not placed it yet
    PREPARING = auto()  # it unpacks our code and identifies its card
    OPENING = auto()  # it may be waiting for the card's last user to leave
    BUSY = auto()
    IDLE = auto()  # the source has no job for it yet
    PARKED = auto()  # it holds a GPU that we cannot use, so that Ray does not offer it again
    DEAD = auto()  # its node is being asked whether it is alive


class Actor:
    def __init__(self, link: Link, options: Mapping[str, Any]) -> None:
        """`options` are Ray's: what it needs, and where it may run."""
        self._link = link
        self.key = next(_keys)
        self.options = options
        self.node = self.host = self.gpu = self.log = ""
        self.pid = 0
        self.identity: Row = {}
        self.lane: Lane = None
        self.attempt: Attempt | None = None
        self.wants_ahead = 0
        self.is_fresh = True
        self.parked_because: Unused | None = None
        self.death: str | None = None  # Ray's account of it; None when it overran its deadline
        self.ran_s = 0.0  # until then
        link.tell("start_actor", self.key, options)
        self.call(State.PENDING, "hello")

    @property
    def owes_answer(self) -> bool:
        return self.state not in (State.IDLE, State.PARKED)

    def call(self, state: State, method: str, *arguments: object, limit_s: float = math.inf) -> None:
        self._link.tell("call_actor", self.key, method, pickle.dumps(arguments))
        self._enter(state, limit_s)

    def prepare(self, limit_s: float) -> None:
        self._link.tell("call_actor", self.key, "prepare", None)
        self._enter(State.PREPARING, limit_s)

    def park(self, reason: Unused) -> None:
        self.parked_because = reason
        self._enter(State.PARKED)

    def idle(self) -> None:
        self._enter(State.IDLE)

    def kill(self) -> None:
        self._link.tell("kill", self.key)

    def ask_for_last_words(self, limit_s: float) -> None:
        """Ask its node why it died or, if it overran and still lives, for its stack."""
        arguments = pickle.dumps([self.log, None if self.death else self.pid])
        self._link.tell("call_on_node", self.key, self.node, "last_words", arguments)
        self._enter(State.DEAD, limit_s)

    def _enter(self, state: State, limit_s: float = math.inf) -> None:
        self.state = state
        self.entered_at = clock.monotonic()
        self.deadline = self.entered_at + limit_s
