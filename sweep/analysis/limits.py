"""Decides what limits the speed of a point, and finds the compute roofs of a roofline chart."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from sweep.analysis.points import PooledPoint, group_by
from sweep.analysis.quantities import is_compute_bound
from sweep.analysis.rows import BASELINE, FLOP_RATE, SPEEDUP
from sweep.model import units

SPILLS, SM_FRACTION = "sweep.local_bytes", "sweep.sm_fraction"
FEW_BLOCKS_BELOW = 0.8
NEAR_MEMORY_PEAK = 0.75
NEAR_COMPUTE_ROOF = 0.8
# A shorter kernel costs about as much as the GPU needs to start it.
_LAUNCH_BELOW_S = 6e-6
# In FLOP for each byte of peak bandwidth. GPUs do more than this in float32, even without tensor cores.
_MIN_COMPUTE_ROOF = 8


class Limit(StrEnum):
    """What limits the speed of a point."""

    MEMORY = "memory"
    ARITHMETIC = "arithmetic"
    POWER = "the power limit"
    LAUNCH = "the launch"
    BLOCKS = "too few blocks"
    UNKNOWN = "cannot be told"


class Roof(NamedTuple):
    """A FLOP rate that a point, or the baseline of its pair, has reached."""

    rate: float
    point: PooledPoint
    of_baseline: bool = False


Roofs = Mapping[Any, Roof]  # by dtype


def arithmetic_intensity(point: PooledPoint) -> float | None:
    """Return the arithmetic intensity in FLOP per byte, or None unless the task states both."""
    size, _, flops = point.work
    return flops / size if flops and size and point.pooled(FLOP_RATE) else None


def compute_roofs(points: Sequence[PooledPoint]) -> Roofs:
    """Return the highest FLOP rate of each dtype among one GPU's points, if there is evidence that it is a limit.

    Some rate is always the highest. It counts if it reaches the power limit, or if another size or another
    implementation gets about as far.
    """
    if not points or not points[0].rows.has(FLOP_RATE):
        return {}
    rates = (rate for point in points if point.ok for rate in _flop_rates(point))
    roofs = {}
    for dtype, alike in group_by(rates, lambda rate: rate.point.labels.get("dtype")).items():
        top = max(alike, key=lambda one: one.rate)
        near = {
            (one.point.work, one.of_baseline) for one in alike if one.rate >= NEAR_COMPUTE_ROOF * top.rate
        }
        is_high = top.rate >= _MIN_COMPUTE_ROOF * (top.point.first("peak_bytes_per_second") or 0)
        is_confirmed = len(near) > 1 or "power_limited" in top.point.warnings
        fills_gpu = top.of_baseline or not _has_few_blocks(top.point)
        if is_high and is_confirmed and fills_gpu and is_compute_bound(top.point):
            roofs[dtype] = top
    return roofs


def _flop_rates(point: PooledPoint) -> Iterator[Roof]:
    """Yield the point's FLOP rate, and its baseline's if that is another implementation of the same work."""
    if (rate := point.pooled(FLOP_RATE)) and "impossible_rate" not in point.warnings:
        yield Roof(rate, point)
        differing = {word.partition("=")[0] for word in point.labels.get(BASELINE, "").split()}
        if differing in ({"impl"}, {"task"}) and point.pooled(SPEEDUP) and not point.is_own_baseline:
            yield Roof(rate / point.pooled(SPEEDUP), point, of_baseline=True)


def _has_few_blocks(point: PooledPoint) -> bool:
    """Return whether the main kernel leaves SMs idle, and takes at least half of the time."""
    times = point.first("sweep.kernel_times_s") or [0]
    return (point.pooled(SM_FRACTION) or 1) < FEW_BLOCKS_BELOW and 2 * times[0] >= sum(times)


def _roof_fraction(point: PooledPoint, roofs: Roofs) -> float | None:
    roof, rate = roofs.get(point.labels.get("dtype")), point.pooled(FLOP_RATE)
    return rate / roof.rate if roof and rate else None


def _launch_is_timed(point: PooledPoint) -> bool:
    """Return whether the time of a `launch_bound` point is mostly its launch. A GPU timer omits the host's part."""
    return point.labels.get("timer") == "wall" or (point.time_s or 0) < _LAUNCH_BELOW_S


def limit_of(point: PooledPoint, roofs: Roofs) -> Limit:
    """Return what limits an ok point. The first test that it meets decides."""
    warnings = point.warnings
    if "impossible_rate" in warnings:
        return Limit.UNKNOWN
    if (point.pooled("peak_fraction") or 0) >= NEAR_MEMORY_PEAK and "cache_resident" not in warnings:
        return Limit.MEMORY
    if "launch_bound" in warnings and _launch_is_timed(point):
        return Limit.LAUNCH
    if _has_few_blocks(point):
        return Limit.BLOCKS
    if "power_limited" in warnings and "shared_gpu" not in warnings:  # another process may draw the power
        return Limit.POWER
    if (_roof_fraction(point, roofs) or 0) >= NEAR_COMPUTE_ROOF:
        return Limit.ARITHMETIC
    return Limit.LAUNCH if "launch_bound" in warnings else Limit.UNKNOWN


def evidence(point: PooledPoint, roofs: Roofs) -> str:
    """Return the measured facts about what limits an ok point, the deciding one first."""
    limit, warnings = limit_of(point, roofs), point.warnings
    if "impossible_rate" in warnings:
        return "its rate is more than this GPU can reach"
    facts = {}
    if _has_few_blocks(point):
        facts[Limit.BLOCKS] = f"its grid fills {point.pooled(SM_FRACTION):.0%} of the SMs"
    if "power_limited" in warnings:
        watts = point.pooled("power_w")
        facts[Limit.POWER] = f"the GPU lowered its clock{f', and drew {watts:.0f} W' if watts else ''}"
    if share := _roof_fraction(point, roofs):
        facts[Limit.ARITHMETIC] = f"{share:.0%} of the run's highest FLOP rate"
    if (share := point.pooled("peak_fraction")) and limit in (Limit.MEMORY, Limit.UNKNOWN):
        is_cached = "cache_resident" in warnings
        facts[Limit.MEMORY] = "its data is in L2" if is_cached else f"{share:.0%} of peak bandwidth"
    if "launch_bound" in warnings:
        launch = units.seconds(point.pooled("sweep.launch_s")) or "longer"
        facts[Limit.LAUNCH] = (
            "starting it costs as much as its work"
            if _launch_is_timed(point)
            else f"the host takes {launch} to launch it, which the time leaves out"
        )
    ordered = [facts[name] for name in sorted(facts, key=lambda name: name != limit)]
    if spills := point.pooled(SPILLS):
        ordered.append(f"{units.size(spills)} of spills or stack for each thread")
    return "; ".join(ordered + ["another process was on the GPU"] * ("shared_gpu" in warnings))
