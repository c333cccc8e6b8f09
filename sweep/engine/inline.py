"""The executor that runs jobs in the calling process, without Ray."""

import gc
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from sweep.clock import clock
from sweep.engine.crashes import CrashLog
from sweep.errors import SweepError
from sweep.model.columns import Row
from sweep.model.job import Job, Lane, NoJob, Record, Source
from sweep.model.messages import Answer, Outcome
from sweep.model.placement import Placement
from sweep.model.status import Status
from sweep.model.units import reason
from sweep.model.warnings import warn
from sweep.taskfile.loading.bundle import Bundle
from sweep.worker.worker import Worker

ASK_AGAIN_S = 0.02
JOBS_BETWEEN_FREEZES = 200
_OTHERS_MAY_HOLD_MEMORY = (
    "Other points have run in this process and may hold its memory; "
    "drop cluster.address=inline to have such a point tried again in a fresh one."
)


@dataclass(frozen=True)
class InlineExecutor:
    kind: str
    bundles: Mapping[str, Bundle]
    placement: Placement
    crashes: CrashLog
    compilers: int | None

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
            with self.crashes.watching(worker.identity):
                worker.open(self.compilers, on_turn=self.crashes.turn)
                self._serve(worker, lane, source, record, tick)

    def _serve(
        self, worker: Worker, lane: Lane, source: Source, record: Record, tick: Callable[[], None]
    ) -> None:
        wants_ahead: int | None = None
        finished = 0
        while (job := source.ask(worker, lane)) is not NoJob.DONE:
            tick()
            if not isinstance(job, Job):
                clock.sleep(ASK_AGAIN_S)
                continue
            failures = {point.id: row for point in job.timed if (row := self.crashes.failure(point))}
            outcomes = {
                point_id: Outcome(row=row | {"started_at": clock.now(), "elapsed_s": 0.0}, metrics={})
                for point_id, row in failures.items()
            }
            printed, culprit = "", None
            if (rest := _without(job, failures)).points:
                count = job.ahead_at_first if wants_ahead is None else wants_ahead
                with self.crashes.running(rest):
                    answer = worker.measure(rest.request(source.upcoming(worker, lane, count)))
                wants_ahead, printed = answer["wants_ahead"], answer["printed"]
                _explain(answer, failures.get(job.reference.id) if job.reference else None)
                outcomes |= {point.id: one for point, one in zip(rest.timed, answer["outcomes"], strict=True)}
                if answer["poisoned"]:
                    culprit = rest.timed[self.crashes.last_turn]
                    self.crashes.add(culprit, outcomes[culprit.id]["row"])
            for outcome in outcomes.values():
                outcome["row"] |= {**worker.identity, "attempts": 1}
            if culprit is None or job.points == (culprit,):  # the others' errors are not their own
                record(job, [outcomes[point.id] for point in job.points], printed)
            if culprit:
                raise SweepError(
                    f"{culprit} broke this process's CUDA context, which ends an inline run "
                    f"({reason(outcomes[culprit.id]['row']['message'])}); "
                    "fix it, resume to go on without it, or drop cluster.address=inline"
                )
            if (finished := finished + 1) % JOBS_BETWEEN_FREEZES == 0:
                gc.freeze()  # or the worker's collection after each job would scan all that the source keeps


def _without(job: Job, point_ids: Collection[str]) -> Job:
    if not point_ids:
        return job
    return replace(
        job,
        points=tuple(point for point in job.points if point.id not in point_ids),
        reference=None if job.reference and job.reference.id in point_ids else job.reference,
    )


def _explain(answer: Answer, failed_baseline: Row | None) -> None:
    """Tell in the rows what they lack because there is only this one process."""
    for place, outcome in enumerate(answer["outcomes"]):
        row = outcome["row"]
        if place == answer["out_of_memory"]:
            row["message"] += f"\n{_OTHERS_MAY_HOLD_MEMORY}"
        if failed_baseline and row["status"] == Status.OK:
            ending = f"{failed_baseline['status']}: {reason(failed_baseline['message'])}"
            warn(row, "unpaired", f"no speed-up: the baseline ended as {ending}")
