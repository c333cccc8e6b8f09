"""Measure GPU kernels over a grid of parameters. Everything public is named here."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sweep.api.case import Case, Skip
from sweep.api.task import task
from sweep.device.api import Device
from sweep.measure.cycles import time_device_function
from sweep.version import VERSION as __version__

if TYPE_CHECKING:
    import pyarrow as pa

    from sweep.measure.result import Result

__all__ = [
    "Case",
    "Device",
    "Skip",
    "__version__",
    "bench",
    "best_setting",
    "load",
    "run",
    "task",
    "time_device_function",
    "tune",
]


def bench(
    function: Callable[..., Any] | Case,
    *args: Any,
    baseline: Callable[..., Any] | Case | None = None,
    timer: str = "hot",
) -> "Result":
    """Time `function(*args)` in this process, on the current GPU, or by the wall clock without a GPU.

    With `baseline`, which gets the same arguments, the two are timed as a pair. Either may be a `Case`, for a
    check or rates. The result prints as one line, and its attributes are named like the columns, such as
    `median_s`, `speedup` and `warnings`. A failed check raises, and so does whatever the function raises.
    """
    from sweep.measure import in_process

    return in_process.bench(function, args, baseline, timer)


def run(overrides: Sequence[str] | str = (), task: Callable[..., Case] | None = None) -> "pa.Table":
    """Run a sweep, given the command line's arguments (`-m` is implied), and return its results.

    `task` is a function to measure instead of a task file, such as one defined in a notebook or a script. A
    point that fails is still a row. Invalid arguments raise ValueError, and a run that cannot finish raises
    RuntimeError.
    """
    from sweep.cli.python_api import call_exclusively, run_overrides

    return call_exclusively(run_overrides, overrides, task)


def tune(overrides: Sequence[str] | str = (), task: Callable[..., Case] | None = None) -> "pa.Table":
    """Search a task's tuning axes, given the arguments of `sweep tune`, and return the rows.

    `task` and the exceptions are the same as for `run`.
    """
    from sweep.cli.python_api import call_exclusively
    from sweep.cli.tune import tune_overrides

    return call_exclusively(tune_overrides, overrides, task)


def best_setting(path: str | os.PathLike[str], /, **problem: Any) -> dict[str, Any]:
    """Return the best setting of the tuned problem nearest to this one, from a run's folder or its `best.json`.

    The setting meets the task's constraints for this problem, or else ValueError is raised. `exact` lists the axes
    or extents that must equal the tuned ones, as in `exact=["n", "shape[3]"]`.
    """
    from sweep.engine.tuning import lookup

    return lookup.best_setting(path, problem)


def load(*runs: str | os.PathLike[str]) -> "pa.Table":
    """Read the merged rows of run folders, finished or not, or of their `results.arrow` files."""
    from sweep.results.merge import load_runs

    return load_runs(runs)
