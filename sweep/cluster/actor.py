"""The driver's handle on one actor, which has at most one call in flight."""

import functools
import math
import time
from collections.abc import Collection
from enum import Enum, auto
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.cluster.nodes import Unused
from sweep.cluster.retries import Attempt
from sweep.cluster.shipping import remote_code
from sweep.model.columns import Row
from sweep.model.job import Lane


class State(Enum):
    PENDING = auto()  # Ray has not placed it yet
    PREPARING = auto()
    OPENING = auto()  # it may be waiting for the card's last user to leave
    BUSY = auto()
    IDLE = auto()  # the source has no job for it yet
    PARKED = auto()  # it holds a GPU that we cannot use, so that Ray does not offer it again
    DEAD = auto()  # its node is being asked whether it is alive


def on_node(function: Any, node: str) -> Any:
    """`function` as a Ray task that runs on that node or fails."""
    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(num_cpus=0, max_retries=0, max_calls=1, scheduling_strategy=strategy)(function)


@functools.cache
def _actor_class() -> Any:
    return ray.remote(remote_code().SweepActor)


class Actor:
    def __init__(self, kind: str, avoided_nodes: Collection[str]) -> None:
        options: dict[str, Any] = {"num_gpus": 1, "num_cpus": 0} if kind == "cuda" else {"num_cpus": 1}
        if avoided_nodes:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(avoided_nodes)})"}
        self._handle = _actor_class().options(**options).remote()
        self.avoided_nodes = set(avoided_nodes)
        self.node = self.host = self.gpu = self.log = ""
        self.identity: Row = {}
        self.lane: Lane = None
        self.attempt: Attempt | None = None
        self.wants_ahead = 0
        self.is_fresh = True
        self.parked_because: Unused | None = None
        self.death: str | None = None  # Ray's account of it; None when we killed it for overrunning
        self.ran_s = 0.0  # until then
        self.ask(State.PENDING, "hello")

    def ask(self, state: State, method: str, *arguments: object, limit_s: float = math.inf) -> None:
        self._expect(state, getattr(self._handle, method).remote(*arguments), limit_s)

    def park(self, reason: Unused) -> None:
        self.parked_because = reason
        self._expect(State.PARKED, None, math.inf)

    def idle(self) -> None:
        self._expect(State.IDLE, None, math.inf)

    def kill(self) -> None:
        ray.kill(self._handle)

    def ask_its_node(self, limit_s: float) -> None:
        self._expect(State.DEAD, on_node(remote_code().last_words, self.node).remote(self.log), limit_s)

    def _expect(self, state: State, call: Any, limit_s: float) -> None:
        self.state = state
        self.call = call
        self.asked_at = time.monotonic()
        self.deadline = self.asked_at + limit_s
