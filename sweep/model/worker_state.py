"""The part of running a job on a worker that is the same for every executor."""

from collections.abc import Callable, Iterable

from sweep.model.columns import Row, printed_column
from sweep.model.job import GpuGroup, Job, Source
from sweep.model.messages import JobRequest, JobResponse, Outcome
from sweep.model.point import Point


class WorkerState:
    """What an executor knows about one worker process. A source identifies the worker by this object."""

    def __init__(self) -> None:
        self.identity: Row = {}  # the columns that describe the worker's host and GPU
        self.gpu_group: GpuGroup = None
        self.precompile_points: list[Point] = []  # of the last request
        self._precompile_count: int | None = None
        self._last_tasks: set[str] = set()  # the worker keeps the files of its last job's versions

    @property
    def is_fresh(self) -> bool:
        """Whether the worker has not finished a job yet."""
        return self._precompile_count is None

    def request(
        self,
        job: Job,
        source: Source,
        is_last_job: bool = False,
        is_allowed: Callable[[Point], bool] | None = None,
    ) -> JobRequest:
        """Build the request for a job, with the upcoming points that the worker should precompile.

        The job says how many points a fresh worker gets. After that, the worker's last response says.
        Points that `is_allowed` rejects are left out.
        """
        count = job.first_precompile_count if self._precompile_count is None else self._precompile_count
        if is_last_job or self.identity["device"] != "cuda":
            count = 0
        self.precompile_points = list(filter(is_allowed, source.upcoming(self, self.gpu_group, count)))
        request = job.request(self.precompile_points)
        for point in (*request["points"], *request["precompile_points"]):
            if "version" in point and point["task"] in self._last_tasks:
                point["version"]["bundle"] = None
        self._last_tasks = {point["task"] for point in request["points"]}
        return request

    def record_response(self, response: JobResponse) -> None:
        """Remember how many points the worker wants to precompile with its next job."""
        self._precompile_count = response["precompile_count"]

    def label_rows(self, outcomes: Iterable[Outcome], attempts: int, printed: str = "") -> None:
        """Add the worker's identity, the number of attempts and the job's output to the row of each outcome."""
        for outcome in outcomes:
            outcome["row"] |= {**self.identity, "attempts": attempts, **printed_column(printed)}
