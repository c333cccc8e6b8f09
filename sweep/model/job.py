"""A job, and the two seams that it passes through: the source that gives it and the executor that runs it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from sweep.model.columns import Row
from sweep.model.messages import JobRequest, Outcome, PointRequest
from sweep.model.point import Point

# The model or GPU that a job must run on. None when any will do.
GpuGroup = str | None


@dataclass(slots=True, eq=False)
class Job:
    """One point, or a few that are timed in alternation on one GPU. Each of `points` gets a row."""

    points: tuple[Point, ...]
    repeat: int
    gpu_group: GpuGroup
    baseline: Point | None = None  # what the speed-ups are over; it need not be among `points`
    slow_above_s: float | None = None  # sampling is cut short for a point that is clearly slower than this
    checked_runs: int = 0  # further runs of each point to check one by one, to catch a rare fault
    first_precompile_count: int = 0  # upcoming points to compile for, if this is its worker's first job

    @property
    def all_points(self) -> tuple[Point, ...]:
        """The points, then the reference if it is none of them."""
        if self.baseline is None or any(point.id == self.baseline.id for point in self.points):
            return self.points
        return (*self.points, self.baseline)

    @property
    def baseline_index(self) -> int | None:
        """The reference's place in `timed`."""
        return [point.id for point in self.all_points].index(self.baseline.id) if self.baseline else None

    def request(self, precompile_points: Sequence[Point] = ()) -> JobRequest:
        return JobRequest(
            points=[_point_request(point) for point in self.all_points],
            baseline=self.baseline_index,
            repeat=self.repeat,
            slow_above_s=self.slow_above_s,
            checked_runs=self.checked_runs,
            precompile_points=[_point_request(point) for point in precompile_points],
        )


def _point_request(point: Point) -> PointRequest:
    method = point.method
    return PointRequest(
        task=point.task,
        axes=dict(point.axes),
        timer=point.timer,
        stop=dict(method.stop),
        verify=method.verify,
        seed=method.seed,
        energy_time=method.energy_time,
        timeout=method.timeout,
    )


class NoJob(Enum):
    WAIT = auto()  # ask again: there will be more
    DONE = auto()  # for this lane


class Source(Protocol):
    """Decides what to measure next. `worker` is any value that stays the same for one actor."""

    @property
    def total(self) -> int:
        """The rows that the open lanes will give, as far as is known."""

    @property
    def note(self) -> str:
        """A few words for the progress line."""

    def add_gpu_group(self, gpu_group: GpuGroup) -> None:
        """Hear that a GPU of this lane exists, perhaps not for the first time."""

    def waiting(self) -> dict[GpuGroup, int]:
        """The jobs not yet given out, for each lane that has or may yet get some. A guess will do."""

    def ask(self, worker: Hashable, gpu_group: GpuGroup) -> Job | NoJob: ...

    def upcoming(self, worker: Hashable, gpu_group: GpuGroup, count: int) -> list[Point]:
        """Up to `count` points that this worker will probably be given next."""

    def tell(self, job: Job, rows: Sequence[Row]) -> None:
        """Hear the stored rows of a job's points. Every job is told once, whatever became of it."""

    def remove_worker(self, worker: Hashable) -> None:
        """Hear that a worker has left."""


# Takes a finished job, an outcome for each of its points, and whatever the tasks printed.
RecordCallback = Callable[[Job, Sequence[Outcome], str], None]


class Executor(Protocol):
    def run(self, source: Source, record: RecordCallback, tick: Callable[[], None]) -> None:
        """Run the source's jobs until it has no more. `tick` is called often, and may raise to stop it."""
