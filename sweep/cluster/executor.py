"""The executor that runs jobs on Ray. Ray is imported only when it starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from sweep.cluster.supervision import OwnWork, supervise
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
        supervise(partial(self._run_connected, source, record, tick))

    def _run_connected(
        self, source: Source, record: Record, tick: Callable[[], None], own_work: OwnWork
    ) -> None:
        from sweep.cluster.connect.connection import connect
        from sweep.cluster.dispatcher import Dispatcher

        # Ray starts an idle process for each CPU that it is told of, and actors take those first.
        cpus = min(filter(None, (self.workers, self.local_gpus, source.total)), default=1)
        with connect(self.address, cpus, self.local_gpus) as scratch:
            Dispatcher(self, scratch, source, own_work()(record)).run(own_work()(tick))
