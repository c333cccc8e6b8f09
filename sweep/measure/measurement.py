"""The timer, checks and observers of one point, and the row that they produce."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from sweep.api.case import Case
from sweep.clock import clock
from sweep.device.backend import Backend
from sweep.measure import statistics
from sweep.measure.check.case_checks import CaseChecks
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.footprint import is_cache_resident, reachable_bytes
from sweep.measure.graph_replay import HIGH_POWER_MIN_S
from sweep.measure.observers.base import Observer, ObserverGroup
from sweep.measure.observers.clocks import ClockObserver
from sweep.measure.observers.energy import EnergyObserver
from sweep.measure.observers.kernels import KernelObserver
from sweep.measure.observers.launch import LaunchObserver
from sweep.measure.observers.sharing import SharingObserver
from sweep.measure.rates import rates, warn_if_impossible
from sweep.measure.sampling import Sampler, Timing
from sweep.measure.stop import SampleLog, StopRule
from sweep.measure.timer_choice import FailedCaptureError, Fallback, choose_timer
from sweep.measure.timers import SelfTimer, Timer, WallTimer
from sweep.model import units
from sweep.model.columns import Row
from sweep.model.status import Status
from sweep.model.warnings import add_note, warn

NVTX_RANGE = "sweep"
# A smaller kernel cannot draw much power if it only moves data, or if it leaves half the SMs idle.
HIGH_POWER_MIN_REGISTERS, HIGH_POWER_MIN_SHARED_BYTES = 65, 16 * 1024

P = ParamSpec("P")
T = TypeVar("T")


def _on_case_thread(
    method: Callable[Concatenate["Measurement", P], T],
) -> Callable[Concatenate["Measurement", P], T]:
    """Make a method run on the thread on which the case was set up, through `Measurement.call`."""

    @functools.wraps(method)
    def call(self: "Measurement", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        result: T = self.call(functools.partial(method, self, *arguments, **keywords))
        return result

    return call


class Measurement:
    """Checks and times the cases of one point. A point may have several in turn, with data at other addresses.

    The methods raise WrongOutputError, FailedCaptureError, or whatever the case raises.
    """

    def __init__(
        self,
        backend: Backend,
        timer: str,
        rule: StopRule,
        verify: str,
        energy_time: float = 0.0,
        may_share_output: bool = False,
    ) -> None:
        self.rule = rule
        self._may_share_output = may_share_output
        self.fallback: Fallback | None = None
        # Calls a function on the thread on which the cases are set up.
        self.call: Callable[[Callable[[], Any]], Any] = operator.call
        self._backend = backend
        self._requested_timer = timer
        self._timer_name: str | None = None
        self._check_each = verify == "each"
        self._kernels = KernelObserver()
        self._clocks = ClockObserver(backend.monitor) if backend.monitor else None
        observers: list[Observer] = [self._kernels]
        if backend.kind == "cuda":
            observers.append(LaunchObserver())
        if energy_time:
            observers.append(
                EnergyObserver(backend.monitor.energy_j if backend.monitor else lambda: None, energy_time)
            )
        if backend.monitor and self._clocks:
            observers += [self._clocks, SharingObserver(backend.monitor)]
        self._observers = ObserverGroup(observers)

    def begin(self, case: Case, checks: CaseChecks) -> None:
        """Run and check a new case once, which also compiles it outside the timing, and choose its timer."""
        self.case, self._checks = case, checks
        checks.watch(case)
        wall = WallTimer(case, self._backend, clock.perf_counter)
        checks.poison(None)
        with self._backend.nvtx_range(NVTX_RANGE):
            first_run_s = wall.time_batch(1).seconds
        wall.wait = self._backend.frameworks.wait_function(wall.returned)
        checks.check_output(wall.returned, "before timing")
        checks.check_side_effects("before timing")
        self.timer, self.fallback = choose_timer(
            self._requested_timer, wall, first_run_s, self.fallback, checks
        )
        if self.fallback and self._timer_name not in (None, self.timer.name):
            raise FailedCaptureError(self.fallback)  # the samples of the earlier cases are of another timer
        self._timer_name = self.timer.name
        self._observers.before(self.timer)

    def end(self) -> None:
        """Drop the current case, so that its memory can be freed."""
        for name in ("case", "_checks", "timer"):
            vars(self).pop(name, None)

    def sampler(self, rule: StopRule) -> Sampler:
        """Return a sampler that always times the current case, even after a new one has begun."""
        return Sampler(self._time_batch, rule, clock.perf_counter, self.timer.shortest_sample_s)

    @property
    def is_power_limited(self) -> bool:
        return bool(self._clocks and self._clocks.is_power_limited)

    def clock_hz(self) -> float:
        return self._clocks.clock_hz(self.timer) if self._clocks else 0.0

    @_on_case_thread
    def may_hit_power_limit(self) -> bool:
        """Return whether the case may reach the GPU's power limit, which takes 0.2 s of running to show."""
        case, kernel = self.case, self._kernels.main
        if self._backend.kind == "cpu" or isinstance(self.timer, SelfTimer) or self.timer.is_memory_bound:
            return False
        is_small_kernel = not kernel or (
            kernel.registers < HIGH_POWER_MIN_REGISTERS and kernel.shared_bytes < HIGH_POWER_MIN_SHARED_BYTES
        )
        only_moves_data = bool(case.bytes_processed or case.items_processed) and not case.flops
        if is_small_kernel and (
            only_moves_data or (kernel and kernel.blocks < self._backend.properties.sm_count / 2)
        ):
            return False
        return self.timer.time_batch(1).seconds >= HIGH_POWER_MIN_S

    @_on_case_thread
    def check_after_timing(self, checked_runs: int = 0) -> None:
        """Check the current case's output and side effects after timing, and in `checked_runs` more runs."""
        if self._checks.checks_output:
            if not self._check_each:  # the timed runs' output must be right, and a run must really write it
                self._check_timed_output()
                self._time_checked_batch(1, "after timing")
            for run in range(checked_runs):
                self._time_checked_batch(1, f"in further run {run + 1} of {checked_runs}")
        self._checks.check_side_effects("after timing")

    @_on_case_thread
    def make_row(self, log: SampleLog, stop_reason: str | None, checked_runs: int = 0) -> Row:
        """Do the final checks of the current case, and return an `ok` row with the statistics of `log`."""
        row = statistics.summarize(log.samples)
        row |= rates(self.case, self._backend.properties, row["median_s"])
        row |= {"status": Status.OK, "message": None, "warnings": [], "stop_reason": stop_reason}
        row |= {"iterations": sum(log.batches), "timer": self.timer.name}
        self._add_timer_warnings(row, log)
        self._observers.after(self.timer, row)
        self.check_after_timing(checked_runs)
        self._checks.check_fresh_inputs()
        self._checks.add_columns(row)
        self._add_rate_warnings(row)
        return row

    def warn_if_unstable(self, row: Row, samples: Sequence[float]) -> None:
        """Warn if the consecutive samples of one case drift or have recurring slow outliers."""
        # The clock keeps changing at the power limit, which the `power_limited` warning already says.
        if not self.is_power_limited and statistics.has_drift(samples, self.timer.drift_limit):
            warn(row, "drift")
        if statistics.is_lumpy(samples):
            mean, median = (
                units.seconds(statistics.summarize(samples)[name]) for name in ("mean_s", "median_s")
            )
            warn(row, "lumpy", f"the mean is {mean}, against a median of {median}")

    @_on_case_thread
    def _time_batch(self, batch: int) -> Timing:
        """Time a batch, check its output under `verify=each`, and mark it invalid if an observer says so."""
        is_checked = self._check_each and self._checks.checks_output
        timing = (
            self._time_checked_batch(batch, "during timing") if is_checked else self.timer.time_batch(batch)
        )
        return timing._replace(is_invalid=self._observers.invalidates_sample(self.timer))

    def _check_timed_output(self) -> None:
        """Check what the timed runs left, or what one more leaves if another side may have overwritten that."""
        try:
            self._checks.check_output(self._last_returned(), "after timing")
        except WrongOutputError:
            if not self._may_share_output:
                raise
            self.timer.time_batch(1)
            self._checks.check_output(self._last_returned(), "after timing")

    def _time_checked_batch(self, batch: int, when: str) -> Timing:
        """Poison the output, time a batch, and check the output."""
        self._checks.poison(self.timer.returned)
        timing = self.timer.time_batch(batch)
        self._checks.check_output(self._last_returned(), when)
        return timing

    def _last_returned(self) -> Any:
        """Return the value that the last run returned."""
        timer: Timer = self.timer
        if isinstance(timer, SelfTimer) and self.case.output is None:
            timer = WallTimer(self.case, self._backend, clock.perf_counter)
            timer.time_batch(1)  # `measure` returns a time, so the value to check has to come from `run`
        return timer.returned

    def _add_timer_warnings(self, row: Row, log: SampleLog) -> None:
        """Add the warnings about a fallback timer, and about the timer's own limits."""
        timer = self.timer
        if self.fallback:
            note = f"timed by {timer.name}, not {self._requested_timer}: {self.fallback.reason}"
            warn(row, f"{timer.name}_fallback", note)
        for code in timer.warnings(row["median_s"], sum(log.batches) / len(log.batches)):
            warn(row, code)

    def _add_rate_warnings(self, row: Row) -> None:
        """Warn if the runs found their data in the L2 cache, or if a rate is impossible on this GPU."""
        case, gpu = self.case, self._backend.properties
        if is_cache_resident(self.timer, row["median_s"]):
            warn(row, "cache_resident")
        warn_if_impossible(row, gpu, lambda: reachable_bytes(self.timer))
        if case.bytes_processed and case.device_memory and gpu.sm_count and not gpu.peak_bytes_per_second:
            add_note(row, "the GPU does not tell its peak bandwidth, as when it shares the host's memory")
