"""A fake Ray proxy that responds to the driver's calls as Ray and the actors would, in this process.

Each assumption about Ray that is made here has a test on real nodes:

- An actor stays pending until a node with a free GPU fits its options, and the autoscaler sees the
  request meanwhile (test_changing_cluster.py).
- A lost node fails its actors' calls and any call on the node (test_changing_cluster.py).
- A crash fails the actor's call, a hung actor can be killed, and the node still answers
  (test_mixed_cluster.py).
- A killed actor's GPU is free again, and a label selector excludes a node (test_mixed_cluster.py).
- Ray reports every pending request, and the job of each actor. A GPU that is given back goes to a request
  that waits (test_mixed_cluster.py).
"""

import itertools
import math
import pickle
import pkgutil
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

from cluster.fake.hardware import FakeDevice, FakeGpu
from sweep import Device
from sweep.worker.worker import Worker

ACTOR_START_S, ROUND_TRIP_S = 0.5, 0.002
ACTOR_DIED = "ActorDiedError: The actor died unexpectedly. Worker exit type: SYSTEM_ERROR"
NODE_LOST = "TaskUnschedulableError: The node specified via NodeAffinitySchedulingStrategy does not exist"

_pids = itertools.count(1000)


class Start(NamedTuple):
    """One attempt at a job. `axes` belong to its first point, and `ends_s` is when it is due to end."""

    axes: dict
    pid: int
    gpu: FakeGpu
    began_s: float
    ends_s: float
    faults: set


@dataclass
class _Call:
    answer: bytes | str  # a string is Ray's error
    due_s: float
    node: object


class FakeProxyConnection:
    """A connection to a `FakeCluster`. The real worker measures every job, on the CPU and in simulated time."""

    scratch, is_private = None, False

    def __init__(self, cluster):
        self._cluster = cluster
        self._clock = cluster.clock
        self._requests = {}
        self._pids = {}
        self._pending = set()  # the keys whose `handshake` awaits a GPU
        self._calls = {}
        self._shared = None
        self._worker = None
        self._opened = ExitStack()

    def send(self, method, *arguments):
        self.call(method, *arguments)

    def call(self, method, *arguments, limit_s=None):
        self._cluster.update()
        return getattr(self, f"_{method}")(*arguments)

    def close(self):
        for key in list(self._requests):
            self._kill(key)
        self._opened.close()

    # ---- Ray

    def _nodes(self):
        return [
            {
                "NodeID": node.host,
                "NodeManagerHostname": node.host,
                "NodeManagerAddress": node.host,
                "NodeName": f"slurm-{node.host}",
                "Resources": node.resources,
            }
            for node in self._cluster.nodes
        ]

    def _gpu_usage(self, max_age_s):
        return self._cluster.gpu_usage("own")

    def _accelerator_types(self):
        return ["A100", "H100"]

    def _put_shared(self, arguments):
        self._shared = arguments

    def _start_actor(self, key, options):
        assert options.get("num_gpus") == 1, "a fake cluster has only GPUs"
        self._requests[key] = self._cluster.request_gpu(options=options, job="own")
        self._pids[key] = next(_pids)

    def _call_actor(self, key, method, arguments):
        if method == "handshake":
            self._pending.add(key)
        else:
            getattr(self, f"_{method}")(key, *pickle.loads(arguments or self._shared))

    def _call_on_node(self, key, host, function, arguments):
        node = next((node for node in self._cluster.nodes if node.host == host), None)
        if node is None:
            self._calls[key] = _Call(NODE_LOST, self._clock.seconds, None)
        elif function == "call_shipped":
            *_, name, arguments = pickle.loads(self._shared)
            self._reply(key, {"result": pkgutil.resolve_name(name)(*arguments)}, node=node)
        else:
            self._reply(key, ("", ""), node=node)  # a dead actor's stack and output

    def _kill(self, key):
        self._calls.pop(key, None)
        self._pending.discard(key)
        if request := self._requests.pop(key, None):
            self._cluster.release(request)
            if request.gpu and request.gpu.is_awaited:
                request.gpu.is_awaited, request.gpu.locked_until_s = False, self._clock.seconds + 60

    def _poll_results(self, limit_s):
        for key in [key for key in self._pending if self._requests[key].gpu]:
            self._pending.remove(key)
            self._handshake(key)
        now_s = self._clock.seconds
        for key, call in self._calls.items():
            is_killed = key in self._requests and self._requests[key].is_killed
            if is_killed or (call.node and call.node not in self._cluster.nodes):
                self._calls[key] = _Call(ACTOR_DIED, now_s, None)
        live = {key: call for key, call in self._calls.items() if not (call.node and call.node.is_frozen)}
        until_s = max(now_s, min([now_s + limit_s, *(call.due_s for call in live.values())]))
        self._clock.seconds = until_s
        return {key: self._calls.pop(key).answer for key, call in live.items() if call.due_s <= until_s}

    def _reply(self, key, answer, after_s=0.0, node=None, has_died=False):
        due_s = self._clock.seconds + ROUND_TRIP_S + after_s
        node = node or self._requests[key].node
        self._calls[key] = _Call(ACTOR_DIED if has_died else pickle.dumps(answer), due_s, node)

    # ---- An actor

    def _handshake(self, key):
        node, gpu = self._requests[key].node, self._requests[key].gpu
        hello = {"node": node.host, "host": node.host, "gpu": str(node.gpus.index(gpu)), "log": ""}
        self._reply(key, hello | {"pid": self._pids[key]}, ACTOR_START_S)

    def _prepare(self, key, archive, kind, bundles, scratch):
        node, gpu = self._requests[key].node, self._requests[key].gpu
        if not node.has_cupy:
            self._reply(key, {"failure": "ModuleNotFoundError: No module named 'cupy'", "missing": "cupy"})
            return
        if not self._worker:  # the actors share one, since a worker takes over its whole process
            folder = Path(self._opened.enter_context(TemporaryDirectory(prefix="sweep-")))
            worker = Worker("cpu", bundles, folder, on_driver_host=True, is_inline=True)
            self._worker = self._opened.enter_context(closing(worker))
            worker.open()
        identity = {"device": kind, "gpu_name": gpu.model, "gpu_uuid": gpu.uuid, "host": node.host}
        self._reply(key, {"result": identity}, has_died=node.actors_die_at_start)

    def _open(self, key, compilers, gpus):
        wait_s = self._requests[key].gpu.locked_until_s - self._clock.seconds
        self._reply(key, {"result": None}, max(wait_s, 0.0))

    def _measure(self, key, request):
        device = FakeDevice(self._requests[key].gpu, self._pids[key], self._cluster.random)
        began_s = self._clock.seconds
        with self._clock.in_parallel(), mock.patch.object(Device, "fake", device, create=True):
            answer = self._worker.measure(request)
            ends_s = math.inf if "hang" in device.faults else self._clock.seconds
        answer["context_broken"] = "poison" in device.faults
        answer["is_gpu_awaited"] = device.gpu.is_awaited
        answer["leak"] = "a thread" if "leak" in device.faults else None
        self._cluster.starts.append(
            Start(request["points"][0]["axes"], device.pid, device.gpu, began_s, ends_s, device.faults)
        )
        self._reply(key, answer, ends_s - began_s, has_died="crash" in device.faults)
