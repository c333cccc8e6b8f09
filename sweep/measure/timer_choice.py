"""Choosing the timer for a case: the one asked for if it sees all the work, else the next best."""

from typing import NamedTuple

from sweep.device.timing.tracer import CuptiError, Trace
from sweep.errors import SweepError
from sweep.measure.graph_replay import GraphReplay, NotReplayableError
from sweep.measure.timers import DEVICE_TIMERS, SelfTimer, Timer, TraceTimer, WallTimer

SURELY_SHORT_S = 500e-6


class Fallback(NamedTuple):
    """A timer that stands in for the one asked for."""

    timer: str
    reason: str


class FailedCaptureError(Exception):
    """A failed capture broke `run`, or CUPTI stopped working. A new case must be timed by the fallback."""

    def __init__(self, fallback: Fallback) -> None:
        self.fallback = fallback


class _FallbackTraceTimer(TraceTimer):
    """Stands in for another timer, and so gives way to `wall` whenever CUPTI fails."""

    reason: str | None

    def trace(self, runs: int) -> Trace:
        try:
            return super().trace(runs)
        except CuptiError as error:
            raise FailedCaptureError(Fallback("wall", f"{self.reason}, and {error.reason}")) from error


def choose_timer(
    asked: str, wall: WallTimer, first_run_s: float, known: Fallback | None
) -> tuple[Timer, Fallback | None]:
    """Choose for the case that `wall` has run once. `known` is what earlier cases of the point needed."""
    backend = wall.backend
    if wall.case.measure:
        return SelfTimer(wall.case, backend, wall.clock), None
    if asked == "wall" or backend.kind == "cpu" or (known and known.timer == "wall"):
        return wall, known
    if asked == "trace" and not backend.tracer:
        raise SweepError(
            'timer=trace needs CUPTI on this machine; pip install ".[trace]", or use another timer'
        )
    assert backend.event_timer
    if known or asked == "trace":
        return _trace_or_wall(asked, wall, known and known.reason)
    if backend.event_timer.unavailable_reason:  # a profiler that causes it would also keep CUPTI to itself
        return wall, Fallback("wall", backend.event_timer.unavailable_reason)
    if wall.wait:
        return _trace_or_wall(asked, wall, "run returns arrays that JAX computes on streams of its own")
    # The first run may have compiled; a second tells how long the work is.
    wall_s = first_run_s if first_run_s < SURELY_SHORT_S else wall.time_batch(1).seconds
    try:
        replay = GraphReplay(wall.case.run, backend.event_timer, wall.clock, wall_s)
    except NotReplayableError as error:
        reason = str(error)
    else:
        return DEVICE_TIMERS[asked](wall.case, backend, wall.clock, replay), None
    try:
        wall.time_batch(1)
    except Exception as error:  # CUDA refuses to wait for an event last recorded in a failed capture
        raise FailedCaptureError(Fallback("trace", reason)) from error
    return _trace_or_wall(asked, wall, reason)


def _trace_or_wall(asked: str, wall: WallTimer, reason: str | None) -> tuple[Timer, Fallback | None]:
    fallback = Fallback("wall", reason or "CUPTI saw no work of run's on the GPU")
    if wall.backend.tracer:
        timer = TraceTimer(wall.case, wall.backend, wall.clock)
        if asked != "trace":
            timer = _FallbackTraceTimer(wall.case, wall.backend, wall.clock)
            timer.reason = reason
        timer.wait, timer.flushes = wall.wait, asked == "cold"
        try:
            if timer.trace(1).spans_ns:
                return timer, Fallback("trace", reason) if reason else None
        except FailedCaptureError as error:
            fallback = error.fallback
        wall.backend.tracer.detach()
    return wall, fallback
