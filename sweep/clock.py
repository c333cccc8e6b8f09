"""The clocks that we read and sleep by, whatever a task does to the `time` module."""

import time
from datetime import UTC, datetime
from functools import partial


class Clock:
    """Python's own functions. They are kept in a class, since freezegun also replaces them among a module's names."""

    perf_counter = staticmethod(time.perf_counter)
    monotonic = staticmethod(time.monotonic)
    time_ns = staticmethod(time.time_ns)
    sleep = staticmethod(time.sleep)
    now = staticmethod(partial(datetime.now, UTC))


clock = Clock()
