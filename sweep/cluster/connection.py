"""A connection to Ray, whichever way the address names."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import ray
from ray._private import services

from sweep.cluster.embedded import embedded_cluster
from sweep.cluster.ray_init import quiet_init, quiet_shutdown
from sweep.cluster.trial import check_reachable
from sweep.errors import SweepError, one_line


@contextmanager
def connect(address: str, cpus: int, gpus: int) -> Iterator[str | None]:
    """Yields an embedded cluster's scratch folder, or None. The counts are for an embedded cluster."""
    if ray.is_initialized():  # by the program that calls sweep.run, whose connection it stays
        yield None
    elif address == "local":
        with embedded_cluster(cpus, gpus) as scratch:
            yield scratch
    else:
        address = _running_cluster() if address == "auto" else address
        check_reachable(address)
        try:
            try:
                quiet_init(address)
            except Exception as error:
                raise SweepError(
                    f"cannot connect to {address}: {one_line(error)}; run `sweep doctor`"
                ) from error
            yield None
        finally:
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
