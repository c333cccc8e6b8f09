"""A private Ray cluster on this machine: loopback only, no outside request, and nothing left behind."""

import os
import secrets
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from ray._private import ray_constants, utils
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from sweep.cluster.connect.ray_internals import quiet_init, quiet_shutdown
from sweep.errors import SweepError, one_line

OFFLINE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, 0 makes the node's address 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
}
# The API server asks cloud metadata services who it is, even with the dashboard and statistics off.
# The autoscaler and the log forwarder have no work here, and would only slow the start.
_UNWANTED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")
_MARK = "SWEEP_EMBEDDED_CLUSTER"
_LONGEST_TEMP_DIR = 20  # Ray's socket paths add about 85 bytes, and end at 107
_OBJECT_STORE_BYTES = 256 * 2**20


@contextmanager
def embedded_cluster(cpus: int, gpus: int) -> Iterator[str]:
    """Yields a scratch folder that lasts as long as the cluster."""
    parent = tempfile.gettempdir()
    is_usable = len(parent) <= _LONGEST_TEMP_DIR - len("/sweep12345678") and parent.isascii()
    folder = tempfile.mkdtemp(prefix="sweep", dir=parent if is_usable else "/tmp")
    mark = uuid.uuid4().hex
    script = Path(__file__).with_name("janitor.py")
    janitor = subprocess.Popen(
        [sys.executable, "-I", "-S", script, f"{_MARK}={mark}", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    with ExitStack() as stack:
        stack.callback(janitor.communicate)
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        stack.callback(_shut_down)
        _start(cpus, gpus, folder, mark)
        yield folder


def _start(cpus: int, gpus: int, folder: str, mark: str) -> None:
    # SPT_NOENV: otherwise Ray's process titles overwrite the environment, and the janitor's mark in it.
    environment = {**OFFLINE_ENVIRONMENT, _MARK: mark, "SPT_NOENV": "1"}
    environment["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # its own, so that the home folder is left alone
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment))
        for service in _UNWANTED_SERVICES:
            stack.enter_context(patch.object(Node, service, lambda *arguments, **keywords: None))
        # As on a plain `ray` install, the node's agent then opens no HTTP port and starts seconds sooner.
        stack.enter_context(patch.object(utils, "get_dashboard_dependency_error", ImportError))
        try:
            quiet_init(
                "local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=folder,
                _system_config={"enable_metrics_collection": False},
            )
        except Exception as error:
            raise SweepError(f"Ray did not start: {one_line(error)}; run `sweep doctor`") from error


def _shut_down() -> None:
    """Ray would wait seconds for each process to leave by itself; the janitor is next anyway."""
    with patch.object(Node, "kill_all_processes", lambda *arguments, **keywords: None):
        quiet_shutdown()
