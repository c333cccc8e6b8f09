"""A connection to Ray, whichever way the address names."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import ray
from ray._private import auto_init_hook, services
from ray.exceptions import RayError

from sweep.cluster.connect.embedded import embedded_cluster
from sweep.cluster.connect.ray_internals import quiet_init, quiet_shutdown
from sweep.cluster.connect.reachability import CLIENT_SERVER_FAILED, check_reachable, explain
from sweep.errors import SweepError, one_line

MOST_CLIENT_TRIES = 3

log = logging.getLogger(__name__)


@contextmanager
def connect(address: str, cpus: int, gpus: int) -> Iterator[str | None]:
    """Yields an embedded cluster's scratch folder, or None. The counts are for an embedded cluster."""
    # Once a connection is lost, Ray's next call would join another cluster, or start one with its defaults.
    with (
        patch.object(auto_init_hook, "enable_auto_connect", False),
        _connection(address, cpus, gpus) as scratch,
    ):
        try:
            yield scratch
        except SweepError:
            raise
        except Exception as error:
            if ray.is_initialized() and not isinstance(error, RayError | ConnectionError):
                raise
            raise SweepError(
                f"lost the Ray cluster ({one_line(error)[:300]}); check it, then resume"
            ) from error


@contextmanager
def _connection(address: str, cpus: int, gpus: int) -> Iterator[str | None]:
    if ray.is_initialized():  # by the program that calls sweep.run, whose connection it stays
        yield None
    elif address == "local":
        with embedded_cluster(cpus, gpus) as scratch:
            yield scratch
    else:
        address = _running_cluster() if address == "auto" else address
        check_reachable(address)
        try:
            _join(address)
            yield None
        finally:
            quiet_shutdown()


def _join(address: str) -> None:
    for tries_left in reversed(range(MOST_CLIENT_TRIES)):
        try:
            quiet_init(address)
            return
        except Exception as error:
            # Now and then the process that a head starts for each client dies at once.
            if not (tries_left and CLIENT_SERVER_FAILED in str(error)):
                raise SweepError(explain(address, f"{type(error).__name__}: {error}")) from error
            log.warning("%s failed to start a server for this client; trying again", address)
            quiet_shutdown()


def _running_cluster() -> str:
    try:
        with patch.object(
            services.logger, "disabled", True
        ):  # it would warn of other sweeps' embedded clusters
            return str(services.get_ray_address_from_environment("auto", None))
    except ConnectionError as error:
        raise SweepError(
            "cluster.address=auto found no Ray cluster on this machine; "
            "start one with `ray start`, or use cluster.address=local"
        ) from error
