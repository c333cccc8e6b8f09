"""Real Ray nodes on loopback, with declared GPUs, and drivers to run against them."""

import hashlib
import importlib.util
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa

from commands import QUICK_STOP, ROOT, start_sweep
from sweep.cluster.connect import watchdog

FAKE_MODULES = Path(__file__).with_name("fake_modules")
MARK = "SWEEP_TEST_PROCESS"
QUICK_HEALTH_CHECKS = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
    "RAY_health_check_failure_threshold": "4",
}
OBJECT_STORE_BYTES = 80_000_000
# As ray.cluster_utils adds a node. `ray start --address` wants the setting that keeps Ray on loopback off.
JOIN = f"""
import os, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

Node(RayParams(gcs_address=sys.argv[1], num_gpus=int(sys.argv[2]), num_cpus=0, include_log_monitor=False,
               object_store_memory={OBJECT_STORE_BYTES}, min_worker_port=0, max_worker_port=0,
               raylet_socket_name=os.path.abspath("raylet"), plasma_store_socket_name=os.path.abspath("store"),
               dashboard_agent_listen_port=0), head=False)
print("Ray runtime started")
signal.pause()
"""


def wait_until(condition, what, process=None, limit_s=90):
    deadline = time.monotonic() + limit_s
    while True:
        has_ended = process is not None and process.poll() is not None
        if outcome := condition():
            return outcome
        assert not has_ended, f"it ended before {what}: {process.communicate()}"
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def saved_rows(run):
    """Return every row in `parts/`, including superseded ones."""
    rows = []
    for part in sorted(Path(run).glob("parts/*.arrow")):
        with suppress(FileNotFoundError):
            rows += pa.ipc.open_file(part).read_all().to_pylist()
    return rows


class ProcessTree:
    """A process and its descendants. They are killed when the test run ends, even if that is killed."""

    def __init__(self, folder):
        self.environment = {MARK: uuid.uuid4().hex, "SPT_NOENV": "1"}
        self._mark = f"{MARK}={self.environment[MARK]}"
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        command = [sys.executable, "-I", "-S", watchdog.__file__, self._mark, self.folder]
        self._watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def processes(self):
        found = []
        for pid in watchdog.marked_processes(self._mark.encode()):
            with suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return found

    def named(self, word):
        """Return the processes whose program name contains `word`."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error, IndexError):
                found += [process] * (word in process.cmdline()[0])
        return found

    def kill(self):
        if self._watchdog.returncode is None:
            self._watchdog.communicate()


def listening_addresses(processes):
    """Return the addresses on which the processes listen. One that has ended meanwhile has none."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    return found


