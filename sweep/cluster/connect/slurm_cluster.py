"""A private Ray cluster over a Slurm job: a head beside the driver, and a job step on each node."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from sweep.clock import clock
from sweep.cluster.connect.embedded import embedded_environment, new_token
from sweep.cluster.connect.proxy_connection import POLL_S, ProxyConnection, RayProxyError
from sweep.cluster.connect.ray_proxy_process import RayProxyProcess
from sweep.cluster.connect.reachability import last_error
from sweep.cluster.connect.slurm_allocation import allocated_nodes, driver_address
from sweep.cluster.connect.slurm_step import JOIN_LIMIT_S, NodeStep
from sweep.errors import SweepError

log = logging.getLogger(__name__)


@contextmanager
def start_on_slurm(workers: int | None, start_limit_s: float) -> Iterator[ProxyConnection]:
    """Start the cluster, and yield the connection to it. The head has no CPUs or GPUs, so it runs no point."""
    nodes, token = allocated_nodes(), new_token()
    address = driver_address(nodes)
    with ExitStack() as stack:
        proxy = stack.enter_context(closing(RayProxyProcess(embedded_environment(token))))
        steps = [stack.enter_context(closing(NodeStep(node, workers))) for node in nodes]
        for step in steps:
            stack.callback(step.stop)  # all nodes end at once, and then each is waited for
        connection = ProxyConnection(proxy.pipe, is_private=True)
        try:
            folder = str(proxy.folder / "ray")
            head = connection.call("start_embedded", 0, 0, folder, address, limit_s=start_limit_s)
            for step in steps:
                step.join(head, token)
            _wait_for_nodes(connection, steps, head)
        except RayProxyError as error:
            cause = last_error(f"{proxy.output}\n{error}") or error
            raise SweepError(f"Ray did not start ({cause}); see `sweep doctor`") from error
        yield connection


def _wait_for_nodes(connection: ProxyConnection, steps: Sequence[NodeStep], head: str) -> None:
    """Wait until each node has joined or failed. Warn about the failed ones, and raise if none has joined."""
    deadline = clock.monotonic() + JOIN_LIMIT_S
    missing = list(steps)
    while clock.monotonic() < deadline and not all(step.has_ended for step in missing):
        clock.sleep(POLL_S)
        joined = {node["NodeName"] for node in connection.call("nodes")}
        missing = [step for step in missing if step.name not in joined]
    remedy = f"it needs this Python and sweep at the same paths, and a route to {head}"
    if len(missing) == len(steps):
        raise SweepError(f"Ray did not start on {missing[0].name} ({missing[0].failure}); {remedy}")
    for step in missing:
        log.warning("going on without the node %s (%s); %s", step.name, step.failure, remedy)
