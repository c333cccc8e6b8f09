"""Tests of `cluster.address=slurm`. Those that need Slurm run under `scripts/test-slurm`."""

import ipaddress
import os
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from cluster.loopback import FAKE_MODULES, listening_addresses, saved_rows, wait_until
from commands import QUICK_STOP, ROOT, rows_of, run_sweep
from sweep.cluster.connect import slurm_allocation
from sweep.cluster.connect.slurm_allocation import AllocatedNode

needs_slurm = pytest.mark.skipif("SWEEP_TEST_SLURM" not in os.environ, reason="needs scripts/test-slurm")
TWO_NODES = ("--nodes=2", "--gpus-per-node=2")


class Job:
    """A sweep of the controlled task, submitted as the guide says."""

    def __init__(self, machine, controlled, resources, *arguments, gpus=None):
        self.processes = machine.process_tree()
        self._log = controlled.folder / f"{uuid.uuid4().hex}.log"
        self.environment = machine.driver_environment(
            **self.processes.environment,
            PYTHONPATH=f"{ROOT}:{FAKE_MODULES}",
            FAKE_GPUS=",".join(f"Alpha/{gpus or machine.folder.name}-{index}" for index in range(2)),
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=None,
            RAY_AUTH_TOKEN=None,
            RAY_AUTH_MODE="disabled",
        )
        settings = ("task=controlled_task.py", "cluster.address=slurm", "timer=wall", *QUICK_STOP)
        self.command = [sys.executable, "-m", "sweep", "-m", *settings, *arguments]
        self._submit = ["sbatch", "--parsable", f"--output={self._log}", *resources]
        self._folder = controlled.folder

    def submit(self):
        command = [*self._submit, "--wrap", shlex.join(self.command)]
        self.id = subprocess.check_output(command, cwd=self._folder, env=self.environment, text=True).strip()
        return self

    @property
    def output(self):
        return self._log.read_text()

    def wait(self):
        """Wait until the job and all of its processes have ended, and return its state."""
        wait_until(lambda: not slurm("squeue", "--noheader", f"--jobs={self.id}"), "the job has ended")
        wait_until(lambda: not self.processes.processes(), "every process has gone")
        return slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={self.id}")


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def nodes_of(starts):
    """Return the node of each of these running points."""
    environments = [psutil.Process(start["pid"]).environ() for start in starts]
    return sorted(variables["SLURMD_NODENAME"] for variables in environments)


