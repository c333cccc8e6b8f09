"""The latency of a device function, read from the SM's clock inside a kernel."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from sweep.api.case import Case, Metrics, Skip
from sweep.device.api import Device
from sweep.device.compiler.cuda_source import read_source

KERNEL = "sweep_time_function"
MAX_THREADS = 1024


def with_timing_kernel(source: str | Path, macros: Iterable[str] = ()) -> str:
    """Return `source` followed by the timing kernel, which sees neither `macros` nor the source's own macros."""
    text = read_source(source) if isinstance(source, Path) else source
    names = [*(macro.partition("(")[0] for macro in macros), *re.findall(r"#[ \t]*define\s+(\w+)", text)]
    counter = read_source(Path(__file__).with_suffix(".cu"))
    return f"{text}\n" + counter.replace("// UNDEFINE", "\n".join(f"#undef {name}" for name in names))


def time_device_function(
    device: Device,
    source: str | Path,
    name: str,
    *,
    inputs: npt.NDArray[Any],
    expected: npt.NDArray[Any],
    defines: Mapping[str, object] | None = None,
    rtol: float | None = None,
) -> Case:
    """Return a case that counts the cycles of one call of the `__device__` function `name`, in `source`.

    One block runs, with a thread for each of `inputs`. The dtypes of `inputs` and `expected` are the
    function's argument and result types. The row gains `cycles_*` and `active_threads`.
    """
    event_timer = device._backend.event_timer
    if event_timer is None:
        raise Skip("cycles are read from a GPU's clock, and device=cpu has none")
    inputs, expected = np.ravel(inputs), np.ravel(expected)
    threads = len(inputs)
    if not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"there are {threads} inputs; give one for each thread, from 1 to {MAX_THREADS}")
    types = {"SWEEP_FUNCTION": name, "SWEEP_IN": inputs.dtype, "SWEEP_OUT": expected.dtype}
    options = [f"-I{source.parent.absolute()}"] if isinstance(source, Path) else []
    defines = defines or {}
    kernel = device.kernel(
        with_timing_kernel(source, defines), KERNEL, defines={**defines, **types}, options=options
    )
    if threads > kernel.max_threads_per_block:
        raise Skip(
            f"{name} takes so many registers that a block holds {kernel.max_threads_per_block} threads"
        )
    xp = device.xp
    arguments, results = xp.asarray(inputs), xp.empty(threads, expected.dtype)
    report = xp.empty((threads, 4), np.int64)
    cycles = _CycleStatistics(threads)

    def launch(iterations: int = 1) -> None:
        kernel((1,), (threads,), (arguments, results, report, np.int32(iterations), np.uint32(0)))

    def measure(iterations: int) -> float:
        launch(iterations)
        return max(cycles.add(report.get(), iterations), 0.0) / event_timer.clock_hz()

    return Case(launch, output=results, expected=expected, rtol=rtol, measure=measure, metrics=cycles.metrics)


class _CycleStatistics:
    """The running statistics of the cycle counts that the timing kernel reports."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._calls = self._sum = self._squares = 0
        self._min, self._max = 2**31, -(2**31)

    def add(self, report: npt.NDArray[np.int64], iterations: int) -> float:
        """Add the report of one launch, and return its mean cycles per call."""
        sums, squares, minima, maxima = report.T.tolist()
        self._calls += iterations * self._threads
        self._sum += sum(sums)
        self._squares += sum(squares)
        self._min, self._max = min(self._min, *minima), max(self._max, *maxima)
        return float(sum(sums) / (iterations * self._threads))

    def metrics(self) -> Metrics:
        return {
            "cycles_mean": self._sum / self._calls,
            "cycles_min": self._min,
            "cycles_max": self._max,
            "cycles_stddev": math.sqrt(self._calls * self._squares - self._sum**2) / self._calls,
            "active_threads": self._threads,
        }
