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
from sweep.model.job import GpuGroup, Job, NoJob, RecordCallback, Source
from sweep.model.messages import JobResponse, Outcome
from sweep.model.placement import Placement
from sweep.model.status import Status
from sweep.model.units import failure_reason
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

    def run(self, source: Source, record: RecordCallback, tick: Callable[[], None]) -> None:
        with (
            TemporaryDirectory(prefix="sweep-") as scratch,
            closing(
                Worker(self.kind, self.bundles, Path(scratch), on_driver_host=True, is_inline=True)
            ) as worker,
        ):
            if not self.placement.accepts(worker.identity):
                raise SweepError(
                    f"inline runs on the first visible GPU, a {worker.identity['gpu_name']}, which is no "
                    f"{self.placement.gpu_model}; choose another with CUDA_VISIBLE_DEVICES"
                )
            gpu_group = self.placement.gpu_group(worker.identity)
            source.add_gpu_group(gpu_group)
            with self.crashes.recording_crashes(worker.identity):
                worker.open(self.compilers, on_activate=self.crashes.set_active)
                self._serve(worker, gpu_group, source, record, tick)

    def _serve(
        self,
        worker: Worker,
        gpu_group: GpuGroup,
        source: Source,
        record: RecordCallback,
        tick: Callable[[], None],
    ) -> None:
        precompile_count: int | None = None
        finished = 0
        while (job := source.ask(worker, gpu_group)) is not NoJob.DONE:
            tick()
            if not isinstance(job, Job):
                clock.sleep(ASK_AGAIN_S)
                continue
            failures = {point.id: row for point in job.all_points if (row := self.crashes.failure(point))}
            outcomes = {
                point_id: Outcome(row=row | {"started_at": clock.now(), "elapsed_s": 0.0}, metrics={})
                for point_id, row in failures.items()
            }
            printed, culprit = "", None
            if (rest := _without(job, failures)).points:
                count = job.first_precompile_count if precompile_count is None else precompile_count
                with self.crashes.running(rest):
                    answer = worker.measure(rest.request(source.upcoming(worker, gpu_group, count)))
                precompile_count, printed = answer["precompile_count"], answer["printed"]
                _explain(answer, failures.get(job.baseline.id) if job.baseline else None)
                outcomes |= {
                    point.id: one for point, one in zip(rest.all_points, answer["outcomes"], strict=True)
                }
                if answer["context_broken"]:
                    culprit = rest.all_points[self.crashes.active_index]
                    self.crashes.add(culprit, outcomes[culprit.id]["row"])
            for outcome in outcomes.values():
                outcome["row"] |= {**worker.identity, "attempts": 1}
            if culprit is None or job.points == (culprit,):  # the others' errors are not their own
                record(job, [outcomes[point.id] for point in job.points], printed)
            if culprit:
                raise SweepError(
                    f"{culprit} broke this process's CUDA context, which ends an inline run "
                    f"({failure_reason(outcomes[culprit.id]['row']['message'])}); "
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
        baseline=None if job.baseline and job.baseline.id in point_ids else job.baseline,
    )


def _explain(answer: JobResponse, failed_baseline: Row | None) -> None:
    """Tell in the rows what they lack because there is only this one process."""
    for place, outcome in enumerate(answer["outcomes"]):
        row = outcome["row"]
        if place == answer["out_of_memory"]:
            row["message"] += f"\n{_OTHERS_MAY_HOLD_MEMORY}"
        if failed_baseline and row["status"] == Status.OK:
            ending = f"{failed_baseline['status']}: {failure_reason(failed_baseline['message'])}"
            warn(row, "unpaired", f"no speed-up: the baseline ended as {ending}")
