"""Talking to Ray from a thread of its own. A call into Ray can block for a minute, deaf to signals."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager

from sweep.errors import SweepError

THREAD_NAME = "sweep-ray"
POLL_S, PARTING_S = 0.1, 2.0
SILENCE_LIMIT_S = 45.0  # after 60 s without its head, Ray ends the driver's process

OwnWork = Callable[[], ContextDecorator]


class _StoppedError(BaseException):
    """Unwinds the thread when its result is no longer wanted."""


def supervise(work: Callable[[OwnWork], None], silence_limit_s: float = SILENCE_LIMIT_S) -> None:
    """Run `work`, and raise what it raises.

    Once connected, it often calls functions marked with the decorator that it is given. Each call shows that
    Ray answers, and is where it can be stopped. Time in them, as on a paused terminal, is no silence.
    """
    stopping, ended, is_outside_ray = threading.Event(), threading.Event(), threading.Event()
    failures: list[BaseException] = []
    is_outside_ray.set()  # connecting has limits of its own
    silent_polls = 0  # not a clock, so that a suspended driver does not blame the cluster

    @contextmanager
    def own_work() -> Iterator[None]:
        nonlocal silent_polls
        is_outside_ray.set()
        yield
        silent_polls = 0
        is_outside_ray.clear()
        if stopping.is_set():
            raise _StoppedError

    def run() -> None:
        try:
            work(own_work)
        except BaseException as failure:
            failures.append(failure)
        finally:
            ended.set()

    thread = threading.Thread(target=run, name=THREAD_NAME, daemon=True)
    try:
        thread.start()
        while not ended.wait(POLL_S):
            silent_polls = 0 if is_outside_ray.is_set() else silent_polls + 1
            if silent_polls * POLL_S > silence_limit_s:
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
