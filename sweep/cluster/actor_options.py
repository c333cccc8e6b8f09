"""What the driver asks of Ray for an actor: its resources, its nodes and its environment."""

import logging
import os
import re
import sys
from typing import Any

from sweep.cluster.connect.proxy_connection import ProxyConnection
from sweep.cluster.nodes import Nodes
from sweep.model.placement import Placement

log = logging.getLogger(__name__)


def _as_from_a_shell() -> dict[str, str]:
    """The variables that keep Ray from running a task at nice 15 and with OMP_NUM_THREADS=1."""
    threads = os.environ.get("OMP_NUM_THREADS")
    job = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
    # A job's driver has Ray's 1, not the user's.
    if threads is None or (job and "OMP_NUM_THREADS" not in job):
        threads = "${OMP_NUM_THREADS}"  # Ray fills in the node's value, or nothing
    return {"RAY_worker_niceness": "0", "OMP_NUM_THREADS": threads}


def _environment_option(address: str) -> dict[str, Any]:
    """Ray starts an actor that has an environment through a shell, without quoting the node's Python."""
    if address.startswith("ray://") or not re.search(r"""[\s'"()&;|<>$`\\]""", sys.executable):
        return {"runtime_env": {"env_vars": _as_from_a_shell()}}
    log.warning(
        "tasks run at Ray's nice 15 and OMP_NUM_THREADS=1; to avoid that, use a Python on a plain path"
    )
    return {}


class ActorOptions:
    def __init__(self, connection: ProxyConnection, address: str, kind: str, placement: Placement) -> None:
        self.resource = "GPU" if kind == "cuda" else "CPU"
        self._common: dict[str, Any] = {"num_gpus": 1, "num_cpus": 0} if kind == "cuda" else {"num_cpus": 1}
        # Ray's label for the wanted model. It names only a node's first GPU, and without its variant.
        self.accelerator: str | None = None
        if not connection.scratch:
            self._common |= _environment_option(address)
            if placement.gpu_model:
                self.accelerator = placement.matching_family(connection.call("accelerator_types"))

    def for_existing_nodes(self, nodes: Nodes) -> dict[str, Any]:
        """For any usable node. Where `for_new_node` has an answer, only for those that exist."""
        if self.accelerator:
            return self._on_nodes("in", set(nodes.capacity) - set(nodes.avoided))
        return self._on_nodes("!in", set(nodes.avoided)) if nodes.avoided else self._common

    def for_new_node(self) -> dict[str, Any] | None:
        """What makes the autoscaler start a node of the wanted model. None if any node will do."""
        return self._common | {"accelerator_type": self.accelerator} if self.accelerator else None

    def record_wanted_gpu(self, resources_of_its_node: dict[str, float]) -> None:
        """Stop asking by the label if this cluster does not give it to such nodes."""
        if f"accelerator_type:{self.accelerator}" not in resources_of_its_node:
            self.accelerator = None

    def _on_nodes(self, operator: str, nodes: set[str]) -> dict[str, Any]:
        return self._common | {"label_selector": {"ray.io/node-id": f"{operator}({','.join(sorted(nodes))})"}}
