"""Times a few finished points again on the other GPUs of their model, to measure how the GPUs differ."""

import dataclasses
import math
import statistics
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sweep.analysis.gpu_speeds import GpuLinks, GpuSpeeds, variance
from sweep.model.columns import Row
from sweep.model.job import GpuGroup, Job, NoJob, Source
from sweep.model.point import Point
from sweep.model.status import Status
from sweep.model.worker_state import WorkerState
from sweep.results.calibration import GpuTiming, ReferencePoint

TIME_SHARE = 0.04  # of a GPU's measuring time; a missing link may cost more
MAX_REFERENCES = 12  # for each GPU model
RECENT_POINTS = 16  # of each GPU, from which the reference points are chosen
_CLOSE_RATIO = 1.15
_ERROR_STEP = 0.005  # points whose errors differ by less are equally good as references


class Calibration:
    """A run's reference points, from earlier commands and from this one."""

    def __init__(self, points: list[ReferencePoint]) -> None:
        self.points = points
        self.new_timings = 0  # how many this command has added
        self.running = 0  # how many calibration jobs have not finished
        self._speeds: GpuSpeeds | None = None

    @property
    def speeds(self) -> GpuSpeeds:
        """How the GPUs differ, according to the timings so far."""
        self._speeds = self._speeds or GpuSpeeds(self.points)
        return self._speeds

    def add_timing(self, point: ReferencePoint, timing: GpuTiming) -> None:
        point.timings.append(timing)
        self.new_timings += 1
        self._speeds = None


class _Finished(NamedTuple):
    """A measured point that could become a reference."""

    job: Job
    timing: GpuTiming
    elapsed_s: float


@dataclass(eq=False)
class _Reference:
    """A reference point that this command has chosen, with the GPUs that have been given it."""

    origin: _Finished
    stored: ReferencePoint
    given_to: set[str]


@dataclass
class _Gpu:
    """What one GPU has measured."""

    recent: deque[_Finished] = field(default_factory=lambda: deque(maxlen=RECENT_POINTS))
    budget_s: float = 0.0
    has_failed: bool = False  # it did not time a reference point, so others must time one of its points

    def has_time_close_to(self, other: "_Gpu") -> bool:
        """Return whether a difference between the two GPUs could change the order of two of their recent points."""
        ratios = (a.timing.median_s / b.timing.median_s for a in self.recent for b in other.recent)
        return any(1 / _CLOSE_RATIO < ratio < _CLOSE_RATIO for ratio in ratios)


@dataclass
class _Model:
    """The GPUs of one model that have measured a point, by UUID, and their reference points."""

    gpus: dict[str, _Gpu] = field(default_factory=dict)
    references: list[_Reference] = field(default_factory=list)


