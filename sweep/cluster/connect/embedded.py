"""The environment of a private Ray cluster: on loopback unless given an address, with a token of its own."""

import os
import secrets

_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, 0 makes the node's address 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    # A task runs as from the user's shell: not at nice 15, and not with OMP_NUM_THREADS=1.
    "RAY_worker_niceness": "0",
    "RAY_NUM_THREADS_ENV_VARS": "",
}
# These describe another cluster: its tokens, its store, or the job that the driver runs in.
_NOT_INHERITED = ("RAY_AUTH_", "RAY_ENABLE_K8S_", "RAY_REDIS_", "RAY_JOB_", "RAY_GCS_", "RAY_ADDRESS")


def new_token() -> str:
    return secrets.token_hex(32)


def embedded_environment(token: str) -> dict[str, str]:
    """Return the environment variables that keep a private cluster on loopback, behind this token."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    return inherited | _VARIABLES | {"RAY_AUTH_TOKEN": token}  # the home folder is left alone
