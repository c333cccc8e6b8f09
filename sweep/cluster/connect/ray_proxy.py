"""Makes the driver's calls into Ray, in a process of its own.

A call into Ray can block for minutes, ignoring signals, and Ray ends its process when its node dies.
The driver must outlive both, to save its rows. What it sends to the nodes passes through here as bytes.
"""

import functools
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import ray
import ray.cloudpickle
import ray.util.client
from ray.exceptions import GetTimeoutError, RayError
from ray.util import accelerators
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.clock import clock
from sweep.cluster import remote
from sweep.cluster.connect import ray_internals
from sweep.cluster.connect.proxy_connection import RayProxyError
from sweep.errors import SweepError


class RayProxy:
    """Makes Ray calls for the driver.

    Each actor or task has a key from the driver, and at most one pending call.
    """

    start_embedded = staticmethod(ray_internals.start_embedded)
    start_node = staticmethod(ray_internals.start_node)
    find_cluster = staticmethod(ray_internals.find_cluster)
    join = staticmethod(ray_internals.join)

    def __init__(self) -> None:
        for module in (remote, ray_internals):  # the nodes cannot import them
            ray.cloudpickle.register_pickle_by_value(module)
        self._actors: dict[int, Any] = {}
        self._calls: dict[int, Any] = {}
        self._shared: Any = None
        self._usage: Any = None
        self._usage_asked_at = 0.0

    @functools.cached_property
    def _actor_class(self) -> Any:
        return ray.remote(max_restarts=0, enable_task_events=False)(remote.SweepActor)

    @functools.cached_property
    def _usage_task(self) -> Any:
        return ray.remote(num_cpus=0, max_retries=0, enable_task_events=False)(ray_internals.gpu_usage)

    def nodes(self) -> list[dict[str, Any]]:
        """Return Ray's records of the live nodes."""
        if dead := ray_internals.dead_embedded_processes():  # Ray would take 14 s or more to notice
            raise ConnectionError(f"its {dead[0]} died")
        return [node for node in ray.nodes() if node["Alive"]]

    def gpu_usage(self, max_age_s: float) -> dict[str, Any] | None:
        """Return who holds GPUs and who waits for them, or None if that cannot be read now.

        Over ray:// only a task on the cluster can read it, so each call returns what the previous one asked for.
        """
        with suppress(Exception):
            if not ray.util.client.ray.is_connected():
                return ray_internals.gpu_usage()
            if self._usage and not ray.wait([self._usage], timeout=0)[0]:
                return None
            earlier = self._usage if clock.monotonic() - self._usage_asked_at < max_age_s else None
            self._usage, self._usage_asked_at = self._usage_task.remote(), clock.monotonic()
            return dict(ray.get(earlier)) if earlier else None
        return None

    def accelerator_types(self) -> list[str]:
        """Return Ray's labels for NVIDIA GPU models."""
        return [name for constant, name in vars(accelerators).items() if constant.startswith("NVIDIA_")]

    def put_shared(self, arguments: bytes) -> None:
        """Upload arguments that many calls share, once, since the network to the cluster may be slow."""
        self._shared = ray.put(arguments)

    def start_actor(self, key: int, options: Mapping[str, Any]) -> None:
        self._actors[key] = self._actor_class.options(**options).remote()

    def call_actor(self, key: int, method: str, arguments: bytes | None) -> None:
        """Start a call to an actor's method. If `arguments` is None, the shared arguments are used."""
        self._calls[key] = self._actors[key].call.remote(method, arguments or self._shared)

    def call_on_node(self, key: int, node: str, function: str, arguments: bytes | None) -> None:
        """Start a Ray task that runs a function of `remote.py` on the given node."""
        on_node = NodeAffinitySchedulingStrategy(node, soft=False)
        max_calls = int(function == "call_shipped")  # its process keeps our code, so it is not reused
        task = ray.remote(num_cpus=0, max_retries=0, max_calls=max_calls, scheduling_strategy=on_node)(
            remote.call
        )
        self._calls[key] = task.remote(function, arguments or self._shared)

    def kill(self, key: int) -> None:
        """Kill the actor with this key, if there is one, and forget its pending call."""
        self._calls.pop(key, None)
        if key in self._actors:
            ray.kill(self._actors.pop(key))

    def poll_results(self, limit_s: float) -> dict[int, bytes | str]:
        """Wait for a call to finish. Return each finished call's result, or Ray's error as text, by key."""
        if len(self._calls) == 1:  # this saves a trip through Ray for each point on one GPU
            (key,) = self._calls
            with suppress(GetTimeoutError):
                result = _result_or_error(self._calls[key], limit_s)
                del self._calls[key]
                return {key: result}
            return {}
        keys = {call: key for key, call in self._calls.items()}
        ready, others = ray.wait(list(keys), timeout=limit_s)
        if ready and others:
            ready += ray.wait(others, num_returns=len(others), timeout=0)[0]
        return {keys[call]: _result_or_error(self._calls.pop(keys[call])) for call in ready}

    def kill_all(self) -> None:
        for key in list(self._actors):
            with suppress(Exception):
                self.kill(key)


def _result_or_error(call: Any, limit_s: float | None = None) -> bytes | str:
    try:
        return bytes(ray.get(call, timeout=limit_s))
    except GetTimeoutError:
        raise
    except RayError as error:
        return f"{type(error).__name__}: {error}"


def serve(pipe: Connection) -> None:
    """Run the calls that arrive on the pipe, until it closes or a call fails. Then kill the actors."""
    proxy = RayProxy()
    with pipe, ray_internals.without_auto_connect():
        try:
            while True:
                method, arguments, wants_reply = pipe.recv()
                reply = getattr(proxy, method)(*arguments)
                if wants_reply:
                    pipe.send(reply)
        except Exception as error:
            is_sweep_error = isinstance(error, SweepError)
            with suppress(OSError):
                pipe.send(error if is_sweep_error else RayProxyError(f"{type(error).__name__}: {error}"))
        proxy.kill_all()


def main(descriptor: int) -> None:
    """Run the proxy process, serving the pipe with this file descriptor."""
    # Take the name of the driver's script, because Ray puts that script's folder on the workers' path.
    sys.argv[0] = sys.modules["__main__"].__file__ = sys.argv.pop()
    serve(Connection(descriptor))
    ray.shutdown()
    os._exit(0)
