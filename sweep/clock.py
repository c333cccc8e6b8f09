"""Sweep reads the time and sleeps through `clock`, which still works if a task patches the `time` module."""

import time
from datetime import UTC, datetime
from functools import partial


class Clock:
    """Python's original time functions. They are in a class because freezegun also patches module-level names."""

    perf_counter = staticmethod(time.perf_counter)
    monotonic = staticmethod(time.monotonic)
    time_ns = staticmethod(time.time_ns)
    sleep = staticmethod(time.sleep)
    now = staticmethod(partial(datetime.now, UTC))


clock = Clock()
