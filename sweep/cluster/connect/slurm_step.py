"""A Slurm job step that runs one Ray node: the driver's end of it, and the program on the node.

The driver writes the head's address and token to the step's standard input, so that they are on no command
line. The node ends when that input closes, which also happens if the driver is killed.
"""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import closing, suppress

from sweep.cluster.connect.embedded import embedded_environment
from sweep.cluster.connect.proxy_connection import ProxyConnection, RayProxyError
from sweep.cluster.connect.ray_proxy_process import RayProxyProcess
from sweep.cluster.connect.reachability import last_error
from sweep.cluster.connect.slurm_allocation import AllocatedNode, job_id, own_address_towards
from sweep.errors import SweepError, one_line
from sweep.worker.compile_limits import usable_cores

JOIN_LIMIT_S, EXIT_LIMIT_S = 60.0, 5.0
_PROGRAM = "import sys; sys.path[:] = {path!a}; from {module} import run_node; run_node({cpus}, {gpus})"
# srun takes these as options. They describe the whole job, or the step that the driver runs in.
_SRUN_OPTIONS = re.compile(
    r"(SLURM|SRUN)_(?!MEM_PER).*(GPU|GRES|TRES|CPU|TASK|NPROCS|NODE|DIST|HINT|THREADS|BIND|STD|IO$|HOSTFILE)"
)


class NodeStep:
    """The srun process of one node. Each node has its own, so that losing one leaves the others running."""

    def __init__(self, node: AllocatedNode, workers: int | None) -> None:
        self.name = node.name
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (closed in `close`)
        program = _PROGRAM.format(
            path=list(map(str, sys.path)), module=__name__, cpus=workers or node.gpus or 1, gpus=node.gpus
        )
        # Of srun's options for GPUs, only --gpus suits every way in which the job may have asked for them.
        gpus = f"--gpus={node.gpus}" if node.gpus else "--gres=none"
        options = [f"--jobid={job_id()}", f"--nodelist={node.name}", gpus]
        options += ["--nodes=1", "--ntasks=1", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none"]
        try:
            self._srun = subprocess.Popen(
                ["srun", *options, "--export=ALL", "--job-name=sweep", sys.executable, "-P", "-c", program],
                env={name: value for name, value in os.environ.items() if not _SRUN_OPTIONS.match(name)},
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for the driver alone
            )
        except OSError as error:
            raise SweepError(f"cannot run srun ({error}); cluster.address=slurm needs it") from error

    def join(self, head: str, token: str) -> None:
        """Tell the node which cluster to join."""
        assert self._srun.stdin
        with suppress(BrokenPipeError):  # `failure` then says why
            self._srun.stdin.write(f"{head} {token}\n".encode())

    @property
    def has_ended(self) -> bool:
        return self._srun.poll() is not None

    @property
    def failure(self) -> str:
        """Why the node has not joined."""
        self._log.seek(0)
        output = self._log.read()
        return last_error(output) or one_line(output)[-300:] or f"no answer within {JOIN_LIMIT_S:.0f} s"

    def stop(self) -> None:
        """Tell the node to end, without waiting for it."""
        assert self._srun.stdin
        self._srun.stdin.close()

    def close(self) -> None:
        """Wait for the node to end, and cancel its step if it does not."""
        self.stop()
        with self._log:
            try:
                self._srun.wait(EXIT_LIMIT_S)
            except subprocess.TimeoutExpired:
                self._srun.terminate()


def run_node(cpus: int, gpus: int) -> None:
    """Run a Ray node with up to this many CPUs and these GPUs, until the standard input closes."""
    if not (line := sys.stdin.readline()):
        return
    head, token = line.split()
    # Slurm numbers GPUs by their place on the bus, and CUDA by default by their speed.
    environment = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} | embedded_environment(token)
    with closing(RayProxyProcess(environment)) as proxy:
        address = own_address_towards(head.rpartition(":")[0])
        node = (os.environ["SLURMD_NODENAME"], min(cpus, usable_cores()), gpus, str(proxy.folder / "ray"))
        try:
            ProxyConnection(proxy.pipe).call("start_node", head, address, *node, limit_s=JOIN_LIMIT_S)
        except RayProxyError as error:
            sys.exit(f"{proxy.output}\n{error}")
        sys.stdin.read()
