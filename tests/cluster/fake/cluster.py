"""A simulated Ray cluster, on which a whole sweep runs in this process and in simulated time.

    cluster = FakeCluster()
    cluster.add_node(FakeGpu(), FakeGpu(slowdown=1.02))
    flaky = cluster.add_node(FakeGpu(fault="wrong"))
    cluster.at(60, lambda: cluster.remove_node(flaky))
    rows = cluster.run("task=mine.py", "n=1,2", "out=run")

The task returns `device.fake.case(seconds)`. Everything but Ray, the GPUs and the clock is the product's own.
"""

import itertools
import math
import random
from contextlib import closing, contextmanager
from dataclasses import dataclass
from unittest import mock

import sweep
from cluster.fake.clock import FakeClock
from cluster.fake.hardware import FakeGpu, FakeNode
from cluster.fake.proxy_connection import FakeProxyConnection
from sweep.cluster.connect import connection

ON_FAKE_CLUSTER = ("cluster.address=127.0.0.1:1", "device=cuda")


@dataclass(eq=False)
class GpuRequest:
    """A request for one GPU, from an actor or from another user of the cluster."""

    options: dict
    for_s: float
    job: str | None = None  # of an actor; None for a task, whose job Ray does not report
    node: FakeNode | None = None
    gpu: FakeGpu | None = None  # None while it is pending
    granted_s: float = math.inf
    is_killed: bool = False

    def fits(self, node):
        """Return whether the node has the accelerator and the ID that Ray's options ask for."""
        if self.options.get("accelerator_type") not in (None, node.accelerator):
            return False
        selector = self.options.get("label_selector", {}).get("ray.io/node-id", "!in()")
        operator, _, hosts = selector.removesuffix(")").partition("(")
        return (node.host in hosts.split(",")) == (operator == "in")


class FakeCluster:
    """The nodes, and a scheduler that grants their GPUs in the order of the requests."""

    def __init__(self, seed=0):
        self.clock = FakeClock()
        self.random = random.Random(seed)  # for the GPUs' noise
        self.nodes = []  # the live ones
        self.requests = []  # both granted and pending
        self.starts = []  # a `Start` for each attempt at a job
        self._hosts = (f"node{number}" for number in itertools.count(1))
        self._events = []

    # ---- Running a sweep

    @contextmanager
    def connected(self):
        """Send every sweep in the block to this cluster. Each needs the overrides in `ON_FAKE_CLUSTER`."""
        with (
            self.clock.installed(),
            mock.patch.object(connection, "is_connected", return_value=True),  # so that no Ray starts early
            mock.patch.object(
                connection, "_open_connection", side_effect=lambda *_: closing(FakeProxyConnection(self))
            ),
        ):
            yield

    def run(self, *overrides, task=None, command=sweep.run):
        """Return the rows of `sweep.run`, or of `sweep.tune`, on this cluster."""
        with self.connected():
            return command([*ON_FAKE_CLUSTER, *overrides], task).to_pylist()

    # ---- Changing the cluster

    def add_node(self, *gpus, **properties):
        """Add a `FakeNode`. Each GPU is a `FakeGpu` or the name of a model."""
        gpus = [FakeGpu(gpu) if isinstance(gpu, str) else gpu for gpu in gpus]
        self.nodes.append(FakeNode(next(self._hosts), gpus, **properties))
        return self.nodes[-1]

    def remove_node(self, node):
        self.nodes.remove(node)

    def kill_actor_on(self, gpu):
        """Kill the actor that holds the GPU, if any does, as the kernel's out-of-memory killer would."""
        for request in self.requests:
            request.is_killed |= request.gpu is gpu

    def request_gpu(self, for_s=math.inf, options=None, job=None):
        """Queue for a GPU, and hold it for that long. A test calls this to play another user."""
        self.requests.append(request := GpuRequest(options or {}, for_s, job))
        self._grant()
        return request

    def release(self, request):
        self.requests.remove(request)

    def when(self, condition, action):
        """Call `action` once, at the driver's first call after `condition()` has become true."""
        self._events.append((condition, action))

    def at(self, seconds, action):
        self.when(lambda: self.clock.seconds >= seconds, action)

    # ---- Scheduling

    @property
    def pending(self):
        """The options of each request that has no GPU, as the autoscaler sees them."""
        return [request.options for request in self.requests if not request.gpu]

    @property
    def free_gpus(self):
        held = {request.gpu for request in self.requests}
        return [gpu for node in self.nodes for gpu in node.gpus if gpu not in held]

    def gpu_usage(self, job):
        """Return what `ray_internals.gpu_usage` would return in this job."""
        free = self.free_gpus
        nodes = {
            node.host: {
                "gpus": len(node.gpus),
                "available": node.resources | {"GPU": sum(gpu in free for gpu in node.gpus)},
                "labels": {"ray.io/node-id": node.host},
            }
            for node in self.nodes
        }
        actors = [
            (one.job, bool(one.gpu), {"GPU": 1.0}, one.options.get("label_selector", {}))
            for one in self.requests
            if one.job
        ]
        selectors = (options.get("label_selector", {}) for options in self.pending)
        requests = [([({"GPU": 1.0}, selector)], None, 1) for selector in selectors]
        return {"job": job, "nodes": nodes, "actors": actors, "requests": requests}

    def update(self):
        """Carry out the events that are due, take back the GPUs whose time is up, and grant the free ones."""
        for event in [event for event in self._events if event[0]()]:
            self._events.remove(event)
            event[1]()
        self.requests = [one for one in self.requests if self.clock.seconds < one.granted_s + one.for_s]
        self._grant()

    def _grant(self):
        for request in (request for request in self.requests if not request.gpu):
            free = self.free_gpus
            offers = (
                (node, gpu) for node in self.nodes for gpu in node.gpus if gpu in free and request.fits(node)
            )
            if offer := next(offers, None):
                (request.node, request.gpu), request.granted_s = offer, self.clock.seconds
