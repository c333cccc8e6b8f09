"""While no point is running: say what the pool waits for, and give up in time."""

import logging
from collections.abc import Mapping, Sequence

from sweep.clock import clock
from sweep.cluster.actor import Actor, ActorState
from sweep.cluster.nodes import Nodes
from sweep.errors import SweepError
from sweep.model.columns import Row
from sweep.model.job import GpuGroup
from sweep.model.placement import Placement

# Where a GPU exists, a silence this long may be no more than an actor starting.
START_ALLOWANCE_S = 15.0

log = logging.getLogger(__name__)


class WaitMonitor:
    def __init__(self, kind: str, placement: Placement, limit_s: float, is_embedded: bool) -> None:
        self._resource = "GPU" if kind == "cuda" else "CPU"
        self._placement = placement
        self._limit_s = limit_s
        self._is_embedded = is_embedded
        self._since = clock.monotonic()
        self._said: set[str] = set()
        self._models: dict[str, None] = {}
        self._problems: dict[str, None] = {}

    def record_gpu_model(self, identity: Row) -> None:
        self._models[identity.get("gpu_name", "cpu")] = None

    def record_problem(self, problem: str) -> None:
        self._problems[problem] = None

    def check(
        self, is_working: bool, nodes: Nodes, actors: Sequence[Actor], gpu_groups: Mapping[GpuGroup, int]
    ) -> None:
        """Raises SweepError when there is no point in waiting longer."""
        if nodes.all_broken and not is_working:
            raise SweepError(list(self._problems)[-1])
        for problem in self._problems:
            self._say(f"set aside: {problem}")
        if is_working or any(actor.state is ActorState.PREPARING for actor in actors):
            self._since = clock.monotonic()
            return
        waited_s = clock.monotonic() - self._since
        allowance_s = START_ALLOWANCE_S if nodes.usable_capacity else 0.0
        if self._is_embedded and not nodes.usable_capacity:
            raise SweepError(
                f"this machine cannot give {self._wanted(nodes, actors, gpu_groups)}; see `sweep doctor`"
            )
        if waited_s >= allowance_s:
            wanted = self._wanted(nodes, actors, gpu_groups)
            self._say(f"waiting up to {self._limit_s:g} s for {wanted}")
            if waited_s >= self._limit_s:
                raise SweepError(
                    f"gave up after {waited_s:.0f} s waiting for {wanted}; add one, or raise cluster.wait"
                )

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("%s", message)

    def _wanted(self, nodes: Nodes, actors: Sequence[Actor], gpu_groups: Mapping[GpuGroup, int]) -> str:
        if opening := next((actor for actor in actors if actor.state is ActorState.OPENING), None):
            return (
                f"a free {self._resource}: {opening.host} is still opening one, which another sweep may hold"
            )
        if self._placement.each and gpu_groups:
            return f"a free GPU among {', '.join(map(str, gpu_groups))}"
        if self._placement.gpu_model and self._models:
            return f"a free {self._placement.gpu_model} (GPUs seen: {', '.join(self._models)})"
        if not nodes.capacity:
            return f"a node with a {self._resource}, as the cluster has none"
        return f"a free {self._resource}, as others hold the cluster's {nodes.usable_capacity}"
