"""The configuration of a run on a Ray cluster."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweep.model.placement import Placement
from sweep.taskfile.loading.bundle import Bundle


@dataclass(frozen=True)
class RayConfig:
    """The cluster to use, the tasks to send to it, and how to place and limit the actors."""

    address: str
    kind: str
    bundles: Mapping[str, Bundle]
    placement: Placement
    workers: int | None
    isolate_points: bool
    wait_s: float
    local_gpus: int
    compilers: int | None  # the limit on compiler processes for each node
