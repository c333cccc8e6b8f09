"""The executor that runs jobs in the calling process, without Ray."""

import gc
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sweep.clock import clock
from sweep.errors import SweepError
from sweep.model.job import Job, NoJob, Record, Source
from sweep.model.placement import Placement
from sweep.taskfile.bundle import Bundle
from sweep.worker.worker import Worker

ASK_AGAIN_S = 0.02
JOBS_BETWEEN_FREEZES = 200


@dataclass(frozen=True)
class InlineExecutor:
    kind: str
    bundles: Mapping[str, Bundle]
    placement: Placement

    def run(self, source: Source, record: Record, tick: Callable[[], None]) -> None:
        with (
            TemporaryDirectory(prefix="sweep-") as scratch,
            closing(
                Worker(self.kind, self.bundles, Path(scratch), beside_driver=True, is_inline=True)
            ) as worker,
        ):
            if not self.placement.accepts(worker.identity):
                raise SweepError(
                    f"inline runs on the first visible card, a {worker.identity['gpu_name']}, which is no "
                    f"{self.placement.gpu_model}; choose another with CUDA_VISIBLE_DEVICES"
                )
            lane = self.placement.lane(worker.identity)
            source.open_lane(lane)
            worker.open()
            wants_ahead: int | None = None
            finished = 0
            while (job := source.ask(worker, lane)) is not NoJob.DONE:
                tick()
                if not isinstance(job, Job):
                    clock.sleep(ASK_AGAIN_S)
                    continue
                count = job.ahead_at_first if wants_ahead is None else wants_ahead
                answer = worker.measure(job.request(source.upcoming(worker, lane, count)))
                wants_ahead = answer["wants_ahead"]
                for outcome in answer["outcomes"]:
                    outcome["row"] |= {**worker.identity, "attempts": 1}
                record(job, answer["outcomes"][: len(job.points)], answer["printed"])
                if (finished := finished + 1) % JOBS_BETWEEN_FREEZES == 0:
                    gc.freeze()  # or the worker's collection after each job would scan all that the source keeps
                if answer["poisoned"]:
                    raise SweepError(
                        f"{job.points[0]} broke this process's CUDA context, which ends an inline run; "
                        "fix it, or drop cluster.address=inline to go on past such points"
                    )
