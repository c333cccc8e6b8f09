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
from sweep.model.job import Job, NoJob, RecordCallback, Source
from sweep.model.messages import Outcome, warn_unpaired
from sweep.model.placement import Placement
from sweep.model.units import failure_reason
from sweep.model.worker_state import WorkerState
from sweep.taskfile.loading.bundle import Bundle
from sweep.worker.worker import Worker

ASK_AGAIN_S = 0.02
JOBS_BETWEEN_FREEZES = 200
_OUT_OF_MEMORY_HINT = (
    "Other points have run in this process and may hold its memory; "
    "drop cluster.address=inline to have such a point tried again in a fresh one."
)


@dataclass(frozen=True)
class InlineExecutor:
    """Runs jobs on one worker in this process, which uses the first visible GPU."""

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
            if names := self.placement.exclusions(
                worker.identity["host"], worker.identity.get("gpu_uuid", "")
            ):
                raise SweepError(
                    f"inline runs on this host's first visible GPU, and cluster.exclude has {min(names)}; "
                    "choose another GPU with CUDA_VISIBLE_DEVICES, or drop cluster.address=inline"
                )
            state = WorkerState()
            state.identity, state.gpu_group = worker.identity, self.placement.gpu_group(worker.identity)
            source.add_gpu_group(state.gpu_group)
            with self.crashes.recording_crashes(worker.identity):
                worker.open(
                    self.compilers,
                    on_activate=self.crashes.set_active,
                    printed_path=self.crashes.printed_path,
                )
                self._run_jobs(worker, state, source, record, tick)

    def _run_jobs(
        self,
        worker: Worker,
        state: WorkerState,
        source: Source,
        record: RecordCallback,
        tick: Callable[[], None],
    ) -> None:
        """Run jobs until the source is done. A point that crashed an earlier command is not run again."""
        finished = 0
        while (job := source.ask(state, state.gpu_group)) is not NoJob.DONE:
            tick()
            if not isinstance(job, Job):
                clock.sleep(ASK_AGAIN_S)
                continue
            failures = {point.id: row for point in job.all_points if (row := self.crashes.failure(point))}
            outcomes = {
                point_id: Outcome(row=row | {"started_at": clock.now(), "elapsed_s": 0.0}, metrics={})
                for point_id, row in failures.items()
            }
            printed, failed_point = "", None
            if (runnable := _without_points(job, failures)).points:
                request = state.request(
                    runnable, source, is_allowed=lambda point: not self.crashes.failure(point)
                )
                with self.crashes.running(runnable, state.precompile_points):
                    response = worker.measure(request)
                state.record_response(response)
                printed = response["printed"]
                if (index := response["out_of_memory"]) is not None:
                    response["outcomes"][index]["row"]["message"] += f"\n{_OUT_OF_MEMORY_HINT}"
                if job.baseline and job.baseline.id in failures:
                    warn_unpaired(response["outcomes"], failures[job.baseline.id])
                outcomes |= {
                    point.id: outcome
                    for point, outcome in zip(runnable.all_points, response["outcomes"], strict=True)
                }
                if response["context_broken"]:
                    failed_point = self.crashes.active_point
                    outcomes.setdefault(failed_point.id, response["outcomes"][0])  # if it was precompiled
                    self.crashes.add(failed_point, outcomes[failed_point.id]["row"])
            state.label_rows(outcomes.values(), attempts=1, printed=printed)
            if failed_point is None or job.points == (
                failed_point,
            ):  # the other points did not cause their errors
                record(job, [outcomes[point.id] for point in job.points], "")  # the output has been shown
            if failed_point:
                raise SweepError(
                    f"{failed_point} broke this process's CUDA context, which ends an inline run "
                    f"({failure_reason(outcomes[failed_point.id]['row']['message'])}); "
                    "fix it, resume to go on without it, or drop cluster.address=inline"
                )
            if (finished := finished + 1) % JOBS_BETWEEN_FREEZES == 0:
                gc.freeze()  # otherwise the garbage collection after each job scans all of the source's objects


def _without_points(job: Job, point_ids: Collection[str]) -> Job:
    """Return the job with these points removed, also as its baseline."""
    if not point_ids:
        return job
    return replace(
        job,
        points=tuple(point for point in job.points if point.id not in point_ids),
        baseline=None if job.baseline and job.baseline.id in point_ids else job.baseline,
    )