class CalibratingSource:
    """Hands out another source's jobs, and between them the calibration jobs that link the GPUs of each model.

    In a grid, a GPU times the next reference point whenever its share of time covers that, and near the end it
    times one if it is not yet linked to the others. In a search it links itself at once, since the times guide
    the search, and does no more, since the play-off decides. A model with one GPU gets no calibration job.
    """

    def __init__(
        self, source: Source, calibration: Calibration, stored: Iterable[tuple[Job, Row]], is_search: bool
    ) -> None:
        """`stored` holds some valid rows of each GPU of an earlier command, each with its job."""
        self._source, self._calibration, self._is_search = source, calibration, is_search
        self._models: dict[str, _Model] = {}
        self._links = self._expected_links()
        self._given: dict[Job, tuple[_Model, _Reference, str]] = {}  # with the UUID of the GPU that got it
        self._gpu_of_worker: dict[Hashable, str] = {}
        for job, row in stored:
            self._record(job, row, share=0)

    @property
    def total(self) -> int:
        return self._source.total

    @property
    def note(self) -> str:
        return self._source.note

    def add_gpu_group(self, gpu_group: GpuGroup) -> None:
        self._source.add_gpu_group(gpu_group)

    def waiting(self) -> dict[GpuGroup, int]:
        return self._source.waiting()

    def upcoming(self, worker: Hashable, gpu_group: GpuGroup, count: int) -> list[Point]:
        return self._source.upcoming(worker, gpu_group, count)

    def remove_worker(self, worker: Hashable) -> None:
        self._gpu_of_worker.pop(worker, None)
        self._source.remove_worker(worker)

    def ask(self, worker: Hashable, gpu_group: GpuGroup) -> Job | NoJob:
        assert isinstance(worker, WorkerState)
        uuid = self._gpu_of_worker[worker] = worker.identity.get("gpu_uuid", "")
        model = self._models.get(worker.identity.get("gpu_name", ""))
        if not (model and uuid in model.gpus and len(model.gpus) > 1) or model.gpus[uuid].has_failed:
            return self._source.ask(worker, gpu_group)
        must_link = self._is_search or self.waiting().get(gpu_group, 0) < 2 * len(model.gpus)
        reference = self._missing_link(model, uuid) if must_link else self._affordable(model, uuid)
        if not reference:
            return self._source.ask(worker, gpu_group)
        if reference not in model.references:
            model.references.append(reference)
            self._calibration.points.append(reference.stored)
        reference.given_to.add(uuid)
        self._links.link(reference.given_to)
        model.gpus[uuid].budget_s -= reference.origin.elapsed_s
        job = dataclasses.replace(reference.origin.job, gpu_group=gpu_group, is_calibration=True)
        job.slow_above_s = job.slow_above_s and math.inf  # a reference is always timed in full
        self._given[job] = model, reference, uuid
        self._calibration.running += 1
        return job

    def tell(self, job: Job, rows: Sequence[Row]) -> None:
        if not job.is_calibration:
            self._record(job, rows[0], TIME_SHARE)
            self._source.tell(job, rows)
            return
        (model, reference, uuid), timing = self._given.pop(job), _timing(rows[0])
        self._calibration.running -= 1
        # A retry may have run on another GPU or model, and a timer may have fallen back to another.
        is_same_model = self._models.get(rows[0].get("gpu_name", "")) is model
        if timing and is_same_model and timing.timer == reference.origin.timing.timer:
            self._calibration.add_timing(reference.stored, timing)
            reference.given_to.add(timing.gpu_uuid)
        if all(one.gpu_uuid != uuid for one in reference.stored.timings):
            model.gpus[uuid].has_failed = True
            reference.given_to.discard(uuid)
            self._links = self._expected_links()

    def _expected_links(self) -> GpuLinks:
        """Return how the GPUs will be linked once the running calibration jobs have finished."""
        timed = ([timing.gpu_uuid for timing in one.timings] for one in self._calibration.points)
        given = (one.given_to for model in self._models.values() for one in model.references)
        return GpuLinks([*timed, *given])

    def _record(self, job: Job, row: Row, share: float) -> None:
        """Remember a row as a possible reference, and add `share` of its duration to its GPU's budget."""
        if len(job.points) == 1 and not (job.checked_runs or job.is_discovery) and (timing := _timing(row)):
            gpus = self._models.setdefault(row["gpu_name"], _Model()).gpus
            gpu = gpus.get(timing.gpu_uuid) or gpus.setdefault(timing.gpu_uuid, _Gpu())
            gpu.recent.append(_Finished(job, timing, row["elapsed_s"]))
            gpu.budget_s += share * row["elapsed_s"]

    def _affordable(self, model: _Model, uuid: str) -> _Reference | None:
        """Return the GPU's next reference point, if its budget covers that."""
        gpu = model.gpus[uuid]
        reference = next((one for one in model.references if uuid not in one.given_to), None)
        if not reference and len(model.references) < MAX_REFERENCES:
            if gpu.budget_s < statistics.median(finished.elapsed_s for finished in gpu.recent):
                return None
            reference = _choose(model, model.gpus.keys() - {uuid})
        return reference if reference and reference.origin.elapsed_s <= gpu.budget_s else None

    def _missing_link(self, model: _Model, uuid: str) -> _Reference | None:
        """Return a reference point that links the GPU to others, unless those will link themselves."""
        unlinked, own = model.gpus.keys() - self._links.of(uuid), model.gpus[uuid]
        if len(own.recent) < RECENT_POINTS:  # one more point costs a small grid much, so it must matter
            unlinked = {other for other in unlinked if own.has_time_close_to(model.gpus[other])}
        if reference := next((one for one in model.references if one.given_to & unlinked), None):
            return reference
        # A GPU that is still working will time this GPU's reference point, which gives a smaller error.
        if any(uuid in one.given_to for one in model.references):
            working = (gpu for gpu in self._gpu_of_worker.values() if not model.gpus.get(gpu, own).has_failed)
            unlinked -= {linked for gpu in working for linked in self._links.of(gpu)}
        return _choose(model, unlinked) if unlinked else None


def _choose(model: _Model, uuids: Iterable[str]) -> _Reference:
    """Make a reference of a recent point of these GPUs: a precise one that is quick, of a task that has few."""
    candidates = [finished for uuid in sorted(uuids) for finished in model.gpus[uuid].recent]
    slow_above_s = 1.5 * statistics.median(finished.elapsed_s for finished in candidates)
    chosen = {one.origin.job for one in model.references}
    tasks = Counter(one.stored.task for one in model.references)
    origin = min(
        candidates,
        key=lambda one: (
            one.job in chosen,
            one.elapsed_s > slow_above_s,
            tasks[one.job.points[0].task],
            variance(one.timing) ** 0.5 // _ERROR_STEP,
        ),
    )
    point = origin.job.points[0]
    return _Reference(origin, ReferencePoint(point.task, point.id, [origin.timing]), {origin.timing.gpu_uuid})


def _timing(row: Row) -> GpuTiming | None:
    """Return a row's time on its GPU, or None if it has no GPU or no complete, positive time of its own."""
    if row["status"] != Status.OK or not row.get("gpu_uuid") or not row.get("median_s"):
        return None
    if {"dropped", "reused"}.intersection(row.get("warnings") or ()):
        return None
    return GpuTiming._make([*map(row.get, GpuTiming._fields[:-1]), len(row["samples_s"])])
