"""Measure GPU kernels over a grid of parameters. Everything public is named here."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sweep.api.case import Case, Skip
from sweep.api.task import task
from sweep.device.api import Device
from sweep.measure.cycles import time_device_function
from sweep.version import VERSION as __version__

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["Case", "Device", "Skip", "__version__", "load", "run", "task", "time_device_function"]


def run(overrides: Sequence[str] | str = ()) -> "pa.Table":
    """Run a sweep, given the command line's arguments (`-m` is implied), and return its results.

    Failed points are rows. A mistake in the call raises ValueError, a run that cannot finish RuntimeError.
    """
    from sweep.cli.library import run_overrides

    return run_overrides(overrides)


def load(*runs: str | os.PathLike[str]) -> "pa.Table":
    """The merged rows of run folders, finished or not, or of their `results.arrow` files."""
    from sweep.results.merge import load_runs

    return load_runs(runs)
