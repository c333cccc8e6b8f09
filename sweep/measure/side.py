"""One side of a benchmark: a case, and the options with which it is measured."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sweep.api.case import Case
from sweep.device.backend import Backend
from sweep.device.memory.input_cache import InputCache
from sweep.measure.check.case_checks import CaseChecks
from sweep.measure.measurement import Measurement
from sweep.measure.stop import StopRule
from sweep.measure.timer_choice import FailedCaptureError
from sweep.model.columns import Row


class Side:
    """A point to measure, alone or interleaved with others.

    `case` is a function that makes a new case for each placement and each retry, or a `Case`, whose data is then
    used every time. `cache` holds the inputs that cases share, which are checked for changes.
    `may_share_output` says that another side may write to the same arrays.
    """

    def __init__(
        self,
        case: Case | Callable[[], Case],
        backend: Backend,
        rule: StopRule,
        timer: str = "hot",
        verify: str = "ends",
        energy_time: float = 0.0,
        cache: InputCache | None = None,
        may_share_output: bool = False,
    ) -> None:
        self.backend = backend
        self.row: Row | None = None
        self._case = case
        self._new_checks = lambda: CaseChecks(backend, InputCache(0) if cache is None else cache, verify)
        self._new_measurement = lambda: Measurement(
            backend, timer, rule, verify, energy_time, may_share_output
        )
        self.measurement = self._new_measurement()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Surround anything that runs this side's code, and record the fallback that a failed capture needs."""
        try:
            yield
        except FailedCaptureError as error:
            self.measurement.fallback = error.fallback
            raise

    def set_up(self) -> None:
        """Make the case, run and check it once, and choose its timer."""
        with self.activate():
            self._begin_case()

    def finish(self, row: Row) -> None:
        """Store the finished row. The last case is still alive at this time."""
        self.row = row

    def reset(self) -> None:
        """Drop the current case and its readings, but keep the fallback timer for the next attempt."""
        fallback = self.measurement.fallback
        self.measurement = self._new_measurement()
        self.measurement.fallback = fallback

    def _begin_case(self) -> None:
        checks = self._new_checks()
        with checks.setting_up():
            case = self._case if isinstance(self._case, Case) else self._case()
        self.measurement.begin(case, checks)
