"""What the driver knows of the nodes: their capacity, and which of them are of no use."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto


class UnusedReason(IntEnum):
    """Why a GPU, or a whole node, gets no work. A node whose GPUs differ in this takes the latest reason."""

    BROKEN = auto()
    OTHER_MODEL = auto()
    FINISHED = auto()  # its lane is empty while others are not


@dataclass
class Nodes:
    capacity: dict[str, int] = field(default_factory=dict)  # the actors that each live node can hold
    avoided: dict[str, UnusedReason] = field(default_factory=dict)
    seen_gpus: dict[str, set[str]] = field(default_factory=dict)
    failed_starts: Counter[str] = field(default_factory=Counter)  # in a row
    resources: Mapping[str, dict[str, float]] = field(default_factory=dict)  # as each live node declares them

    def update(self, resources: Mapping[str, dict[str, float]], needed: str) -> None:
        """Hear which nodes are alive. An actor takes one of the `needed` resource."""
        self.resources = resources
        self.capacity = {node: int(has[needed]) for node, has in resources.items() if has.get(needed, 0) >= 1}
        self.avoided = {node: why for node, why in self.avoided.items() if node in self.capacity}

    def record_gpu(self, node: str, gpu: str) -> None:
        self.seen_gpus.setdefault(node, set()).add(gpu)

    @property
    def usable_capacity(self) -> int:
        return sum(count for node, count in self.capacity.items() if node not in self.avoided)

    @property
    def unseen_gpus(self) -> int:
        usable = (node for node in self.capacity if node not in self.avoided)
        return sum(max(0, self.capacity[node] - len(self.seen_gpus.get(node, ()))) for node in usable)

    @property
    def all_broken(self) -> bool:
        return bool(self.capacity) and all(
            self.avoided.get(node) is UnusedReason.BROKEN for node in self.capacity
        )

    def reopen_finished(self) -> None:
        self.avoided = {node: why for node, why in self.avoided.items() if why is not UnusedReason.FINISHED}
