"""Starting and joining Ray. Every private name of Ray's that sweep relies on is in this file.

All but `without_auto_connect` patch Ray permanently, so they are only for the proxy process.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray._private import auto_init_hook, node, parameter, services, utils, worker
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util import serialization_addons

from sweep.clock import clock
from sweep.cluster.connect.ray_versions import require_embeddable
from sweep.errors import SweepError

OBJECT_STORE_BYTES = 256 * 2**20
# The API server queries cloud metadata services, even with the dashboard and statistics off.
# The autoscaler and the log forwarder have no work here, and would only slow the start.
_UNWANTED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")
# The node's two agents are not needed either, and would delay the raylet by 2 s. It requires a process for each.
_WITHOUT_AGENTS = (
    "--dashboard_agent_command=sh -c 'exec sleep infinity'",
    "--runtime_env_agent_command=sh -c 'exec sleep infinity'",
    "--metrics-agent-port=-1",
    "--metrics_export_port=-1",
    "--dashboard_agent_listen_port=-1",
    "--runtime_env_agent_port=-1",
)
_SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    # The raylet can start before its object store, and would then sleep a whole second.
    "raylet_client_connect_timeout_milliseconds": 10,
    "raylet_client_num_connect_attempts": 1000,
}


def start_embedded(cpus: int, gpus: int, folder: str, address: str | None = None) -> str:
    """Start a private cluster's head, and return its HOST:PORT. Without an IP address, it is on loopback.

    The environment of `embedded.py` must be set before Ray is imported.
    """
    _remove_services()
    _init(
        "local",
        num_cpus=cpus,
        num_gpus=gpus,
        include_dashboard=False,
        object_store_memory=OBJECT_STORE_BYTES,
        _node_ip_address=address,
        _temp_dir=folder,
        _skip_env_hook=True,
        _system_config=_SYSTEM_CONFIG,
    )
    return str(ray.get_runtime_context().gcs_address)


def start_node(head: str, address: str, name: str, cpus: int, gpus: int, folder: str) -> None:
    """Start a further node of a private cluster. `ray start` would run the services that we leave out."""
    _remove_services()
    options = parameter.RayParams(
        gcs_address=head,
        node_ip_address=address,
        node_name=name,
        num_cpus=cpus,
        num_gpus=gpus,
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=folder,
        min_worker_port=0,  # any free port, since other jobs may share the node
        max_worker_port=0,
    )
    node.Node(options)


def _remove_services() -> None:
    """Patch Ray so that a node starts only the processes that run actors."""
    require_embeddable(ray.__version__)
    for service in _UNWANTED_SERVICES:
        setattr(node.Node, service, lambda *arguments, **keywords: None)
    services.start_ray_process = partial(_start_without_agents, services.start_ray_process)
    services.get_node = partial(_get_node_promptly, services.get_node)
    utils.get_dashboard_dependency_error = ImportError  # or it imports the dashboard's libraries to find out


def _start_without_agents(start: Callable[..., Any], command: list[str], kind: str, **options: Any) -> Any:
    """Start one of Ray's processes, replacing the raylet's two agents with idle processes."""
    return start([*command, *_WITHOUT_AGENTS] if kind == "raylet" else command, kind, **options)


def _get_node_promptly(get_node: Callable[..., Any], *arguments: Any) -> Any:
    """Wait for the raylet to register. Ray's own wait looks only once a second."""
    for _ in range(1000):
        if internal_kv_get_gcs_client().get_all_node_info():
            break
        clock.sleep(0.01)
    return get_node(*arguments)


def dead_embedded_processes() -> list[str]:
    """Return the kinds of the embedded cluster's dead processes, such as `raylet`. Other clusters have none."""
    return [kind for kind, _ in worker._global_node.dead_processes()] if worker._global_node else []


def gpu_usage() -> dict[str, Any]:
    """Return this job's ID, the nodes' free resources, the actors that use GPUs, and all requests for GPUs.

    A request is its bundles, its strategy if that is strict, and a count. A bundle is its resources and its label
    selector. The function may run on a node, so it uses nothing of sweep's.
    """
    from ray._private.state import state
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.core.generated.gcs_pb2 import ActorTableData

    def selector_of(bundle: Any) -> dict[str, str]:
        conditions = (one for selector in bundle.label_selectors[:1] for one in selector.label_constraints)
        negation = {1: "", 2: "!"}  # by LabelOperator, which Ray has moved since 2.49
        return {
            one.label_key: f"{negation[one.operator]}in({','.join(one.label_values)})" for one in conditions
        }

    def strategy_of(bundle: Any) -> str | None:
        for constraint in bundle.placement_constraints:
            return "STRICT_PACK" if constraint.HasField("affinity") else "STRICT_SPREAD"
        return None

    labels = {one["NodeID"]: one["Labels"] for one in ray.nodes() if one["Alive"]}  # this connects `state`
    # Ray has renamed this attribute since 2.49.
    tables = getattr(state, "_global_state_accessor", None) or state.global_state_accessor
    actors = [
        ActorTableData.FromString(one)
        for stage in ("PENDING_CREATION", "ALIVE")
        for one in tables.get_actor_table(None, stage)
    ]
    cluster = get_cluster_resource_state(ray.experimental.internal_kv.internal_kv_get_gcs_client())
    requests = [([one.request], one.count) for one in cluster.pending_resource_requests]
    first_choices = (
        one for gang in cluster.pending_gang_resource_requests for one in gang.bundle_selectors[:1]
    )
    requests += [(one.resource_requests, 1) for one in first_choices]
    return {
        "job": ray.get_runtime_context().get_job_id(),
        "nodes": {
            name: {
                "gpus": one.total_resources.get("GPU", 0),
                "available": dict(one.available_resources),
                "labels": labels[name],
            }
            for one in cluster.node_states
            if (name := one.node_id.hex()) in labels
        },
        "actors": [
            (
                one.job_id.hex(),
                bool(one.resource_mapping),
                dict(one.required_resources),
                dict(one.label_selector),
            )
            for one in actors
            if one.required_resources.get("GPU")
        ],
        "requests": [
            (
                [(dict(one.resources_bundle), selector_of(one)) for one in bundles],
                strategy_of(bundles[0]),
                count,
            )
            for bundles, count in requests
            if any(one.resources_bundle.get("GPU") for one in bundles)
        ],
    }


def find_cluster() -> str:
    """Return the address of the Ray cluster that runs on this machine."""
    try:
        return str(services.get_ray_address_from_environment("auto", None))
    except ConnectionError as error:
        raise SweepError(
            "cluster.address=auto found no Ray cluster on this machine; "
            "start one with `ray start`, or use cluster.address=local"
        ) from error


def join(address: str) -> None:
    """Connect this process to the existing Ray cluster at `address`."""
    if address.startswith("ray://"):
        from ray.util.client import worker as client

        client.MAX_TIMEOUT_SEC = 6  # or it waits 30 s in all for a port that is open but not its server's
    _init(address)


def _init(address: str, **options: Any) -> None:
    serialization_addons.apply = lambda context: None  # it imports Pydantic and Arrow, and we send bytes
    ray.init(address, logging_level=logging.WARNING, log_to_driver=False, **options)


@contextmanager
def without_auto_connect() -> Iterator[None]:
    """Keep Ray, once its connection is lost, from joining another cluster or starting one with its defaults."""
    earlier, auto_init_hook.enable_auto_connect = auto_init_hook.enable_auto_connect, False
    try:
        yield
    finally:
        auto_init_hook.enable_auto_connect = earlier
