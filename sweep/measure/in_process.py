"""`sweep.bench`: a benchmark of the user's own functions and data, in the user's process."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from sweep.api.case import Case
from sweep.api.task import TIMERS, Task
from sweep.device.backend import Backend
from sweep.device.monitoring import nvml
from sweep.errors import SweepError, UsageError, suggest
from sweep.measure.benchmark import Benchmark
from sweep.measure.result import Result
from sweep.measure.side import Side
from sweep.measure.stop import Quick
from sweep.model.columns import Row

Subject = Callable[..., Any] | Case

RULE = Quick(tolerance=0.005, min_samples=10, min_time=0.04, max_time=2.0, warmup_time=0.03)
_LOCK = threading.Lock()


class _InProcessSide(Side):
    """A side that ends with an ordinary call, so that nothing that the function stores is left in a graph's memory."""

    def finish(self, row: Row) -> None:
        if (timer := self.measurement.timer).replay:
            timer.reset()
            timer.case.run()
        super().finish(row)


class _InProcessBenchmark(Benchmark[Side]):
    """A benchmark that frees the memory of its own graphs, and moves none of the user's data."""

    def _move_data(self, group: list[Side], placement: int) -> None:
        self._clean_up()

    def _clean_up(self) -> None:
        self.sides[0].backend.release_memory()


def bench(function: Subject, args: tuple[Any, ...], baseline: Subject | None, timer: str) -> Result:
    """Time a function or a case, alone or paired with the baseline."""
    if (timer := str(timer).casefold()) not in TIMERS:
        raise UsageError(f"unknown timer {timer!r}; {suggest(timer, TIMERS)}")
    cases = [_as_case("function", function, args)]
    if baseline is not None:
        cases.append(_as_case("baseline", baseline, args))
    if not _LOCK.acquire(blocking=False):
        raise SweepError("another sweep.bench is running in this process; call one after the other")
    try:
        return Result(_measure(cases, timer))
    finally:
        _LOCK.release()


def _as_case(name: str, subject: Subject, args: tuple[Any, ...]) -> Case:
    """Return the case that calls a function with these arguments, or the case that was given."""
    if isinstance(subject, Case):
        if args:
            raise TypeError(f"the {name} is a Case, which takes no arguments; put them in its run function")
        return subject
    if isinstance(subject, Task):
        raise TypeError(f"the {name} is a task, which only sets a case up; use sweep.run(task=...)")
    if not callable(subject):
        raise TypeError(
            f"the {name} is of type {type(subject).__name__}; write lambda: kernel(x), not kernel(x)"
        )
    return Case(partial(subject, *args))


def _measure(cases: list[Case], timer: str) -> Row:
    """Return the row of the first case. A second case is its baseline."""
    backend = _find_backend()
    backend.open()
    with closing(backend):
        sides: list[Side] = [
            _InProcessSide(case, backend, RULE, timer, may_share_output=len(cases) > 1) for case in cases
        ]
        try:
            row = _InProcessBenchmark(sides, baseline=sides[1] if sides[1:] else None).run()[0]
        except BaseException:
            for side in sides:
                side.measurement.end()
            with suppress(Exception):  # the function's own error says more
                backend.release_memory()
            raise
    metrics = cases[0].metrics() if callable(cases[0].metrics) else cases[0].metrics
    return dict(metrics or {}) | backend.identity() | row | {"timer_requested": timer}


def _find_backend() -> Backend:
    """Return the backend of the current GPU, or that of the CPU if there is no GPU."""
    if not nvml.visible_gpu_count():
        backend = Backend()
        backend.keeps_caches = True
        return backend
    try:
        from sweep.device.in_process import current_backend
    except ModuleNotFoundError as error:  # the wall clock would not wait for the GPU
        from sweep.device.monitoring.inventory import cupy_command, supported_cuda_major

        remedy = cupy_command(supported_cuda_major())
        raise SweepError(f"timing on a GPU needs CuPy ({error}); {remedy}") from error
    return current_backend()
