"""The driver's record of the cluster's nodes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto


class UnusedReason(IntEnum):
    """Why a GPU or a node gets no work. A node whose GPUs have different reasons takes the last one listed."""

    BROKEN = auto()
    EXCLUDED = auto()
    OTHER_MODEL = auto()
    FINISHED = auto()  # its GPU group has no jobs left, but other groups do


@dataclass
class Nodes:
    """The capacity of each live node, and which nodes the run avoids."""

    capacity: dict[str, int] = field(default_factory=dict)  # the actors that each live node can hold
    avoided: dict[str, UnusedReason] = field(default_factory=dict)
    seen_gpus: dict[str, set[str]] = field(default_factory=dict)
    failed_starts: Counter[str] = field(default_factory=Counter)  # consecutive, for each node
    resources: Mapping[str, dict[str, float]] = field(default_factory=dict)  # as each live node declares them
    excluded_names: set[str] = field(default_factory=set)  # the entries of cluster.exclude that have matched

    def update(self, resources: Mapping[str, dict[str, float]], needed: str) -> None:
        """Replace the list of live nodes. Each actor takes one unit of the `needed` resource."""
        self.resources = resources
        self.capacity = {
            node: int(declared[needed])
            for node, declared in resources.items()
            if declared.get(needed, 0) >= 1
        }
        self.avoided = {node: reason for node, reason in self.avoided.items() if node in self.capacity}

    def record_gpu(self, node: str, gpu: str) -> None:
        """Record that an actor has identified this GPU."""
        self.seen_gpus.setdefault(node, set()).add(gpu)

    @property
    def usable(self) -> set[str]:
        """The nodes that are not avoided."""
        return self.capacity.keys() - self.avoided.keys()

    @property
    def usable_capacity(self) -> int:
        """The number of actors that fit on the nodes that are not avoided."""
        return sum(self.capacity[node] for node in self.usable)

    @property
    def unseen_gpus(self) -> int:
        """The number of GPUs on usable nodes that no actor has identified yet."""
        return sum(max(0, self.capacity[node] - len(self.seen_gpus.get(node, ()))) for node in self.usable)

    @property
    def all_broken(self) -> bool:
        """Whether the cluster has nodes and none of them can run points."""
        return bool(self.capacity) and all(
            self.avoided.get(node) is UnusedReason.BROKEN for node in self.capacity
        )

    def reopen_finished(self) -> None:
        """Stop avoiding the nodes whose GPU groups had no more jobs."""
        self.avoided = {
            node: reason for node, reason in self.avoided.items() if reason is not UnusedReason.FINISHED
        }
