"""One point, measured: check, choose the timer, sample, check again, and describe the result."""

from collections.abc import Sequence
from typing import Any

from sweep.api.case import Case
from sweep.clock import clock
from sweep.device.backend import Backend
from sweep.measure import statistics
from sweep.measure.check.case_checks import CaseChecks
from sweep.measure.observers.base import Observer, ObserverGroup
from sweep.measure.observers.clocks import ClockObserver
from sweep.measure.observers.energy import EnergyObserver
from sweep.measure.observers.kernels import KernelObserver
from sweep.measure.observers.sharing import SharingObserver
from sweep.measure.sampling import Sampler, Timing
from sweep.measure.stop import SampleLog, StopRule
from sweep.measure.timer_choice import Fallback, choose_timer
from sweep.measure.timers import SelfTimer, Timer, WallTimer
from sweep.model import units
from sweep.model.columns import Row
from sweep.model.status import Status
from sweep.model.warnings import add_note, warn

NVTX_RANGE = "sweep"
# A run that is shorter, or has a kernel this plain and says only what bytes it moves, cannot draw much power.
HIGH_POWER_MIN_S, HIGH_POWER_MIN_REGISTERS, HIGH_POWER_MIN_SHARED_BYTES = 10e-6, 65, 16 * 1024


class Measurement:
    """A point may have several cases in turn, each with its data in another place.

    The methods raise WrongOutputError, FailedCaptureError, or whatever the case raises.
    """

    def __init__(
        self, backend: Backend, timer: str, rule: StopRule, verify: str, energy_time: float = 0.0
    ) -> None:
        self.rule = rule
        self.fallback: Fallback | None = None
        self._backend = backend
        self._asked = timer
        self._check_each = verify == "each"
        self._kernels = KernelObserver()
        self._clocks = ClockObserver(backend.monitor) if backend.monitor else None
        observers: list[Observer] = [self._kernels]
        if energy_time:
            observers.append(
                EnergyObserver(backend.monitor.energy_j if backend.monitor else lambda: None, energy_time)
            )
        if backend.monitor and self._clocks:
            observers += [self._clocks, SharingObserver(backend.monitor)]
        self._observers = ObserverGroup(observers)

    def begin(self, case: Case, checks: CaseChecks) -> None:
        """Take up a case: run and check it once, which also takes compiling out of the timing, and find its timer."""
        self.case, self._checks = case, checks
        checks.watch(case)
        wall = WallTimer(case, self._backend, clock.perf_counter)
        checks.poison(None)
        with self._backend.nvtx_range(NVTX_RANGE):
            first_run_s = wall.time_batch(1).seconds
        wall.wait = self._backend.frameworks.wait_function(wall.returned)
        checks.check_output(wall.returned, "before timing")
        checks.check_side_effects("before timing")
        self.timer, self.fallback = choose_timer(self._asked, wall, first_run_s, self.fallback)
        self._observers.before(self.timer)

    def end(self) -> None:
        """Let go of the case and its memory."""
        for name in ("case", "_checks", "timer"):
            vars(self).pop(name, None)

    def sampler(self, rule: StopRule) -> Sampler:
        """Make a sampler of whichever case is the present one."""
        return Sampler(self._read, rule, clock.perf_counter, self.timer.shortest_sample_s)

    @property
    def is_power_limited(self) -> bool:
        return bool(self._clocks and self._clocks.is_power_limited)

    def may_hit_power_limit(self) -> bool:
        """Whether the case is worth running for the 0.2 s in which the limit would show."""
        case, kernel = self.case, self._kernels.main
        if self._backend.kind == "cpu" or isinstance(self.timer, SelfTimer):
            return False
        is_plain = not kernel or (
            kernel.registers < HIGH_POWER_MIN_REGISTERS and kernel.shared_bytes < HIGH_POWER_MIN_SHARED_BYTES
        )
        only_moves_data = bool(case.bytes_processed or case.items_processed) and not case.flops
        if is_plain and (
            only_moves_data or (kernel and kernel.blocks < self._backend.properties.sm_count / 2)
        ):
            return False
        return self.timer.time_batch(1).seconds >= HIGH_POWER_MIN_S

    def check_after_timing(self, checked_runs: int = 0) -> None:
        """Check the present case after its timing."""
        if self._checks.checks_output:
            if not self._check_each:  # what the timed runs left must be right, and they must really write it
                self._checks.check_output(self._returned(), "after timing")
                self._checked_read(1, "after timing")
            for run in range(checked_runs):
                self._checked_read(1, f"in further run {run + 1} of {checked_runs}")
        self._checks.check_side_effects("after timing")

    def make_row(self, log: SampleLog, stop_reason: str | None, checked_runs: int = 0) -> Row:
        """Finish with the present case, and make the columns of an `ok` row."""
        row = statistics.summarize(log.samples)
        row |= self._rates(row["median_s"])
        row |= {"status": Status.OK, "message": None, "warnings": [], "stop_reason": stop_reason}
        row |= {"iterations": sum(log.batches), "timer": self.timer.name}
        self._warn(row, log)
        self._observers.after(self.timer, row)
        self.check_after_timing(checked_runs)
        self._checks.add_columns(row)
        return row

    def warn_if_unstable(self, row: Row, samples: Sequence[float]) -> None:
        """Judge samples that one case gave, one after the other."""
        # Under the power limit the clock never stops moving, which that warning says already.
        if not self.is_power_limited and statistics.has_drift(samples, self.timer.drift_limit):
            warn(row, "drift")
        if statistics.is_lumpy(samples):
            mean, median = (
                units.seconds(statistics.summarize(samples)[name]) for name in ("mean_s", "median_s")
            )
            warn(row, "lumpy", f"the mean is {mean}, against a median of {median}")

    def _read(self, batch: int) -> Timing:
        is_checked = self._check_each and self._checks.checks_output
        timing = self._checked_read(batch, "during timing") if is_checked else self.timer.time_batch(batch)
        return timing._replace(is_invalid=self._observers.invalidates_sample(self.timer))

    def _checked_read(self, batch: int, when: str) -> Timing:
        self._checks.poison(self.timer.returned)
        timing = self.timer.time_batch(batch)
        self._checks.check_output(self._returned(), when)
        return timing

    def _returned(self) -> Any:
        timer: Timer = self.timer
        if isinstance(timer, SelfTimer) and self.case.output is None:
            timer = WallTimer(self.case, self._backend, clock.perf_counter)
            timer.time_batch(1)  # `measure` returns a time, so the value to check has to come from `run`
        return timer.returned

    def _rates(self, median_s: float) -> Row:
        case, peak = self.case, self._backend.properties.peak_bytes_per_second
        rates: Row = {
            "bytes_processed": case.bytes_processed,
            "items_processed": case.items_processed,
            "flops": case.flops,
        }
        if median_s > 0:
            for name, work in list(rates.items()):
                if work is not None:
                    rates[f"{name.removesuffix('_processed')}_per_second"] = work / median_s
            if peak and case.device_memory and case.bytes_processed is not None:
                rates["peak_fraction"] = rates["bytes_per_second"] / peak
        return rates

    def _warn(self, row: Row, log: SampleLog) -> None:
        case, timer, gpu = self.case, self.timer, self._backend.properties
        if self.fallback:
            note = f"timed by {timer.name}, not {self._asked}: {self.fallback.reason}"
            warn(row, f"{timer.name}_fallback", note)
        moved = case.bytes_processed if case.device_memory else None
        is_flushed = self._asked == "cold" and timer.name in ("cold", "trace")
        if moved and moved <= gpu.l2_bytes and not is_flushed:
            warn(row, "cache_resident")
        if moved and self._backend.kind == "cuda" and not gpu.peak_bytes_per_second:
            add_note(row, "the GPU does not tell its peak bandwidth, as when it shares the host's memory")
        for code in timer.warnings(row["median_s"], sum(log.batches) / len(log.batches)):
            warn(row, code)
