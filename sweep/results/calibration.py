"""Store a run's calibration: the times of a few points that were measured on several GPUs of one model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from sweep.results import schema


class GpuTiming(NamedTuple):
    """One measurement of a point on one GPU. The fields are named like the columns that they come from."""

    gpu_uuid: str
    median_s: float
    ci_low_s: float | None
    ci_high_s: float | None
    timer: str | None
    warnings: list[str] | None
    sample_count: int


@dataclass(eq=False)
class ReferencePoint:
    """A point with its times on several GPUs, whose ratios show how those GPUs differ."""

    task: str
    point_id: str
    timings: list[GpuTiming]

    def to_metadata(self) -> dict[str, Any]:
        return {**vars(self), "timings": [timing._asdict() for timing in self.timings]}


def reference_points(table: pa.Table) -> list[ReferencePoint]:
    """Return the reference points of all the runs in a merged table."""
    return [
        ReferencePoint(one["task"], one["point_id"], [GpuTiming(**timing) for timing in one["timings"]])
        for stored in schema.read_metadata(table, "calibration", {}).values()
        for one in stored
    ]
