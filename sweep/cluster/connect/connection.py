"""Opening a connection to the Ray cluster that `cluster.address` names."""

import logging
import multiprocessing.connection
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar

from sweep.cluster.connect.embedded import embedded_environment, new_token
from sweep.cluster.connect.proxy_connection import ProxyConnection, RayProxyError
from sweep.cluster.connect.ray_proxy_process import RayProxyProcess
from sweep.cluster.connect.reachability import (
    CLIENT_SERVER_FAILED,
    check_reachable,
    explain_join_failure,
    last_error,
)
from sweep.errors import SweepError, one_line

START_LIMIT_S, JOIN_LIMIT_S, SHUTDOWN_GRACE_S = 120.0, 20.0, 2.0
MAX_CLIENT_TRIES = 3

log = logging.getLogger(__name__)
_prestarted: ContextVar[tuple[object, RayProxyProcess] | None] = ContextVar("prestarted", default=None)


@contextmanager
def prestart_ray(address: str, workers: int | None = None, gpus: int = 0) -> Iterator[None]:
    """Start Ray in the background. A later `connect` with the same arguments takes it over."""
    if address in ("inline", "slurm") or is_connected():
        yield
        return
    with closing(_start_proxy(address, workers, gpus)) as proxy:
        _prestarted.set((_proxy_spec(address, workers, gpus), proxy))
        try:
            yield
        finally:
            _prestarted.set(None)


@contextmanager
def connect(address: str, workers: int | None, gpus: int) -> Iterator[ProxyConnection]:
    """Connect to the cluster at `address`. `workers` and `gpus` set the size of an embedded cluster."""
    with _open_connection(address, workers, gpus) as connection:
        try:
            yield connection
        except RayProxyError as error:
            remedy = "resume" if connection.is_private else "check its head and this node, then resume"
            raise SweepError(f"lost the Ray cluster ({one_line(error)[:300]}); {remedy}") from error


def _open_connection(address: str, workers: int | None, gpus: int) -> AbstractContextManager[ProxyConnection]:
    if is_connected():
        return _borrow_connection()
    if address == "slurm":
        from sweep.cluster.connect.slurm_cluster import start_on_slurm

        return start_on_slurm(workers, START_LIMIT_S)
    return _connect_embedded(_start_proxy(address, workers, gpus)) if address == "local" else _join(address)


def is_connected() -> bool:
    """Return whether the calling program has already connected to Ray by itself."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _proxy_spec(address: str, workers: int | None, gpus: int) -> tuple[int, int] | str:
    """Return what a proxy is started for: an embedded cluster's CPU and GPU counts, or an address."""
    # Ray starts an idle process for each CPU that it is told of, and actors take those first.
    return (min(filter(None, (workers, gpus)), default=1), gpus) if address == "local" else address


def _start_proxy(address: str, workers: int | None = None, gpus: int = 0) -> RayProxyProcess:
    """Start a Ray proxy process, or take over a matching one from `prestart_ray`."""
    spec = _proxy_spec(address, workers, gpus)
    if (prestarted := _prestarted.get()) and prestarted[0] == spec:
        _prestarted.set(None)
        return prestarted[1]
    if isinstance(spec, str):
        return RayProxyProcess(os.environ)
    proxy = RayProxyProcess(embedded_environment(new_token()))
    # Ray opens its folder to every user, so it gets one inside ours.
    ProxyConnection(proxy.pipe).send("start_embedded", *spec, str(proxy.folder / "ray"))
    return proxy


@contextmanager
def _borrow_connection() -> Iterator[ProxyConnection]:
    """Use the connection of the program that calls `sweep.run`, and leave it open."""
    from sweep.cluster.connect.ray_proxy import serve

    pipe, far_end = multiprocessing.connection.Pipe()
    thread = threading.Thread(target=serve, args=(far_end,), daemon=True)
    thread.start()
    try:
        yield ProxyConnection(pipe)
    finally:
        pipe.close()
        thread.join(SHUTDOWN_GRACE_S)


@contextmanager
def _connect_embedded(proxy: RayProxyProcess) -> Iterator[ProxyConnection]:
    """Wait for the proxy's embedded cluster to start, and yield the connection to it."""
    with closing(proxy):
        connection = ProxyConnection(proxy.pipe, str(proxy.folder), is_private=True)
        try:
            connection.call("nodes", limit_s=START_LIMIT_S)  # this returns once the cluster has started
        except RayProxyError as error:
            cause = last_error(f"{proxy.output}\n{error}") or error
            raise SweepError(
                f"Ray did not start ({cause}); cluster.address=inline runs without it"
            ) from error
        yield connection


@contextmanager
def _join(address: str) -> Iterator[ProxyConnection]:
    """Join an existing cluster through a new proxy process, and yield the connection."""
    for tries_left in reversed(range(MAX_CLIENT_TRIES)):
        with closing(_start_proxy(address)) as proxy:
            connection = ProxyConnection(proxy.pipe)
            try:
                address = connection.call("find_cluster") if address == "auto" else address
                check_reachable(address)
                connection.call("join", address, limit_s=START_LIMIT_S if "://" in address else JOIN_LIMIT_S)
            except RayProxyError as error:
                # Now and then the process that a head starts for each client dies at once.
                if not (tries_left and CLIENT_SERVER_FAILED in str(error)):
                    raise SweepError(explain_join_failure(address, str(error), proxy.output)) from error
                log.warning("%s failed to start a server for this client; trying again", address)
            else:
                proxy.shutdown_grace_s = SHUTDOWN_GRACE_S
                yield connection
                return
