"""Deciding from repeated trials whether a failure follows the GPU or the job."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from sweep.cluster.retries import Attempt, Result
from sweep.model.job import Job
from sweep.model.status import Status

MAX_P_VALUE = 1 / 900  # six failures on the suspect against six passes on the reference
TIMEOUT_WEIGHT = 3  # a hang is slow to repeat, so it counts as this many failures
MAX_PASSES_IN_A_ROW, MAX_TRIALS_S = 6, 120.0  # after either, a pass clears the suspect
MAX_STREAK = 4


@dataclass(eq=False)
class GpuRecord:
    """One GPU's recent results, and its failures that have not been recorded yet."""

    uuid: str
    model: str
    node: str
    host: str
    streak: int = 1  # failures in a row, up to MAX_STREAK; an untested GPU counts as having one
    is_tested: bool = False
    has_passed: bool = False
    has_crashed_alone: bool = False  # a job crashed here and then passed elsewhere
    held: list[tuple[Attempt, Result]] = field(default_factory=list)

    def count(self, result: Result) -> None:
        """Update the record with a job's result. A skipped point is neither a pass nor a failure."""
        self.is_tested = True
        if result.failure:
            self.streak = min(self.streak + 1, MAX_STREAK)
        elif result.has_passed:
            self.streak, self.has_passed = 0, True


class Verdict(Enum):
    """What a diagnosis has found."""

    JOB_FAILS = auto()  # on another GPU too, or on a GPU that passes other jobs
    JOB_IS_FLAKY = auto()
    GPU_IS_FAULTY = auto()


class Diagnosis:
    """Runs one job in turn on a suspect GPU and on a reference GPU, until the results show what is at fault.

    The job is the one that failed. After a timeout it is a job that has passed, so that a hang is not repeated.
    """

    def __init__(self, suspect: GpuRecord, is_known_flaky: bool) -> None:
        self.suspect = suspect
        self.attempt, self.result = suspect.held[0]
        self.is_hang = self.result.status == Status.TIMEOUT
        self.job: Job | None = None if self.is_hang else self.attempt.job
        self.reference: GpuRecord | None = None
        self.candidates: list[GpuRecord] = []  # the first of these that is free becomes the reference
        self.trial: Attempt | None = None  # the one that is running
        self.wrong_result: Result | None = None  # of any trial
        self.waiting_since = math.inf  # for an actor on the GPU whose turn it is
        self.reference_passes = 0
        self._suspect_runs = self._suspect_failures = 0
        self._patience = self._passes_left = 1 if is_known_flaky or self.is_hang else MAX_PASSES_IN_A_ROW
        self._trials_s = 0.0

    @property
    def is_suspects_turn(self) -> bool:
        return self.reference_passes + self.is_hang > self._suspect_runs

    @property
    def pauses_suspect(self) -> bool:
        """Whether the suspect should get no other work for now."""
        return bool((self.is_hang and self.job) or self.reference_passes) or self.suspect.streak == MAX_STREAK

    @property
    def next_trial_is_retry(self) -> bool:
        """Whether the next trial also serves as the job's retry in a new process."""
        is_first_trial = not (self.is_hang or self.reference_passes)
        return is_first_trial and self.result.needs_retry and not self.attempt.failures

    def add(self, result: Result) -> Verdict | None:
        """Count the result of the running trial, and return the verdict if it is now clear."""
        self._trials_s += result.outcomes[0]["row"]["elapsed_s"]
        if result.status == Status.WRONG:
            self.wrong_result = result
        if not self.is_suspects_turn:
            if not result.has_passed:
                return Verdict.JOB_IS_FLAKY if self.reference_passes else Verdict.JOB_FAILS
            self.reference_passes += 1
        elif result.failure:
            weight = TIMEOUT_WEIGHT if result.status == Status.TIMEOUT else 1
            self._suspect_runs += weight
            self._suspect_failures += weight
            self._passes_left = self._patience
        else:
            self._suspect_runs += 1
            self._passes_left -= 1
            if not self._passes_left or self._trials_s > MAX_TRIALS_S:
                return Verdict.JOB_FAILS if self.is_hang else Verdict.JOB_IS_FLAKY
        return Verdict.GPU_IS_FAULTY if self._p_value() <= MAX_P_VALUE else None

    def _p_value(self) -> float:
        """Return the chance that a flaky job's failures would all fall on the suspect (Fisher's exact test)."""
        runs, failures = self._suspect_runs, self._suspect_failures
        return math.comb(runs, failures) / math.comb(runs + self.reference_passes, failures)
