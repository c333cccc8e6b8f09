"""The messages between the driver and a worker. They are plain data, so unpickling needs none of our classes."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

from sweep.model.autotune import AutotuneOptions
from sweep.model.columns import Row
from sweep.model.point import Value
from sweep.model.status import Status
from sweep.model.versions import Sources, VersionRequest
from sweep.model.warnings import warn_no_speedup


class PointRequest(TypedDict):
    """One point and the options for measuring it, as sent to a worker."""

    task: str
    axes: dict[str, Value]
    timer: str
    stop: dict[str, Any]
    verify: str
    seed: int
    energy_time: float
    timeout: float
    version: NotRequired[VersionRequest]
    autotune: NotRequired[AutotuneOptions]


class JobRequest(TypedDict):
    """A `Job` as sent to a worker. See `Job` for the meaning of the fields."""

    points: list[PointRequest]
    baseline: int | None
    repeat: int
    slow_above_s: float | None
    checked_runs: int
    precompile_points: list[PointRequest]  # upcoming points, compiled before any timing starts


class Outcome(TypedDict):
    """The result of one point. The task's metrics are kept apart from our columns, as their names may clash."""

    row: Row
    metrics: Row
    sources: NotRequired[list[Sources]]  # of a point that has a version, and then of its baseline


class JobResponse(TypedDict):
    """A worker's reply to a job, with an outcome for each point and the state of the worker's process."""

    outcomes: list[Outcome]
    printed: str
    context_broken: bool  # every later CUDA call in this process would fail
    out_of_memory: int | None  # the index of a point that ran out of memory, which other points may hold
    leak: str | None  # what the job left in this process that cannot be undone
    precompile_count: int  # how many upcoming points the next request should list
    is_gpu_awaited: NotRequired[bool]  # another process waits for the GPU's lock


def warn_unpaired(outcomes: Iterable[Outcome], failure: Row, is_baseline: bool = True) -> None:
    """Warn in each ok row that it has no speed-up, because its baseline, or else its pair, ended with `failure`."""
    for outcome in outcomes:
        if outcome["row"]["status"] == Status.OK:
            warn_no_speedup(outcome["row"], failure, is_baseline)
