"""The executor that runs jobs on Ray."""

from collections.abc import Callable
from dataclasses import dataclass

from sweep.cluster.config import RayConfig
from sweep.cluster.connect.connection import connect
from sweep.model.job import RecordCallback, Source


@dataclass(frozen=True)
class RayExecutor:
    """Connects to a Ray cluster and runs a source's jobs on its actors."""

    config: RayConfig

    def run(self, source: Source, record: RecordCallback, tick: Callable[[], None]) -> None:
        from sweep.cluster.dispatcher import Dispatcher

        config = self.config
        with connect(config.address, config.workers, config.local_gpus) as connection:
            Dispatcher(config, connection, source, record).run(tick)
