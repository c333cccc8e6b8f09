"""The executor that runs jobs on Ray."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sweep.model.job import Record, Source
from sweep.model.placement import Placement
from sweep.taskfile.bundle import Bundle


@dataclass(frozen=True)
class RayExecutor:
    address: str
    kind: str
    bundles: Mapping[str, Bundle]
    placement: Placement
    workers: int | None
    isolate_points: bool
    wait_s: float
    local_gpus: int

    def run(self, source: Source, record: Record, tick: Callable[[], None]) -> None:
        from sweep.cluster.connect.connection import connect
        from sweep.cluster.dispatcher import Dispatcher

        with connect(self.address, self.workers, self.local_gpus) as link:
            Dispatcher(self, link, source, record).run(tick)
