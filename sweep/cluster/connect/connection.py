"""A link to Ray, whichever way the address names."""

import logging
import multiprocessing.connection
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar

from sweep.cluster.connect.embedded import embedded_environment
from sweep.cluster.connect.proxy_connection import Link, RelayError
from sweep.cluster.connect.ray_proxy_process import RelayProcess
from sweep.cluster.connect.reachability import CLIENT_SERVER_FAILED, check_reachable, explain, last_error
from sweep.errors import SweepError, one_line

START_LIMIT_S, JOIN_LIMIT_S, PARTING_S = 120.0, 20.0, 2.0
MOST_CLIENT_TRIES = 3

log = logging.getLogger(__name__)
_started_ahead: ContextVar[tuple[object, RelayProcess] | None] = ContextVar("started_ahead", default=None)


@contextmanager
def relay_ahead(address: str, workers: int | None = None, gpus: int = 0) -> Iterator[None]:
    """Start Ray while the caller does other things. A `connect` with the same arguments takes it over."""
    if address == "inline" or is_connected():
        yield
        return
    with closing(_start_relay(address, workers, gpus)) as relay:
        _started_ahead.set((_wanted(address, workers, gpus), relay))
        try:
            yield
        finally:
            _started_ahead.set(None)


@contextmanager
def connect(address: str, workers: int | None, gpus: int) -> Iterator[Link]:
    """Reach the cluster at the address. The counts are for an embedded one."""
    with _open_link(address, workers, gpus) as link:
        try:
            yield link
        except RelayError as error:
            remedy = "resume" if link.scratch else "check its head and this node, then resume"
            raise SweepError(f"lost the Ray cluster ({one_line(error)[:300]}); {remedy}") from error


def _open_link(address: str, workers: int | None, gpus: int) -> AbstractContextManager[Link]:
    if is_connected():
        return _borrow_connection()
    return _embed(_start_relay(address, workers, gpus)) if address == "local" else _join(address)


def is_connected() -> bool:
    """Whether the calling program has a connection to Ray of its own."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _wanted(address: str, workers: int | None, gpus: int) -> tuple[int, int] | str:
    """An embedded cluster's CPUs and GPUs, or the address of another."""
    # Ray starts an idle process for each CPU that it is told of, and actors take those first.
    return (min(filter(None, (workers, gpus)), default=1), gpus) if address == "local" else address


def _start_relay(address: str, workers: int | None = None, gpus: int = 0) -> RelayProcess:
    wanted = _wanted(address, workers, gpus)
    if (ahead := _started_ahead.get()) and ahead[0] == wanted:
        _started_ahead.set(None)
        return ahead[1]
    if isinstance(wanted, str):
        return RelayProcess(os.environ)
    relay = RelayProcess(embedded_environment())
    # Ray opens its folder to every user, so it gets one inside ours.
    Link(relay.line).tell("start_embedded", *wanted, str(relay.folder / "ray"))
    return relay


@contextmanager
def _borrow_connection() -> Iterator[Link]:
    """Use the connection of the program that calls `sweep.run`, and leave it open."""
    from sweep.cluster.connect.ray_proxy import serve

    line, far_end = multiprocessing.connection.Pipe()
    thread = threading.Thread(target=serve, args=(far_end,), daemon=True)
    thread.start()
    try:
        yield Link(line)
    finally:
        line.close()
        thread.join(PARTING_S)


@contextmanager
def _embed(relay: RelayProcess) -> Iterator[Link]:
    with closing(relay):
        link = Link(relay.line, str(relay.folder))
        try:
            link.ask("nodes", limit_s=START_LIMIT_S)  # it is answered once the cluster has started
        except RelayError as error:
            cause = last_error(f"{relay.output}\n{error}") or error
            raise SweepError(
                f"Ray did not start ({cause}); cluster.address=inline runs without it"
            ) from error
        yield link


@contextmanager
def _join(address: str) -> Iterator[Link]:
    for tries_left in reversed(range(MOST_CLIENT_TRIES)):
        with closing(_start_relay(address)) as relay:
            link = Link(relay.line)
            try:
                address = link.ask("find_cluster") if address == "auto" else address
                check_reachable(address)
                link.ask("join", address, limit_s=START_LIMIT_S if "://" in address else JOIN_LIMIT_S)
            except RelayError as error:
                # Now and then the process that a head starts for each client dies at once.
                if not (tries_left and CLIENT_SERVER_FAILED in str(error)):
                    raise SweepError(explain(address, str(error), relay.output)) from error
                log.warning("%s failed to start a server for this client; trying again", address)
            else:
                relay.parting_s = PARTING_S
                yield link
                return
