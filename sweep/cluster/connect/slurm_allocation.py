"""Reading which nodes, GPUs and cores Slurm has granted to the job that the driver runs in."""

import os
import re
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from sweep.errors import SweepError, UsageError, one_line
from sweep.model.units import shell_quote

LOOPBACK = "127.0.0.1"
ANSWER_LIMIT_S = 60.0


@dataclass(frozen=True)
class AllocatedNode:
    """A node of the job."""

    name: str
    address: str  # the host name or IP address at which Slurm reaches it
    gpus: int


def job_id(command: str = "sweep doctor cluster.address=slurm") -> str:
    """Return the ID of this Slurm job. Outside one, raise a UsageError that shows how to submit `command`."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        raise UsageError(
            "cluster.address=slurm works only inside a Slurm job; run it in salloc, or submit it:\n"
            f"  sbatch -N2 --gpus-per-node=8 --wrap {shell_quote(command)}"
        )
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        raise UsageError(
            "srun has started several copies of sweep; drop srun, since sweep calls it for each node"
        )
    return job


def allocated_nodes() -> list[AllocatedNode]:
    """Return the job's nodes. The job's environment would not do, since it lacks the GPUs of other nodes."""
    job = job_id()
    # The first ID of a job array also names its other jobs.
    records = [line for line in _show("--details", "job", job) if line.startswith(f"JobId={job} ")]
    nodes = []
    for names, granted in re.findall(r"\sNodes=(\S+) CPU_IDs=\S+ Mem=\S+ GRES=(\S*)", "".join(records)):
        # `granted` looks like gpu:h100:2(IDX:0-1).
        gpus = sum(map(int, re.findall(r"\bgpu(?::[^:(),]+)?:(\d+)(?=\(|,|$)", granted)))
        for line in _show("node", names):
            if node := re.match(r"NodeName=(\S+) .*?\bNodeAddr=(\S+)", line):
                nodes.append(AllocatedNode(node[1], node[2], gpus))
    if not nodes:
        raise UsageError(f"the Slurm job {job} has no nodes; it may have ended, so start another")
    return nodes


def driver_address(nodes: Sequence[AllocatedNode]) -> str:
    """Return the IP address at which the nodes reach this machine, which is loopback if it is all of them."""
    for node in nodes:
        try:
            address = socket.gethostbyname(node.address)
            own = own_address_towards(address)
        except OSError as error:
            raise SweepError(
                f"no IPv4 route to the node {node.name} at {node.address} ({error.strerror}); "
                "run sweep on one of the job's nodes"
            ) from error
        if own not in (address, LOOPBACK):
            return own
    return LOOPBACK


def own_address_towards(address: str) -> str:
    """Return the IP address of this machine's interface that leads to `address`."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 1))  # this only looks up the route, and sends nothing
        return str(probe.getsockname()[0])


def _show(*arguments: str) -> list[str]:
    """Return the records that `scontrol show` prints, one to a line."""
    command = ["scontrol", "--oneliner", "show", *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=ANSWER_LIMIT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SweepError(f"cannot run scontrol ({error}); cluster.address=slurm needs it and srun") from error
    if done.returncode:
        cause = one_line(done.stderr or done.stdout)
        raise SweepError(f"`{' '.join(command)}` failed ({cause}); check that the job still runs")
    return done.stdout.splitlines()
