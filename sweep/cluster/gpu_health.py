"""Finding faulty GPUs. A failure is held back until it is known not to follow its GPU."""

import logging
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from sweep.clock import clock
from sweep.cluster.actor import Actor, ActorState
from sweep.cluster.actor_pool import ActorPool
from sweep.cluster.diagnosis import MAX_STREAK, Diagnosis, GpuRecord, Verdict
from sweep.cluster.retries import Attempt, Result, Retries
from sweep.model.job import GpuGroup, Job
from sweep.model.status import Status
from sweep.model.units import failure_reason
from sweep.model.warnings import add_note

ACTOR_WAIT_LIMIT_S = 60.0
MAX_FAILING_GPUS = 3  # with so many, no further GPU is taken to find out whether a task fails everywhere

log = logging.getLogger(__name__)


class GpuHealth:
    """Passes each result on to `Retries`, except that a failure is first diagnosed with trials on two GPUs."""

    def __init__(
        self, pool: ActorPool, retries: Retries, is_enabled: bool, on_faulty: Callable[[str], None]
    ) -> None:
        """`on_faulty` is called once for each faulty GPU, with a description."""
        self._pool = pool
        self._retries = retries
        self._is_enabled = is_enabled
        self._on_faulty = on_faulty
        self._gpus: dict[str, GpuRecord] = {}
        self._diagnoses: dict[GpuRecord, Diagnosis] = {}
        self._faulty: set[str] = set()
        # The quickest job that has passed, with its duration, by GPU model and task.
        self._passed: dict[str, dict[str, tuple[float, Job]]] = {}
        self._flaky_tasks: set[str] = set()
        self._has_verdict = False
        self._last_job_failed = False

    @property
    def gpu_groups(self) -> set[GpuGroup]:
        """The GPU groups in which a diagnosis is under way."""
        return {diagnosis.attempt.job.gpu_group for diagnosis in self._diagnoses.values()}

    @property
    def needs_extra_actor(self) -> bool:
        """Whether an actor that was requested for a diagnosis should be kept, as failures often come in a row."""
        return bool(self._diagnoses) or (self._is_enabled and self._last_job_failed)

    def is_faulty(self, actor: Actor) -> bool:
        return actor.identity.get("gpu_uuid") in self._faulty

    def is_paused(self, actor: Actor) -> bool:
        """Return whether the actor's GPU should get nothing but trials for now."""
        diagnosis = self._diagnoses.get(self._gpu(actor))
        return bool(diagnosis and (diagnosis.pauses_suspect or (not diagnosis.job and self._nodes_to_try())))

    def _nodes_to_try(self) -> set[str]:
        """Return where the work moves after hangs before any pass: to a second node, or else a second GPU."""
        tested, usable = [gpu.node for gpu in self._gpus.values() if gpu.is_tested], self._pool.nodes.usable
        others = usable - set(tested) if len(set(tested)) == 1 else set()
        return others or (usable if len(tested) == 1 else set())

    def needs(self, actor: Actor) -> bool:
        """Return whether a diagnosis needs the actor's GPU."""
        return any(
            self._gpu(actor) in (one.suspect, one.reference, *one.candidates[:1])
            for one in self._diagnoses.values()
        )

    def _gpu(self, actor: Actor) -> GpuRecord:
        uuid = actor.identity.get("gpu_uuid", "")
        if uuid not in self._gpus:
            self._gpus[uuid] = GpuRecord(uuid, actor.identity.get("gpu_name", ""), actor.node, actor.host)
        return self._gpus[uuid]

    # ---- Results

    def report(self, actor: Actor, attempt: Attempt, result: Result) -> None:
        """Take the result of a job or a trial."""
        gpu = self._gpu(actor)
        gpu.count(result)
        self._last_job_failed = bool(result.failure)
        if diagnosis := self._end_trial(attempt):
            self._on_trial(diagnosis, result)
        elif result.failure and self._needs_diagnosis(gpu, attempt, result):
            gpu.held.append((attempt, result))
            self._start_diagnosis(gpu)
        else:
            self._retries.settle(attempt, result)
            if result.has_passed:
                self._on_pass(gpu, attempt.job, result)

    def cancel_trial(self, attempt: Attempt) -> bool:
        """Forget an attempt that gave no result, if it is a trial. Return whether it is."""
        return bool(self._end_trial(attempt))

    def _end_trial(self, attempt: Attempt) -> Diagnosis | None:
        diagnosis = next((one for one in self._diagnoses.values() if one.trial is attempt), None)
        if diagnosis:
            diagnosis.trial = None
        return diagnosis

    def _needs_diagnosis(self, gpu: GpuRecord, attempt: Attempt, result: Result) -> bool:
        earlier, attempt.failed_on = self._gpus.get(attempt.failed_on or ""), gpu.uuid
        if earlier is gpu and gpu.streak == 1:
            return False  # the GPU has passed another job between this one's two failures
        if earlier and earlier is not gpu and (not earlier.streak or earlier.model != gpu.model):
            return False  # it has also failed on a GPU that works, or on another model
        return self._is_enabled and not result.may_follow_process and self._pool.nodes.usable_capacity > 1

    def _start_diagnosis(self, gpu: GpuRecord) -> None:
        """Start to diagnose the GPU's oldest held failure, unless that is under way."""
        if gpu.held and gpu not in self._diagnoses:
            self._diagnoses[gpu] = Diagnosis(gpu, gpu.held[0][0].job.points[0].task in self._flaky_tasks)

    def _on_pass(self, gpu: GpuRecord, job: Job, result: Result) -> None:
        """Remember a job that passed. The pass clears its GPU if no other GPU is in use to compare it with."""
        elapsed_s, by_task = result.outcomes[0]["row"]["elapsed_s"], self._passed.setdefault(gpu.model, {})
        if elapsed_s < by_task.get(job.points[0].task, (math.inf,))[0]:
            by_task[job.points[0].task] = (elapsed_s, job)
        while (diagnosis := self._diagnoses.get(gpu)) and not diagnosis.reference:
            if not diagnosis.is_hang and (
                self._references(diagnosis, self._in_use()) or self._pool.is_starting
            ):
                break
            self._clear(diagnosis)

    def _on_trial(self, diagnosis: Diagnosis, result: Result) -> None:
        suspect, is_retry = diagnosis.suspect, diagnosis.next_trial_is_retry
        verdict = diagnosis.add(result)
        self._has_verdict |= verdict is not None
        # One crash that its retry does not repeat is common, and is not worth more trials.
        if is_retry and (verdict or not suspect.has_crashed_alone):
            suspect.has_crashed_alone |= not verdict
            diagnosis.attempt.failures += 1
            self._clear(diagnosis, result)
        elif verdict is Verdict.GPU_IS_FAULTY:
            self._set_aside(diagnosis)
        elif verdict is Verdict.JOB_FAILS and result.failure and not diagnosis.is_hang:
            # The suspect may be faulty as well, so the reference's failure is more likely the job's own.
            self._clear(diagnosis, None if diagnosis.result.status == Status.WRONG else result)
        elif verdict:
            if verdict is Verdict.JOB_IS_FLAKY and not diagnosis.is_hang:
                suspect.has_crashed_alone = False
                if result.failure:
                    self._flaky_tasks.add(diagnosis.attempt.job.points[0].task)
            self._clear(diagnosis)

    def _clear(self, diagnosis: Diagnosis, result: Result | None = None) -> None:
        """End a diagnosis without blaming the GPU, and settle its job with `result` or else its first result."""
        suspect, wrong = diagnosis.suspect, diagnosis.wrong_result
        result = result or diagnosis.result
        if wrong and diagnosis.is_hang:
            assert diagnosis.job
            log.warning("%s was ok, but wrong when it ran again to test a GPU", diagnosis.job.points[0])
        elif wrong and result.status != Status.WRONG:
            result = wrong
        if result.failure and diagnosis.reference and diagnosis.reference_passes and not diagnosis.is_hang:
            add_note(result.failure["row"], f"It passed when it ran again on {diagnosis.reference.uuid}.")
        del self._diagnoses[suspect], suspect.held[0]
        for outcome in result.outcomes:  # a trial's result does not know the job's earlier failures
            outcome["row"]["attempts"] = diagnosis.attempt.failures + 1
        self._retries.settle(diagnosis.attempt, result)
        self._start_diagnosis(suspect)

    def _set_aside(self, diagnosis: Diagnosis) -> None:
        """Mark the suspect as faulty, and queue its failed jobs again."""
        suspect, failure = diagnosis.suspect, diagnosis.result.failure
        assert failure
        self._faulty.add(suspect.uuid)
        self._on_faulty(
            f"{suspect.uuid} on {suspect.host} fails points that pass on another GPU "
            f"({failure['row']['status']}: {failure_reason(failure['row']['message'])}); "
            f"they run elsewhere, and cluster.exclude={suspect.uuid} leaves it out of later runs"
        )
        del self._diagnoses[suspect]
        for attempt, _ in suspect.held:
            self._retries.add(attempt)
        suspect.held.clear()
        for other in [other for other in self._diagnoses.values() if other.reference is suspect]:
            del self._diagnoses[other.suspect]
            self._start_diagnosis(other.suspect)
        self._pool.reopen_finished()

    # ---- Trials

    def rank_references(self) -> None:
        """Choose the GPUs that may become the reference of each diagnosis that needs one."""
        in_use = self._in_use() if self._diagnoses else {}
        for diagnosis in self._diagnoses.values():
            if diagnosis.job and not (diagnosis.reference or diagnosis.is_suspects_turn):
                best = self._references(diagnosis, in_use)
                diagnosis.candidates = (
                    [] if best and self._awaits_better_reference(diagnosis, best, in_use) else best
                )

    def take_trial(self, actor: Actor, has_no_job: bool) -> Attempt | None:
        """Return a trial for the actor's GPU, if one is due.

        An untested GPU runs a job of its own first, since a faulty one would confirm any failure.
        """
        gpu = self._gpu(actor)
        for diagnosis in self._diagnoses.values():
            if diagnosis.trial or not diagnosis.job:
                continue
            if gpu in diagnosis.candidates and (gpu.is_tested or has_no_job):
                diagnosis.reference, diagnosis.candidates = gpu, []
            if gpu is (diagnosis.suspect if diagnosis.is_suspects_turn else diagnosis.reference):
                diagnosis.trial = Attempt(
                    diagnosis.job, _discard, failures=int(diagnosis.next_trial_is_retry)
                )
                diagnosis.waiting_since = math.inf
                return diagnosis.trial
        return None

    def _in_use(self) -> dict[GpuRecord, Actor]:
        working = self._pool.in_state(ActorState.BUSY, ActorState.IDLE, ActorState.DEAD)
        return {self._gpu(actor): actor for actor in working if not self.is_faulty(actor)}

    def _references(self, diagnosis: Diagnosis, in_use: Mapping[GpuRecord, Actor]) -> list[GpuRecord]:
        """Return the GPUs in use that are the best to compare with the suspect."""
        suspect = diagnosis.suspect
        # A kernel may fail on one model only, so another model is evidence only against a GPU that fails all.
        allows_any_model = (
            suspect.streak == MAX_STREAK
            and not suspect.has_passed
            and diagnosis.result.status != Status.WRONG
        )
        ranks = {
            gpu: (gpu.streak, self._is_doubtful(gpu), gpu.model != suspect.model, gpu.node == suspect.node)
            for gpu, actor in in_use.items()
            if actor.gpu_group == diagnosis.attempt.job.gpu_group
            and gpu is not suspect
            and (gpu.model == suspect.model or allows_any_model)
        }
        best = min(ranks.values(), default=None)
        return [gpu for gpu, rank in ranks.items() if rank == best]

    def _is_doubtful(self, gpu: GpuRecord) -> bool:
        diagnosis = self._diagnoses.get(gpu)
        return bool(diagnosis and (diagnosis.is_hang or diagnosis.reference_passes))

    def _awaits_better_reference(
        self, diagnosis: Diagnosis, references: list[GpuRecord], in_use: Collection[GpuRecord]
    ) -> bool:
        """Return whether an actor is coming on a GPU that is more likely to be healthy than `references`."""
        best = references[0]
        if best.has_passed and best.streak <= 1:
            return False
        released = (gpu for gpu in self._gpus.values() if gpu not in in_use and gpu is not diagnosis.suspect)
        better = {gpu.node for gpu in released if gpu.streak < best.streak and gpu.model == best.model}
        if better and best.is_tested:
            return self._awaits_actor(diagnosis, better)
        failing = [gpu for gpu in self._gpus.values() if gpu.streak > 1]
        own_node, nodes = {diagnosis.suspect.node}, self._pool.nodes.usable
        if {gpu.node for gpu in (*failing, *references)} == own_node and nodes - own_node:
            return self._awaits_actor(diagnosis, nodes - own_node)
        if best.is_tested and len(failing) < MAX_FAILING_GPUS:
            return self._awaits_actor(diagnosis, nodes)
        return self._pool.is_starting and not self._has_verdict

    def advance(self, waiting: Collection[GpuGroup]) -> None:
        """Request the actors that the trials need, and end each diagnosis that cannot get one.

        `waiting` holds the GPU groups that have other jobs.
        """
        in_use = self._in_use()
        busy = {gpu for gpu, actor in in_use.items() if actor.state is not ActorState.IDLE}
        for diagnosis in [diagnosis for diagnosis in self._diagnoses.values() if not diagnosis.trial]:
            diagnosis.job = diagnosis.job or self._passed_job(diagnosis)
            gpu = diagnosis.suspect if diagnosis.is_suspects_turn else diagnosis.reference
            if not diagnosis.job:
                if not self._awaits_first_pass(diagnosis, in_use, busy, waiting):
                    self._clear(diagnosis)
            elif gpu in in_use or diagnosis.candidates:
                diagnosis.waiting_since = math.inf
            elif gpu is diagnosis.suspect:
                if not self._awaits_actor(diagnosis, {gpu.node}):
                    # The GPU's health stays unknown, so the job gets a retry. A wrong answer stands.
                    result = diagnosis.result
                    is_wrong = result.status == Status.WRONG
                    self._clear(diagnosis, replace(result, needs_retry=not is_wrong, is_final=False))
            elif gpu:
                if not self._awaits_actor(diagnosis, {gpu.node}):
                    diagnosis.reference, diagnosis.waiting_since = None, math.inf
            elif not (diagnosis.suspect in busy or self._references(diagnosis, in_use)):
                nodes = self._pool.nodes.usable
                others = nodes - {diagnosis.suspect.node}
                if not (self._awaits_actor(diagnosis, others) or self._awaits_actor(diagnosis, nodes)):
                    self._clear(diagnosis)

    def _passed_job(self, diagnosis: Diagnosis) -> Job | None:
        """Return a job that has passed on the suspect's model, of the failed task if there is one."""
        by_task = self._passed.get(diagnosis.suspect.model, {})
        found = by_task.get(diagnosis.attempt.job.points[0].task) or next(iter(by_task.values()), None)
        return found[1] if found else None

    def _awaits_first_pass(
        self,
        diagnosis: Diagnosis,
        in_use: Collection[GpuRecord],
        busy: set[GpuRecord],
        waiting: Collection[GpuGroup],
    ) -> bool:
        """Return whether a GPU may soon pass a job, with which the suspect could be tested."""
        suspect = diagnosis.suspect
        if self._pool.is_starting or any(gpu.streak < MAX_STREAK for gpu in busy):
            if busy:
                diagnosis.waiting_since = math.inf
            return True
        if diagnosis.attempt.job.gpu_group not in waiting:
            return False
        if nodes := self._nodes_to_try():
            return all(gpu.is_tested for gpu in in_use) and self._awaits_actor(diagnosis, nodes)
        return (
            suspect not in in_use
            and suspect.streak < MAX_STREAK
            and self._awaits_actor(diagnosis, {suspect.node})
        )

    def _awaits_actor(self, diagnosis: Diagnosis, nodes: set[str]) -> bool:
        """Request a further actor on one of the nodes, and return whether it may still come."""
        diagnosis.waiting_since = min(diagnosis.waiting_since, now := clock.monotonic())
        # A GPU that the diagnosis has just used is probably free, whatever became of earlier requests.
        since = diagnosis.waiting_since if diagnosis.is_suspects_turn or diagnosis.reference else -math.inf
        return now - diagnosis.waiting_since < ACTOR_WAIT_LIMIT_S and self._pool.request_extra(nodes, since)


def _discard(*_: object) -> None:
    """Stand in for the callback of a trial, which adds no row."""
