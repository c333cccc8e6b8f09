"""Reporting what a run waits for while no point is running, and ending a wait that lasts too long."""

import logging
from collections.abc import Mapping, Sequence

from sweep.clock import clock
from sweep.cluster.actor import Actor, ActorState
from sweep.cluster.nodes import Nodes
from sweep.errors import SweepError
from sweep.model.columns import Row
from sweep.model.job import GpuGroup
from sweep.model.placement import Placement

# If a usable GPU exists, a wait this long may only mean that an actor is starting.
START_ALLOWANCE_S = 15.0

log = logging.getLogger(__name__)


class WaitMonitor:
    """Logs why no point is running, and stops the run once it has waited for `cluster.wait` seconds."""

    def __init__(self, kind: str, placement: Placement, limit_s: float, is_private: bool) -> None:
        self._resource = "GPU" if kind == "cuda" else "CPU"
        self._placement = placement
        self._limit_s = limit_s
        self._is_private = is_private
        self._last_active_at = clock.monotonic()
        self._warned: set[str] = set()
        self._models: dict[str, None] = {}
        self._problems: dict[str, None] = {}

    def record_gpu_model(self, identity: Row) -> None:
        """Remember a GPU model that the cluster has, to list it if the wanted one is missing."""
        self._models[identity.get("gpu_name", "cpu")] = None

    def record_problem(self, problem: str) -> None:
        """Remember why a node cannot run points, to report it at the next check."""
        self._problems[problem] = None

    def check(
        self, is_working: bool, nodes: Nodes, actors: Sequence[Actor], gpu_groups: Mapping[GpuGroup, int]
    ) -> None:
        """Log what the run is waiting for, and raise SweepError if waiting longer is useless."""
        if nodes.all_broken and not is_working:
            raise SweepError(list(self._problems)[-1])
        for problem in self._problems:
            self._warn_once(f"set aside: {problem}")
        if is_working or any(actor.state is ActorState.PREPARING for actor in actors):
            self._last_active_at = clock.monotonic()
            return
        waited_s = clock.monotonic() - self._last_active_at
        allowance_s = START_ALLOWANCE_S if nodes.usable_capacity else 0.0
        if self._is_private and not nodes.usable_capacity:
            raise SweepError(
                f"this machine or job cannot give {self._describe_wait(nodes, actors, gpu_groups)}; see `sweep doctor`"
            )
        if waited_s >= allowance_s:
            wanted = self._describe_wait(nodes, actors, gpu_groups)
            self._warn_once(f"waiting up to {self._limit_s:g} s for {wanted}")
            if waited_s >= self._limit_s:
                raise SweepError(
                    f"gave up after {waited_s:.0f} s waiting for {wanted}; add one, or raise cluster.wait"
                )

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def _describe_wait(
        self, nodes: Nodes, actors: Sequence[Actor], gpu_groups: Mapping[GpuGroup, int]
    ) -> str:
        """Describe the resource that the run is waiting for."""
        if opening := next((actor for actor in actors if actor.state is ActorState.OPENING), None):
            return (
                f"a free {self._resource}: {opening.host} is still opening one, which another sweep may hold"
            )
        if nodes.excluded_names and not nodes.usable_capacity:
            return f"a {self._placement.gpu_model or self._resource} that cluster.exclude does not name"
        if self._placement.each and gpu_groups:
            return f"a free GPU among {', '.join(map(str, gpu_groups))}"
        if self._placement.gpu_model and self._models:
            return f"a free {self._placement.gpu_model} (GPUs seen: {', '.join(self._models)})"
        if not nodes.capacity:
            return f"a node with a {self._resource}, as the cluster has none"
        return f"a free {self._resource}, as others hold the cluster's {nodes.usable_capacity}"
