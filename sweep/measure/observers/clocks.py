"""Observing the GPU's clocks, and whether the power limit or throttling lowered them."""

import math

from sweep.clock import clock
from sweep.device.monitoring.nvml import IDLE, POWER_LIMIT, GpuMonitor
from sweep.measure.observers.base import Observer
from sweep.measure.timers import Timer
from sweep.model.columns import Row
from sweep.model.warnings import warn

# Boost clocks vary above this share of the GPU's rated clock without anything being wrong.
THROTTLED_BELOW = 0.75
LIMITED_BELOW = 0.98  # a share of the GPU's highest clock
POLL_INTERVAL_S = 0.01
POWER_WINDOW_S = 1.0
RECOVERY_S = 0.5  # how long the clock may stay low after other work has reached the power limit


class ClockObserver(Observer):
    """Detects the power limit, invalidates throttled samples, and adds the GPU's readings to the row."""

    subject = "the clocks"

    def __init__(self, monitor: GpuMonitor) -> None:
        self._monitor = monitor
        self.is_power_limited = False
        self._throttled_by: set[str] = set()
        self._began = self._polled_at = self._limited_at = 0.0

    def before(self, timer: Timer) -> None:
        self._began = clock.perf_counter()

    def clock_hz(self, timer: Timer) -> float:
        """Return the SM clock, or the highest one if it is unknown. A measured clock is more recent than NVML's."""
        event_timer = timer.backend.event_timer if timer.uses_device_clock else None
        clock_hz = event_timer.clock_hz() if event_timer else self._monitor.sm_clock_hz()
        return min(clock_hz or math.inf, self._monitor.top_clock_hz)

    def invalidates_sample(self, timer: Timer) -> bool:
        event_timer = timer.backend.event_timer if timer.uses_device_clock else None
        if not event_timer and clock.perf_counter() - self._polled_at < POLL_INTERVAL_S:
            return False
        self._polled_at = clock.perf_counter()
        reasons = self._monitor.slowdown_reasons()
        if reasons is None:
            reasons = {"a reason that NVML does not give"}
        # Between the runs that the host times, an idle GPU's low clock is no fault.
        reasons -= set() if event_timer else {IDLE}
        if not reasons:
            return False
        clock_hz = self.clock_hz(timer)
        # NVML keeps reporting the limit for a while after the clock has recovered.
        if POWER_LIMIT in reasons and clock_hz < LIMITED_BELOW * self._monitor.top_clock_hz:
            self.is_power_limited, self._limited_at = True, self._polled_at
        faults = reasons - {POWER_LIMIT}
        if not faults or clock_hz >= THROTTLED_BELOW * timer.backend.properties.clock_hz:
            return False
        self._throttled_by |= faults
        return True

    def after(self, timer: Timer, row: Row) -> None:
        row |= self._monitor.readings()
        if clock.perf_counter() - self._began >= POWER_WINDOW_S:
            row["power_w"] = self._monitor.power_w()
        if self.is_power_limited and not self._was_limited_by_earlier_work():
            warn(row, "power_limited")
        if self._throttled_by:
            warn(row, "throttled", f"throttled by {', '.join(sorted(self._throttled_by))}")

    def _was_limited_by_earlier_work(self) -> bool:
        """Return whether the power limit lowered the clock only at the start, and not in the last second."""
        has_recovered = self._polled_at - self._limited_at >= POWER_WINDOW_S
        return has_recovered and self._limited_at - self._began < RECOVERY_S
