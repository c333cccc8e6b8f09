"""The type of a process option, and the options of Python and NumPy."""

import gc
import os
import sys
import tracemalloc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

ENVIRONMENT = "the environment"


class ProcessOption(NamedTuple):
    """The getter and the setter of one process-wide value."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


def read_environment() -> dict[bytes, bytes]:
    # `os.environ` decodes every entry, which would cost a trivial point a tenth of its time.
    return dict(os.environ._data)  # type: ignore[attr-defined]


def _write_environment(wanted: Mapping[bytes, bytes]) -> None:
    now = read_environment()
    for name in now.keys() - wanted.keys():
        del os.environb[name]
    os.environb.update(wanted.items() - now.items())


PYTHON_OPTIONS = {
    ENVIRONMENT: ProcessOption(read_environment, _write_environment),
    "garbage collection": ProcessOption(gc.isenabled, lambda on: gc.enable() if on else gc.disable()),
    "gc.set_threshold": ProcessOption(gc.get_threshold, lambda counts: gc.set_threshold(*counts)),
    "tracemalloc": ProcessOption(
        tracemalloc.is_tracing, lambda on: tracemalloc.start() if on else tracemalloc.stop()
    ),
    "the switch interval": ProcessOption(sys.getswitchinterval, sys.setswitchinterval),
    "the CPU affinity": ProcessOption(
        lambda: os.sched_getaffinity(0), lambda to: os.sched_setaffinity(0, to)
    ),
    "numpy.seterr": ProcessOption(np.geterr, lambda modes: np.seterr(**modes)),
    "numpy.setbufsize": ProcessOption(np.getbufsize, np.setbufsize),
}