class Machine:
    """A temporary home folder and an environment that keeps Ray on this machine, for starting drivers."""

    def __init__(self, bytecode):
        self.folder = Path(tempfile.mkdtemp(prefix="sw", dir="/tmp"))  # socket paths end at 107 bytes
        self.home = self.folder / "home"
        self.home.mkdir()
        (self.home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "CUDA_VIS"))},
            "HOME": str(self.home),
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        # Each of Ray's processes starts three times as slowly where the installer left no bytecode.
        is_forbidden = self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        if is_forbidden and not os.path.exists(importlib.util.find_spec("ray").cached):
            self.environment.setdefault("PYTHONPYCACHEPREFIX", str(bytecode))
        self._process_trees = []

    def process_tree(self):
        self._process_trees.append(ProcessTree(self.folder))
        return self._process_trees[-1]

    def without(self, *modules):
        """Return a folder that, on PYTHONPATH, makes these modules appear not to be installed."""
        folder = self.folder / f"without-{'-'.join(modules)}"
        if folder.exists():
            return str(folder)
        folder.mkdir()
        for name in modules:
            (folder / f"{name}.py").write_text(
                f"raise ModuleNotFoundError('No module named {name}', name='{name}')"
            )
        return str(folder)

    def driver_environment(self, **changes):
        """Return the environment of a driver without CuPy. A change to None unsets the variable."""
        path = os.pathsep.join([str(ROOT), self.without("cupy")])
        merged = self.environment | {"PYTHONPATH": path} | changes
        return {key: value for key, value in merged.items() if value is not None}

    def sweep(self, *arguments, cwd, env=None, **options):
        """Start a sweep command and return its process, whose `process_tree` holds its descendants."""
        process_tree = self.process_tree()
        environment = self.driver_environment(**process_tree.environment | (env or {}))
        driver = start_sweep(*arguments, cwd=cwd, env=environment, start_new_session=True, **options)
        driver.process_tree = process_tree
        return driver

    def close(self):
        for process_tree in reversed(self._process_trees):
            process_tree.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class Cluster(Machine):
    """A real Ray cluster on loopback, whose nodes cannot import sweep.

    Only a head started `with_services` has more than a plain `ray` install.
    """

    def __init__(self, bytecode):
        super().__init__(bytecode)
        self.address = f"127.0.0.1:{free_port()}"
        self._serial = uuid.uuid4().hex
        self._gpus = set()
        self.python = sys.executable  # of the nodes

    def start_head(self, gpus=(), with_services=False, cpus=0):
        flags = ["--head", f"--port={self.address.partition(':')[2]}", "--disable-usage-stats"]
        flags += [f"--include-dashboard={with_services}", "--dashboard-host=127.0.0.1"]
        if with_services:
            client_port, dashboard_port = free_port(), free_port()
            flags += [f"--ray-client-server-port={client_port}", f"--dashboard-port={dashboard_port}"]
            self.client_address = f"ray://127.0.0.1:{client_port}"
            self.jobs_address = f"http://127.0.0.1:{dashboard_port}"
        flags += [
            f"--num-cpus={cpus}",
            f"--num-gpus={len(gpus)}",
            f"--object-store-memory={OBJECT_STORE_BYTES}",
        ]
        flags += [f"--{name}-port=0" for name in ("min-worker", "max-worker", "dashboard-agent-listen")]
        start = ["-m", "ray.scripts.scripts", "start", "--block", *flags]
        self.head = self._start(start, gpus, is_plain=not with_services, has_cupy=True)
        self.wait_for(self.head)

    def add_node(self, gpus, has_cupy=True):
        """Start a node with these GPUs, given as MODEL/NUMBER. Two nodes that name the same GPU share it."""
        return self._start(["-c", JOIN, self.address, str(len(gpus))], gpus, is_plain=True, has_cupy=has_cupy)

    def wait_for(self, *nodes):
        for node in nodes:
            log = node.folder / "log"
            wait_until(lambda: "Ray runtime started" in log.read_text() or node.main.poll(), "a node is up")  # noqa: B023
            assert node.main.poll() is None, log.read_text()

    def measure(self, *arguments, cwd, address=None, **options):
        """Start a quick grid sweep on this cluster, and return the driver's process."""
        settings = (f"cluster.address={address or self.address}", "timer=wall", *QUICK_STOP)
        return self.sweep("-m", *arguments, *settings, cwd=cwd, **options)

    def ask(self, program, *arguments):
        """Return the output of a program that is given the cluster's address and these arguments."""
        command = [sys.executable, "-c", program, self.address, *arguments]
        done = subprocess.run(
            command, env=self.driver_environment(), capture_output=True, text=True, timeout=100
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def uuid(self, gpu):
        """Return the UUID that the fake CuPy reports for this GPU."""
        return f"GPU-{uuid.UUID(bytes=hashlib.sha256(f'{gpu}/{self._serial}'.encode()).digest()[:16])}"

    def _start(self, arguments, gpus, is_plain, has_cupy):
        node = self.process_tree()
        self._gpus.update(gpus)
        path = [self.without("sweep"), str(FAKE_MODULES) if has_cupy else self.without("cupy")]
        path += [self.without("aiohttp", "grpc")] * is_plain
        environment = self.environment | node.environment | QUICK_HEALTH_CHECKS
        environment |= {
            "PYTHONPATH": os.pathsep.join(path),
            "PYTHONUNBUFFERED": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # with it, the head's server for a client can die as it starts
            "TMPDIR": str(node.folder),
            "FAKE_GPUS": ",".join(f"{gpu}/{self._serial}" for gpu in gpus),
        }
        command = [self.python, *arguments]
        with (node.folder / "log").open("w") as log:
            node.main = subprocess.Popen(
                command, cwd=node.folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        return node

    def close(self):
        super().close()
        for gpu in self._gpus:
            Path(f"/tmp/sweep-{self.uuid(gpu)}.lock").unlink(missing_ok=True)


class StderrLog:
    """Captures a driver's standard error while it runs. Pass `file` as its stderr."""

    def __init__(self, folder):
        self._path = Path(folder) / f"stderr-{uuid.uuid4().hex}"
        self.file = self._path.open("w")

    @property
    def text(self):
        return self._path.read_text()

    def wait_for(self, words, driver):
        try:
            wait_until(lambda: words in self.text, f"it says '{words}'", driver)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.text}") from None
