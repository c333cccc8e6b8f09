"""Retrying failed jobs, and finding which point of a job causes its failure."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sweep.clock import clock
from sweep.model.job import GpuGroup, Job, RecordCallback
from sweep.model.messages import Outcome, warn_unpaired
from sweep.model.status import FAILED_STATUSES, Status

MAX_FAILURES = 2
MAX_LOST_NODES = 5  # a point that takes its node down must not do so for ever


@dataclass(eq=False)
class Attempt:
    """A job that the executor has accepted, with its failure counts and the callback for its rows."""

    job: Job
    record: RecordCallback
    failures: int = 0  # only those that the job caused
    lost_nodes: int = 0
    failed_at: float = math.inf
    failed_on: str | None = None  # the UUID of the last GPU on which it failed
    is_new: bool = False  # it comes from the source and has not run yet


@dataclass(frozen=True)
class Result:
    """What became of one attempt."""

    outcomes: Sequence[Outcome]  # one for each point, or only the failure's if `needs_retry`
    printed: str
    needs_retry: bool = False  # its process died or had to be replaced
    is_final: bool = False  # a retry is not worth its cost
    may_follow_process: bool = False  # earlier points in its process may have caused the failure

    @cached_property
    def failure(self) -> Outcome | None:
        """The first failed outcome, if there is one."""
        return next((one for one in self.outcomes if one["row"]["status"] in FAILED_STATUSES), None)

    @property
    def status(self) -> str:
        return str((self.failure or self.outcomes[0])["row"]["status"])

    @property
    def has_passed(self) -> bool:
        return self.status == Status.OK


class Retries:
    """The queue of jobs that wait to be run again."""

    def __init__(self) -> None:
        self._waiting: list[Attempt] = []

    def waiting(self) -> Counter[GpuGroup]:
        """Count the queued jobs in each GPU group."""
        return Counter(attempt.job.gpu_group for attempt in self._waiting)

    def longest_wait_s(self, gpu_group: GpuGroup) -> float:
        """Return the longest time that a failed job of this GPU group has waited for a fresh actor."""
        since = (attempt.failed_at for attempt in self._waiting if attempt.job.gpu_group == gpu_group)
        return max(0.0, clock.monotonic() - min(since, default=math.inf))

    def take(self, gpu_group: GpuGroup, is_fresh: bool) -> Attempt | None:
        """Remove and return the GPU group's next retry. A job that has failed goes only to a fresh actor."""
        for attempt in self._waiting:
            if attempt.job.gpu_group == gpu_group and (is_fresh or not attempt.failures):
                self._waiting.remove(attempt)
                return attempt
        return None

    def add(self, attempt: Attempt) -> None:
        """Queue a job again after a failure that it did not cause."""
        self._waiting.append(attempt)

    def settle(self, attempt: Attempt, result: Result) -> None:
        """Record a job's outcomes, or count its failure if it needs a retry."""
        if result.needs_retry:
            self.count_failure(attempt, result.failure or result.outcomes[0], result.printed, result.is_final)
        else:
            attempt.record(attempt.job, result.outcomes, result.printed)

    def count_failure(
        self, attempt: Attempt, outcome: Outcome, printed: str = "", is_final: bool = False
    ) -> None:
        """Count a failure that the job caused, and queue the job again.

        After `MAX_FAILURES` or a final failure, a single point is recorded with `outcome`, and a job of several
        points is split.
        """
        attempt.failures += 1
        attempt.failed_at = clock.monotonic()
        if attempt.failures < MAX_FAILURES and not is_final:
            self._waiting.append(attempt)
        elif len(attempt.job.all_points) == 1:
            attempt.record(attempt.job, [outcome], printed)
        else:
            self._waiting += _SplitJob(attempt, outcome).attempts

    def requeue(self, attempt: Attempt, outcome: Outcome) -> None:
        """Queue a job again after its node was lost. After too many losses, record `outcome` for each point."""
        attempt.lost_nodes += 1
        if attempt.lost_nodes < MAX_LOST_NODES:
            self._waiting.append(attempt)
        else:
            attempt.record(attempt.job, [outcome] * len(attempt.job.points), "")


class _SplitJob:
    """Runs each point of a repeatedly failing job alone, to find which of them fails."""

    def __init__(self, original: Attempt, failure: Outcome) -> None:
        self._original = original
        self._failure = failure
        job = original.job
        self.attempts = [
            Attempt(replace(job, points=(point,), baseline=None), self._collect) for point in job.all_points
        ]
        self._outcomes: dict[Job, Outcome] = {}
        self._printed = ""

    def _collect(self, single: Job, outcomes: Sequence[Outcome], printed: str) -> None:
        """Store one point's outcome. Once all have arrived, record them as the original job's outcomes."""
        self._outcomes[single] = outcomes[0]
        self._printed += printed
        if len(self._outcomes) < len(self.attempts):
            return
        job = self._original.job
        in_order = [self._outcomes[attempt.job] for attempt in self.attempts]
        if job.baseline_index is not None and in_order[job.baseline_index]["row"]["status"] != Status.OK:
            warn_unpaired(in_order, in_order[job.baseline_index]["row"])
        else:
            warn_unpaired(in_order, self._failure["row"], is_baseline=False)
        self._original.record(job, in_order[: len(job.points)], self._printed)
