"""Jobs that get another try after a fault, and finding which of a job's points is to blame."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweep.clock import clock
from sweep.model.job import GpuGroup, Job, RecordCallback
from sweep.model.messages import Outcome
from sweep.model.status import Status
from sweep.model.units import failure_reason
from sweep.model.warnings import warn

MAX_FAULTS = 2
MAX_LOST_NODES = 5  # a point that takes its node down must not do so for ever


@dataclass(eq=False)
class Attempt:
    """A job in the executor's hands."""

    job: Job
    record: RecordCallback
    failures: int = 0  # that were its own doing
    lost_nodes: int = 0
    failed_at: float = math.inf


class Retries:
    def __init__(self) -> None:
        self._waiting: list[Attempt] = []

    def waiting(self) -> Counter[GpuGroup]:
        return Counter(attempt.job.gpu_group for attempt in self._waiting)

    def longest_wait_s(self, gpu_group: GpuGroup) -> float:
        """How long a blamed job of this lane has been waiting for a fresh actor."""
        since = (attempt.failed_at for attempt in self._waiting if attempt.job.gpu_group == gpu_group)
        return max(0.0, clock.monotonic() - min(since, default=math.inf))

    def take(self, gpu_group: GpuGroup, is_fresh: bool) -> Attempt | None:
        """The next try in this lane. A job that was blamed goes only to an actor that has run nothing yet."""
        for attempt in self._waiting:
            if attempt.job.gpu_group == gpu_group and (is_fresh or not attempt.failures):
                self._waiting.remove(attempt)
                return attempt
        return None

    def count_failure(self, attempt: Attempt, outcome: Outcome, printed: str = "") -> None:
        """Count a fault of the job's own. `outcome` is its row, unless it gets another try."""
        attempt.failures += 1
        attempt.failed_at = clock.monotonic()
        outcome["row"]["attempts"] = attempt.failures
        if attempt.failures < MAX_FAULTS:
            self._waiting.append(attempt)
        elif len(attempt.job.all_points) == 1:
            attempt.record(attempt.job, [outcome], printed)
        else:
            self._waiting += _EachAlone(attempt, outcome).attempts

    def requeue(self, attempt: Attempt, outcome: Outcome) -> None:
        """Count the loss of its node. `outcome` is the row of each of its points, if that was once too often."""
        attempt.lost_nodes += 1
        outcome["row"]["attempts"] = max(attempt.failures, 1)
        if attempt.lost_nodes < MAX_LOST_NODES:
            self._waiting.append(attempt)
        else:
            attempt.record(attempt.job, [outcome] * len(attempt.job.points), "")


class _EachAlone:
    """The points of a job that kept failing, each run alone to show which of them is at fault."""

    def __init__(self, together: Attempt, fault: Outcome) -> None:
        self._together = together
        self._fault = fault
        job = together.job
        self.attempts = [
            Attempt(replace(job, points=(one,), baseline=None), self._collect) for one in job.all_points
        ]
        self._outcomes: dict[Job, Outcome] = {}
        self._printed = ""

    def _collect(self, alone: Job, outcomes: Sequence[Outcome], printed: str) -> None:
        self._outcomes[alone] = outcomes[0]
        self._printed += printed
        if len(self._outcomes) < len(self.attempts):
            return
        job = self._together.job
        in_order = [self._outcomes[attempt.job] for attempt in self.attempts]
        who, fault = "timed together, they", self._fault["row"]
        if job.baseline_index is not None and in_order[job.baseline_index]["row"]["status"] != Status.OK:
            who, fault = "the baseline", in_order[job.baseline_index]["row"]
        note = f"no speed-up: {who} ended as {fault['status']}: {failure_reason(fault['message'])}"
        for outcome in in_order:
            if outcome["row"]["status"] == Status.OK:
                warn(outcome["row"], "unpaired", note)
        self._together.record(job, in_order[: len(job.points)], self._printed)
