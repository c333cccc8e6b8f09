"""The executor that runs jobs on Ray."""

from collections.abc import Callable
from dataclasses import dataclass

from sweep.cluster.config import RayConfig
from sweep.cluster.connect import connection
from sweep.model.job import Record, Source


@dataclass(frozen=True)
class RayExecutor:
    """Connects to a Ray cluster and runs a source's jobs on its actors."""

    config: RayConfig

    def run(self, source: Source, record: Record, tick: Callable[[], None]) -> None:
        from sweep.cluster.dispatcher import Dispatcher

        config = self.config
        with connection.connect(config.address, config.workers, config.local_gpus) as link:
            Dispatcher(config, link, source, record).run(tick)
