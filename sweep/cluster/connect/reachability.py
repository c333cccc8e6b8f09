"""Detecting quickly that a cluster cannot be joined, and explaining why."""

import importlib.util
import re
import socket
from urllib.parse import urlsplit

from sweep.cluster.connect import ray_versions
from sweep.errors import SweepError, one_line

REACH_LIMIT_S = 4.0
CLIENT_SERVER_FAILED = "Starting Ray client server failed"


def check_reachable(address: str) -> None:
    """Raise SweepError if the address accepts no TCP connection, or needs Ray's client and that is missing."""
    is_client = address.startswith("ray://")
    if is_client and not importlib.util.find_spec("grpc"):
        raise SweepError("ray:// needs Ray's client; in sweep's checkout, run pip install \".[cluster]\"")
    url = urlsplit(address if is_client else f"//{address}")
    try:
        socket.create_connection((url.hostname, url.port or 0), REACH_LIMIT_S).close()
    except OSError as error:
        raise SweepError(
            f"cannot reach a Ray cluster at {address} ({error.strerror or error}); check the address, "
            "start a cluster with `ray start --head`, or run here with cluster.address=local"
        ) from error


def last_error(output: str) -> str | None:
    """Return the last Python exception line in the output, if there is one."""
    errors = re.findall(r"^\w+(?:Error|Exception): .*", output, re.MULTILINE)
    return one_line(errors[-1])[:300] if errors else None


def explain_join_failure(address: str, failure: str, printed: str) -> str:
    """Return a message with the cause and the remedy of a failed join. `printed` is Ray's output."""
    output = f"{printed}\n{failure}"
    if len(versions := re.findall(r"Ray: (\d+\.\d+\S*)\s+Python: (\S+)", output)) >= 2:
        return _explain_mismatch(address, *versions[-2], *versions[-1])
    if re.search("authenticat|auth.token", output, re.IGNORECASE):  # Ray gives one error for all three
        return (
            f"the Ray cluster at {address} wants its token and got none or another, or has authentication off; "
            "set RAY_AUTH_MODE=token and copy ~/.ray/auth_token from its head node or set RAY_AUTH_TOKEN; "
            "if it is off, set RAY_AUTH_MODE=disabled"
        )
    if CLIENT_SERVER_FAILED in output:
        return (
            f"{address} cannot start a server for this client; see ray_client_server*.err in its head's logs"
        )
    cause = last_error(output) or failure
    if address.startswith("ray://"):
        return (  # an older Ray's client takes a refused token for silence
            f"cannot connect to {address} ({cause}); check that this is the client port, 10001 by default, "
            "and that RAY_AUTH_TOKEN is its token, or RAY_AUTH_MODE=disabled if it has none"
        )
    return (
        f"cannot join the Ray cluster at {address} ({cause}); HOST:PORT works only on one of its nodes "
        "and with the head's port, so from elsewhere use ray://HOST:10001"
    )


def _explain_mismatch(
    address: str, cluster_ray: str, cluster_python: str, local_ray: str, local_python: str
) -> str:
    if ray_versions.is_supported(cluster_ray):
        remedy = f"on Python {cluster_python}, pip install ray=={cluster_ray}"
    else:
        remedy = f"give both one version of Ray from {ray_versions.OLDEST} to {ray_versions.NEWEST}"
    return (
        f"version mismatch: the cluster at {address} has Ray {cluster_ray} on Python {cluster_python}, "
        f"and this is Ray {local_ray} on Python {local_python}; {remedy}"
    )