def check_safeguards(job):
    processes = job.processes.processes()
    ours = [process for process in processes if process.name() != "srun"]
    listeners = [address.ip for address in listening_addresses(ours)]
    assert {ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listeners} == {True}
    raylets = job.processes.named("raylet")
    (token,) = {raylet.environ()["RAY_AUTH_TOKEN"] for raylet in raylets}
    assert not [process for process in processes if token in " ".join(process.cmdline())]
    for raylet in raylets:
        variables = raylet.environ()
        assert (variables["RAY_AUTH_MODE"], variables["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
        # No API server, which is what asks metadata addresses, and no agent.
        assert {sibling.name() for sibling in raylet.parent().children()} <= {"raylet", "gcs_server"}
        assert {child.name() for child in raylet.children() if not child.name().startswith("ray::")} == {
            "sleep"
        }


@needs_slurm
@pytest.mark.parametrize(
    ("resources", "nodes"),
    [
        (TWO_NODES, "n1 n1 n2 n2"),
        (("--nodes=2", "--gpus=3"), "n1 n1 n2"),
        (("--ntasks=3", "--gpus-per-task=1"), "n1 n1 n2"),
        (("--nodes=2", "--gres=gpu:alpha:1", "--cpus-per-task=2"), "n1 n2"),
    ],
    ids=str,
)
def test_a_job_uses_exactly_its_gpus_and_keeps_the_safeguards(machine, controlled, resources, nodes):
    controlled.hold(*range(6))
    job = Job(machine, controlled, resources, "i=range(6)", "out=run").submit()
    assert nodes_of(controlled.wait_for_starts(len(nodes.split()), None)) == nodes.split()
    check_safeguards(job)
    flags = [word for raylet in job.processes.named("raylet") for word in raylet.cmdline()]
    folders = [Path(flag.partition("=")[2]).parent for flag in flags if flag.startswith("--temp_dir=")]
    controlled.release(*range(6))
    assert job.wait() == "COMPLETED", job.output
    rows = rows_of(controlled.run)
    assert [row["status"] for row in rows] == ["ok"] * 6
    assert len({row["gpu_uuid"] for row in rows}) == len(nodes.split())
    assert [folder.exists() for folder in folders] == [False] * 3
    assert not (machine.home / ".ray").exists()


@needs_slurm
def test_a_cancelled_job_has_merged_its_rows_and_leaves_its_neighbour_alone(machine, controlled):
    controlled.hold(0, 9)
    one_each = ("--nodes=2", "--gpus-per-node=1")
    first = Job(machine, controlled, one_each, "i=0,1,2", "out=run").submit()
    second = Job(machine, controlled, one_each, "i=9", "out=other").submit()
    controlled.wait_for_starts(4, None)
    wait_until(
        lambda: (controlled.run / "results.arrow").exists() and len(rows_of(controlled.run)) == 2, "a merge"
    )
    slurm("scancel", first.id)
    assert first.wait() == "CANCELLED"
    assert [row["i"] for row in rows_of(controlled.run)] == [1, 2]
    controlled.release(9)
    assert second.wait() == "COMPLETED", second.output
    assert [(row["status"], row["attempts"]) for row in rows_of(controlled.folder / "other")] == [("ok", 1)]


@needs_slurm
def test_a_requeued_job_resumes_without_out(machine, controlled):
    controlled.hold(0)
    job = Job(machine, controlled, TWO_NODES, "i=0,1,2").submit()
    controlled.wait_for_starts(3, None)
    (run,) = (controlled.folder / "results").iterdir()
    wait_until(lambda: len(saved_rows(run)) == 2, "two rows are saved")
    started = [row["started_at"] for row in sorted(saved_rows(run), key=lambda row: row["i"])]
    slurm("scontrol", "requeue", job.id)
    wait_until(
        lambda: slurm("squeue", "--noheader", "--format=%T", f"--jobs={job.id}") == "PENDING", "it waits"
    )
    controlled.release(0)
    slurm("scontrol", "update", f"JobId={job.id}", "StartTime=now")
    assert job.wait() == "COMPLETED", job.output
    assert [row["status"] for row in rows_of(run)] == ["ok"] * 3
    assert [row["started_at"] for row in rows_of(run)[1:]] == started


@needs_slurm
def test_a_lost_node_costs_no_point_inside_salloc(machine, controlled):
    controlled.hold(*range(4))
    job = Job(machine, controlled, (), "i=range(4)", "out=run")
    command = ["salloc", "--no-kill", *TWO_NODES, *job.command]
    driver = subprocess.Popen(command, cwd=controlled.folder, env=job.environment, stderr=subprocess.PIPE)
    controlled.wait_for_starts(4, driver)
    slurm("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    try:
        wait_until(lambda: len(job.processes.named("raylet")) == 2, "the node has gone")
        controlled.release(*range(4))
        stderr = driver.communicate(timeout=120)[1].decode()
    finally:
        slurm("scontrol", "update", "NodeName=n2", "State=RESUME")
    assert driver.returncode == 0, stderr
    assert [(row["status"], row["attempts"]) for row in rows_of(controlled.run)] == [("ok", 1)] * 4


@needs_slurm
def test_a_job_without_gpus_is_told_so_and_can_use_its_cores(machine, controlled):
    job = Job(machine, controlled, ("--nodes=2",), "out=run").submit()
    assert job.wait() == "FAILED"
    assert "was granted no GPU" in job.output
    controlled.hold(*range(4))
    arguments = ("i=range(6)", "device=cpu", "cluster.workers=8", "out=run")
    job = Job(machine, controlled, ("--nodes=2", "--cpus-per-task=1"), *arguments).submit()
    wait_until(lambda: sum(start["i"] < 4 for start in controlled.starts) == 2, "both cores are busy")
    controlled.release(*range(4))
    assert job.wait() == "COMPLETED", job.output
    assert len({start["pid"] for start in controlled.starts}) == 2


def test_outside_a_job_the_error_gives_the_sbatch_line(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    done = run_sweep("task=reduction", "cluster.address=Slurm", "out=a b", cwd=tmp_path, status=2)
    sbatch, *_, wrap, command = shlex.split(done.stderr.splitlines()[-1])
    assert (sbatch, wrap) == ("sbatch", "--wrap")
    assert shlex.split(command)[-3:] == ["task=reduction", "cluster.address=Slurm", "out=a b"]
    assert not list(tmp_path.iterdir())


def test_the_head_leaves_loopback_only_for_another_machine(monkeypatch):
    routes = {"127.0.1.1": "127.0.0.1", "192.0.2.1": "192.0.2.1", "192.0.2.2": "192.0.2.1"}
    monkeypatch.setattr(slurm_allocation, "own_address_towards", routes.get)
    nodes = [AllocatedNode("n", address, 1) for address in routes]
    assert slurm_allocation.driver_address(nodes[:2]) == "127.0.0.1"
    assert slurm_allocation.driver_address(nodes) == "192.0.2.1"
