"""Choosing the timer for a case: the requested one if it sees all the work, otherwise the next best."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sweep.device.timing.tracer import CuptiError, Trace
from sweep.errors import SweepError
from sweep.measure.check.case_checks import CaseChecks
from sweep.measure.graph_replay import GraphReplay, NotReplayableError
from sweep.measure.timers import ColdTimer, HotTimer, RotateTimer, SelfTimer, Timer, TraceTimer, WallTimer

NO_COMPILE_BELOW_S = 500e-6  # a first run this short cannot have compiled anything


class Fallback(NamedTuple):
    """The timer that replaces the requested one, and the reason why."""

    timer: str
    reason: str

    @property
    def rank(self) -> int:
        """A timer of a higher rank can time every case that one of a lower rank can."""
        return ("cold", "trace", "wall").index(self.timer)


class FailedCaptureError(Exception):
    """A failed graph capture broke `run`, or CUPTI stopped working. The point must be retried with `fallback`."""

    def __init__(self, fallback: Fallback) -> None:
        self.fallback = fallback


class _FallbackTraceTimer(TraceTimer):
    """A trace timer that replaces another timer, and so falls back to `wall` whenever CUPTI fails."""

    reason: str | None

    def trace(self, runs: int) -> Trace:
        try:
            return super().trace(runs)
        except CuptiError as error:
            raise FailedCaptureError(Fallback("wall", f"{self.reason}, and {error.reason}")) from error


def choose_timer(
    requested: str, wall: WallTimer, first_run_s: float, known: Fallback | None, checks: CaseChecks
) -> tuple[Timer, Fallback | None]:
    """Return the timer for the case that `wall` has run once, and the fallback if it is not the requested one.

    `known` is the fallback that earlier cases of the point needed. `checks` are the case's own.
    """
    backend = wall.backend
    if wall.case.measure:
        return SelfTimer(wall.case, backend, wall.clock), None
    if requested == "wall" or backend.kind == "cpu" or (known and known.timer == "wall"):
        return wall, known
    if requested == "trace" and not backend.tracer:
        raise SweepError(
            'timer=trace needs CUPTI on this machine; pip install ".[trace]", or use another timer'
        )
    assert backend.event_timer
    if (known and known.timer == "trace") or requested == "trace":
        return _trace_or_wall(requested, wall, known and known.reason)
    if backend.event_timer.unavailable_reason:  # a profiler that causes it would also keep CUPTI to itself
        return wall, Fallback("wall", backend.event_timer.unavailable_reason)
    if wall.wait:
        return _trace_or_wall(requested, wall, "run returns arrays that JAX computes on streams of its own")
    # The first run may have compiled; a second run shows how long the work takes.
    wall_s = first_run_s if first_run_s < NO_COMPILE_BELOW_S else wall.time_batch(1).seconds
    capture = partial(GraphReplay, wall.case.run, backend.event_timer, wall.clock, wall_s)
    try:
        if requested == "rotate" and not known:
            return _rotate_or_cold(wall, capture, checks)
        timer_class = HotTimer if requested == "hot" else ColdTimer
        return timer_class(wall.case, backend, wall.clock, capture()), known
    except NotReplayableError as error:
        reason = str(error)
    try:
        wall.time_batch(1)
    except Exception as error:  # CUDA refuses to wait for an event last recorded in a failed capture
        raise FailedCaptureError(Fallback("trace", reason)) from error
    return _trace_or_wall(requested, wall, reason)


def _rotate_or_cold(
    wall: WallTimer, capture: Callable[[], GraphReplay], checks: CaseChecks
) -> tuple[Timer, Fallback | None]:
    """Return a rotate timer if runs on copies give the right time, and otherwise a cold timer, with the fallback."""
    from sweep.device.memory.allocations import next_serial
    from sweep.measure.rotation import NotRotatableError, Rotation

    first_temporary = next_serial()
    replay = capture()
    try:
        rotation = Rotation(wall.case, checks, wall.backend, replay, first_temporary)
    except NotRotatableError as error:
        return ColdTimer(wall.case, wall.backend, wall.clock, replay), Fallback("cold", str(error))
    return RotateTimer(wall.case, wall.backend, wall.clock, replay, rotation), None


def _trace_or_wall(requested: str, wall: WallTimer, reason: str | None) -> tuple[Timer, Fallback | None]:
    """Return a trace timer if CUPTI sees the case's work, and otherwise the wall timer, with the fallback."""
    fallback = Fallback("wall", reason or "CUPTI saw no work of run's on the GPU")
    if wall.backend.tracer:
        timer = TraceTimer(wall.case, wall.backend, wall.clock)
        if requested != "trace":
            timer = _FallbackTraceTimer(wall.case, wall.backend, wall.clock)
            timer.reason = reason
        timer.wait, timer.flushes_l2 = wall.wait, requested in ("cold", "rotate")
        try:
            if timer.trace(1).spans_ns:
                return timer, Fallback("trace", reason) if reason else None
        except FailedCaptureError as error:
            fallback = error.fallback
        wall.backend.tracer.detach()
    return wall, fallback
