"""Talking to Ray from a thread of its own. A call into Ray can block for a minute, deaf to signals."""

import threading
from collections.abc import Callable

from sweep.errors import SweepError

THREAD_NAME = "sweep-ray"
POLL_S, PARTING_S = 0.1, 2.0
SILENCE_LIMIT_S = 45.0  # after 60 s without its head, Ray ends the driver's process

Beat = Callable[[], None]


class _StoppedError(BaseException):
    """Unwinds the thread when its result is no longer wanted."""


def supervise(work: Callable[[Beat], None], silence_limit_s: float = SILENCE_LIMIT_S) -> None:
    """Run `work`, which calls its argument often once it is connected. Raises what it raises."""
    stopping, ended = threading.Event(), threading.Event()
    failures: list[BaseException] = []
    silent_s: float | None = None  # counted in polls, so that a suspended driver does not blame the cluster

    def beat() -> None:
        nonlocal silent_s
        silent_s = 0.0
        if stopping.is_set():
            raise _StoppedError

    def run() -> None:
        try:
            work(beat)
        except BaseException as failure:
            failures.append(failure)
        finally:
            ended.set()

    thread = threading.Thread(target=run, name=THREAD_NAME, daemon=True)
    try:
        thread.start()
        while not ended.wait(POLL_S):
            if silent_s is not None and (silent_s := silent_s + POLL_S) > silence_limit_s:
                raise SweepError(
                    f"the Ray cluster has not answered for {silence_limit_s:.0f} s; check its head, then resume"
                )
    finally:
        stopping.set()
        thread.join(PARTING_S)
    if failures:
        raise failures[0]


def is_stuck_in_ray() -> bool:
    return any(thread.name == THREAD_NAME for thread in threading.enumerate())
