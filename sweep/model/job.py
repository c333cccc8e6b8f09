"""Jobs, the interface of a source that produces them, and the interface of an executor that runs them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from sweep.model.columns import Row
from sweep.model.messages import JobRequest, Outcome, PointRequest
from sweep.model.point import Point

# The GPU model or the single GPU that a job must run on. None when any will do.
GpuGroup = str | None


@dataclass(slots=True, eq=False)
class Job:
    """One point, or a few that are timed interleaved on one GPU. Each of `points` gets a row."""

    points: tuple[Point, ...]
    repeat: int
    gpu_group: GpuGroup
    baseline: Point | None = None  # speed-ups are relative to it; it need not be among `points`
    slow_above_s: float | None = None  # a clearly slower point is dropped early; infinity drops none
    checked_runs: int = 0  # further runs of each point to check one by one, to catch a rare fault
    first_precompile_count: int = 0  # upcoming points to precompile, if this is its worker's first job
    is_calibration: bool = False  # it times a finished point on another GPU, and adds no row
    is_discovery: bool = False  # it finds the autotuned kernels that its points launch, and adds no row

    @property
    def all_points(self) -> tuple[Point, ...]:
        """The job's points, followed by the baseline if it is not one of them."""
        if self.baseline is None or any(point.id == self.baseline.id for point in self.points):
            return self.points
        return (*self.points, self.baseline)

    @property
    def baseline_index(self) -> int | None:
        """The index of the baseline in `all_points`, or None if the job has no baseline."""
        return [point.id for point in self.all_points].index(self.baseline.id) if self.baseline else None

    def request(self, precompile_points: Sequence[Point] = ()) -> JobRequest:
        """Convert the job to the plain data that is sent to a worker."""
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
    request = PointRequest(
        task=point.task,
        axes=dict(point.axes),
        timer=point.timer,
        stop=dict(method.stop),
        verify=method.verify,
        seed=method.seed,
        energy_time=method.energy_time,
        timeout=method.timeout,
    )
    if method.autotune:
        request["autotune"] = method.autotune
    if point.version:  # to a worker, each version is a task of its own
        request["task"], request["version"] = f"{point.task} {point.version.key}", point.version.request()
    return request


class NoJob(Enum):
    """What a source returns when it has no job to give."""

    WAIT = auto()  # ask again: there will be more
    DONE = auto()  # this GPU group has no more jobs


class Source(Protocol):
    """Decides what to measure next. `worker` is any value that identifies one worker process."""

    @property
    def total(self) -> int:
        """The estimated number of rows that the GPU groups added so far will produce."""

    @property
    def note(self) -> str:
        """A short status text for the progress line."""

    def add_gpu_group(self, gpu_group: GpuGroup) -> None:
        """Register a GPU group that has a GPU available. Repeated calls have no effect."""

    def waiting(self) -> dict[GpuGroup, int]:
        """Estimate the jobs not yet handed out, for each GPU group that has some or may get some."""

    def ask(self, worker: Hashable, gpu_group: GpuGroup) -> Job | NoJob:
        """Return the worker's next job, or say whether to wait for one or stop."""

    def upcoming(self, worker: Hashable, gpu_group: GpuGroup, count: int) -> list[Point]:
        """Return up to `count` points that this worker will probably be given next."""

    def tell(self, job: Job, rows: Sequence[Row]) -> None:
        """Receive the stored rows of a job. This is called once for every job, even one that failed."""

    def remove_worker(self, worker: Hashable) -> None:
        """Release whatever was reserved for a worker that has left."""


# Takes a finished job, an outcome for each of its points, and whatever the tasks printed.
RecordCallback = Callable[[Job, Sequence[Outcome], str], None]


class Executor(Protocol):
    """Runs jobs on workers, either through Ray or in this process."""

    def run(self, source: Source, record: RecordCallback, tick: Callable[[], None]) -> None:
        """Run the source's jobs until it has no more. `tick` is called often, and may raise to stop it."""
