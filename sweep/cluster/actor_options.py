"""The options that the driver gives Ray for an actor: its resources, its allowed nodes and its environment."""

import logging
import os
import re
import sys
from typing import Any

from sweep.cluster.connect.proxy_connection import ProxyConnection
from sweep.cluster.nodes import Nodes
from sweep.model.placement import Placement

log = logging.getLogger(__name__)


def _shell_like_environment() -> dict[str, str]:
    """Return the variables that stop Ray from running a task at nice 15 and with OMP_NUM_THREADS=1."""
    threads = os.environ.get("OMP_NUM_THREADS")
    job = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
    # In the driver of a Ray job, the value is Ray's default of 1 and not the user's choice.
    if threads is None or (job and "OMP_NUM_THREADS" not in job):
        threads = "${OMP_NUM_THREADS}"  # Ray fills in the node's value, or nothing
    return {"RAY_worker_niceness": "0", "OMP_NUM_THREADS": threads}


def _runtime_env_option(address: str) -> dict[str, Any]:
    """Return Ray's `runtime_env` option, or nothing if Python's path has shell special characters.

    Ray starts an actor that has a runtime environment through a shell, without quoting that path.
    """
    if address.startswith("ray://") or not re.search(r"""[\s'"()&;|<>$`\\]""", sys.executable):
        return {"runtime_env": {"env_vars": _shell_like_environment()}}
    log.warning(
        "tasks run at Ray's nice 15 and OMP_NUM_THREADS=1; to avoid that, use a Python on a plain path"
    )
    return {}


class ActorOptions:
    """Builds the options with which Ray starts this run's actors."""

    def __init__(self, connection: ProxyConnection, address: str, kind: str, placement: Placement) -> None:
        self.resource = "GPU" if kind == "cuda" else "CPU"
        self._common: dict[str, Any] = {"num_gpus": 1, "num_cpus": 0} if kind == "cuda" else {"num_cpus": 1}
        # Ray's label for the wanted model. It names only a node's first GPU, and without its variant.
        self.accelerator: str | None = None
        if not connection.is_private:
            self._common |= _runtime_env_option(address)
            if placement.gpu_model:
                self.accelerator = placement.matching_family(connection.call("accelerator_types"))

    def for_existing_nodes(self, nodes: Nodes) -> dict[str, Any]:
        """Return options that allow any usable node, or only current nodes if a GPU label is in use."""
        if self.accelerator:
            return self._on_nodes("in", nodes.usable)
        return self._on_nodes("!in", set(nodes.avoided)) if nodes.avoided else self._common

    def for_nodes(self, nodes: set[str]) -> dict[str, Any]:
        """Return options that allow only these nodes."""
        return self._on_nodes("in", nodes)

    def for_new_node(self) -> dict[str, Any] | None:
        """Return options that make the autoscaler add a node of the wanted GPU model, or None if any will do."""
        return self._common | {"accelerator_type": self.accelerator} if self.accelerator else None

    def record_wanted_gpu(self, node_resources: dict[str, float]) -> None:
        """Stop using Ray's accelerator label if a node that has the wanted GPU lacks the label."""
        if f"accelerator_type:{self.accelerator}" not in node_resources:
            self.accelerator = None

    def _on_nodes(self, operator: str, nodes: set[str]) -> dict[str, Any]:
        """Return options that select (`in`) or exclude (`!in`) these nodes."""
        return self._common | {"label_selector": {"ray.io/node-id": f"{operator}({','.join(sorted(nodes))})"}}
