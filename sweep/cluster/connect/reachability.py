"""Finding out in good time that a cluster cannot be joined, and why."""

import importlib.util
import os
import platform
import re
import socket
import subprocess
import sys
import tempfile
from urllib.parse import urlsplit

import ray

from sweep.errors import SweepError, one_line

REACH_LIMIT_S, CONNECT_LIMIT_S = 4.0, 20.0
CLIENT_SERVER_FAILED = "Starting Ray client server failed"
_PROGRAM = """
import os, sys, ray
try:
    ray.init(sys.argv[1], log_to_driver=False, logging_level="warning")
    os._exit(0)
except Exception as error:
    print(f"\\n{type(error).__name__}: {error}", flush=True)
    os._exit(1)
"""


def check_reachable(address: str) -> None:
    """Raises SweepError with the cause and the remedy."""
    is_client = address.startswith("ray://")
    if is_client and not importlib.util.find_spec("grpc"):
        raise SweepError("ray:// needs Ray's client; in sweep's checkout, run pip install \".[cluster]\"")
    place = urlsplit(address if is_client else f"//{address}")
    try:
        socket.create_connection((place.hostname, place.port or 0), REACH_LIMIT_S).close()
    except OSError as error:
        raise SweepError(
            f"cannot reach a Ray cluster at {address} ({error.strerror or error}); check the address, "
            "start a cluster with `ray start --head`, or run here with cluster.address=local"
        ) from error
    if not is_client:
        _join_once(address)


def _join_once(address: str) -> None:
    """In a process of its own, since on a node a failed `ray.init` can hang for minutes or abort."""
    environment = {**os.environ, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            command = [sys.executable, "-P", "-c", _PROGRAM, address]
            trial = subprocess.run(
                command, stdout=output, stderr=output, env=environment, timeout=CONNECT_LIMIT_S
            )
            if trial.returncode == 0:
                return
        except subprocess.TimeoutExpired:
            pass
        output.seek(0)
        raise SweepError(explain(address, output.read()))


def explain(address: str, output: str) -> str:
    if re.search("authenticat|auth.token", output, re.IGNORECASE) and not re.search("mismatch", output):
        return (
            f"the Ray cluster at {address} wants its token, and none or another was given; "
            "copy ~/.ray/auth_token from its head node, or set RAY_AUTH_TOKEN"
        )
    if theirs := re.search(r"Ray: (\S+)\s+Python: (\S+)", output):
        return (
            f"version mismatch: the cluster at {address} has Ray {theirs[1]} on Python {theirs[2]}, and this is "
            f"Ray {ray.__version__} on Python {platform.python_version()}; install the same versions on both"
        )
    errors = re.findall(r"^\w+(?:Error|Exception): .*", output, re.MULTILINE)
    cause = one_line(errors[-1])[:300] if errors else f"no answer within {CONNECT_LIMIT_S:.0f} s"
    if CLIENT_SERVER_FAILED in output:
        return (
            f"{address} cannot start a server for this client; see ray_client_server*.err in its head's logs"
        )
    if address.startswith("ray://"):
        return f"cannot connect to {address} ({cause}); check that this is the client port, 10001 by default"
    return (
        f"cannot join the Ray cluster at {address} ({cause}); HOST:PORT works only on one of its nodes "
        "and with the head's port, so from elsewhere use ray://HOST:10001"
    )
