"""What goes to a worker and comes back: plain data, which needs none of our classes on the way."""

from typing import Any, TypedDict

from sweep.model.columns import Row
from sweep.model.point import Value


class PointRequest(TypedDict):
    task: str
    axes: dict[str, Value]
    timer: str
    stop: dict[str, Any]
    verify: str
    seed: int
    energy_time: float
    timeout: float


class JobRequest(TypedDict):
    """A `Job`, whose fields these are."""

    points: list[PointRequest]
    baseline: int | None
    repeat: int
    slow_above_s: float | None
    checked_runs: int
    precompile_points: list[PointRequest]  # to compile for, before any timing


class Outcome(TypedDict):
    """Of one point. The task's metrics stay apart from our columns, whose names they may share."""

    row: Row
    metrics: Row


class JobResponse(TypedDict):
    outcomes: list[Outcome]
    printed: str
    context_broken: bool  # every later CUDA call in this process would fail
    out_of_memory: int | None  # which point ran out of memory that other points may hold in this process
    leak: str | None  # what the job left in this process that cannot be undone
    precompile_count: int  # how many upcoming points the next request should name
