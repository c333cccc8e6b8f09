"""Tests of the embedded cluster's safeguards, of each way to stop it, and of resuming."""

import ipaddress
import os
import re
import resource
import shlex
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import sweep
from cluster.loopback import listening_addresses, saved_rows, wait_until
from commands import QUICK_STOP, finish, rows_of, write_task

# These tests check that the product sets these variables itself. The guard against outside requests stays.
UNSET = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": None, "RAY_AUTH_TOKEN": None, "OMP_NUM_THREADS": None}
UNAUTHENTICATED_CLIENT = "import sys, ray; ray._raylet.GcsClient(sys.argv[1]).internal_kv_keys(b'', None, 5)"


def start(machine, controlled, *arguments, **options):
    arguments = ("-m", "task=controlled_task.py", "device=cpu", *QUICK_STOP, *arguments)
    return machine.sweep(
        *arguments, cwd=controlled.folder, env=UNSET | {"RAY_AUTH_MODE": "disabled"}, **options
    )


def start_and_hold_the_last(machine, controlled, out="run"):
    """Start a sweep, and return its driver once point 0 is held and points 1 and 2 are on disk."""
    controlled.hold(0)
    driver = start(machine, controlled, "i=0,1,2", "cluster.workers=2", f"out={out}")
    wait_until(lambda: len(saved_rows(controlled.folder / out)) == 2, "two rows are saved", driver)
    controlled.wait_for_starts(3, driver)
    return driver


def scratch_of(driver):
    (raylet,) = driver.process_tree.named("raylet")
    flag = next(word for word in raylet.cmdline() if word.startswith("--temp_dir="))
    return Path(flag.partition("=")[2]).parent


def check_safeguards(machine, driver):
    """Check that the embedded cluster listens only on loopback, runs no extra service and requires its token."""
    listeners = listening_addresses(driver.process_tree.processes())
    addresses = {ipaddress.ip_address(listener.ip.removeprefix("::ffff:")) for listener in listeners}
    assert addresses
    assert all(address.is_loopback for address in addresses), listeners

    (raylet,), (gcs,) = driver.process_tree.named("raylet"), driver.process_tree.named("gcs_server")
    assert raylet.environ()["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert "--node_ip_address=127.0.0.1" in raylet.cmdline()
    # Not the API server, which is what asks metadata addresses, nor the autoscaler or the agents.
    assert set(raylet.parent().children()) == {raylet, gcs}
    assert {child.name() for child in raylet.children() if not child.name().startswith("ray::")} == {"sleep"}
    assert stat.S_IMODE(scratch_of(driver).stat().st_mode) == 0o700

    (port,) = {address.port for address in listening_addresses([gcs])}
    command = [sys.executable, "-c", UNAUTHENTICATED_CLIENT, f"127.0.0.1:{port}"]
    client = subprocess.run(command, env=machine.environment, capture_output=True, text=True, timeout=100)
    assert "Authentication" in client.stderr
    assert not (machine.home / ".ray").exists()


def test_ctrl_c_merges_and_the_printed_command_resumes(machine, controlled):
    run = controlled.folder / "résultats, 1"
    driver = start_and_hold_the_last(machine, controlled, run.name)
    check_safeguards(machine, driver)
    second = finish(start(machine, controlled, "i=7", f"out={run.name}"), status=2)
    assert "another sweep is writing to" in second.stderr

    os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
    stopped = finish(driver, status=130)
    wait_until(lambda: not driver.process_tree.processes(), "every process has gone")
    before = rows_of(run)
    assert [row["i"] for row in before] == [1, 2]
    assert {(row["nice"], row["omp"]) for row in before} == {(os.nice(0), "unset")}
    assert (run / "report.html").exists()
    assert "Traceback" not in stopped.stderr

    controlled.release(0)
    _, _, _, *arguments = shlex.split(stopped.stderr.partition("resume with:\n")[2].splitlines()[0])
    resumed = finish(machine.sweep(*arguments, cwd=controlled.folder))
    assert "1 to measure, 2 done" in resumed.stderr
    assert [row["status"] for row in rows_of(run)] == ["ok"] * 3
    assert rows_of(run)[1:] == before
    assert len(controlled.starts) == 4


@pytest.mark.parametrize("victim", ["driver", "raylet"])
def test_sigterm_or_a_dead_raylet_merges_quietly_and_leaves_nothing(machine, controlled, victim):
    driver = start_and_hold_the_last(machine, controlled)
    scratch = scratch_of(driver)
    if victim == "driver":
        for process in (driver, *psutil.Process(driver.pid).children()):  # as a batch system does
            process.terminate()
    else:
        driver.process_tree.named("raylet")[0].kill()
    stderr = finish(driver, status=143 if victim == "driver" else 1).stderr
    assert [row["i"] for row in rows_of(controlled.run)] == [1, 2]
    assert "resume with:" in stderr
    assert ("lost the Ray cluster" in stderr) == (victim == "raylet")
    assert not re.search(r"\*\*\*|\.cc:\d|Traceback", stderr)
    assert not scratch.exists()
    wait_until(lambda: not driver.process_tree.processes(), "every process has gone")


def test_ctrl_c_while_ray_starts_leaves_nothing(machine, controlled):
    driver = start(machine, controlled, "out=run")
    wait_until(lambda: driver.process_tree.named("gcs_server"), "Ray is starting", driver)
    driver.send_signal(signal.SIGINT)
    stopped = finish(driver, status=130)
    assert stopped.stderr.endswith("out=run\n")
    assert not controlled.run.exists()
    wait_until(lambda: not driver.process_tree.processes(), "every process has gone")


def test_sigkill_keeps_finished_rows_and_a_changed_source_is_measured_again(machine, controlled):
    driver = start_and_hold_the_last(machine, controlled)
    scratch = scratch_of(driver)
    driver.kill()
    driver.communicate()
    wait_until(lambda: not driver.process_tree.processes(), "every process has gone")
    assert not os.path.exists(scratch)
    old = sweep.load(controlled.run).to_pylist()
    assert [row["i"] for row in old] == [1, 2]

    controlled.file.write_text(controlled.file.read_text() + "\n# changed\n")
    finish(start(machine, controlled, "i=1,2,3", "out=run", "cluster.address=inline"))
    new = rows_of(controlled.run)
    assert [row["i"] for row in new] == [1, 2, 3]
    assert old[0]["source_hash"] not in {row["source_hash"] for row in new}
    assert len(saved_rows(controlled.run)) == 5


def test_a_full_disk_stops_the_run_and_keeps_earlier_parts(machine, controlled):
    controlled.hold(0, 3)
    driver = start(machine, controlled, "i=0,1,2,3", "cluster.workers=3", "out=run")
    wait_until(lambda: len(saved_rows(controlled.run)) == 2, "two rows are saved", driver)
    # The kernel now refuses the driver's writes part-way through a file, as on a full disk.
    resource.prlimit(driver.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    controlled.release(0)
    error = finish(driver, status=1).stderr
    assert "Traceback" not in error
    assert "resume with:" in error
    assert f"cannot write {controlled.run}/parts/" in error.splitlines()[-1]
    assert "ulimit -f" in error.splitlines()[-1]
    assert sweep.load(controlled.run)["i"].to_pylist() == [1, 2]
    assert not list(controlled.run.rglob("*.unfinished"))
    wait_until(lambda: not driver.process_tree.processes(), "every process has gone")


def test_the_library_runs_twice_and_leaves_the_process_as_it_was(machine, tmp_path):
    task = "import beside_script\n@sweep.task\ndef quick(device, i=0):\n    return sweep.Case(run=int)"
    write_task(tmp_path / "quick.py", task)
    script = write_task(tmp_path / "tools" / "beside_script.py", "").with_name("script.py")
    program = f"""
import os, signal, sys, psutil, sweep
handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
for points in ("i=0", "i=0,1"):
    print(sweep.run(["task=quick.py", "device=cpu", "out=run", points, *{QUICK_STOP}])["status"].to_pylist())
assert handlers == (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
assert "RAY_AUTH_TOKEN" not in os.environ and "ray" not in sys.modules
assert all(child.status() == "zombie" for child in psutil.Process().children())
"""
    script.write_text(program)
    environment = machine.driver_environment(**UNSET)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    done = finish(subprocess.Popen([sys.executable, script], cwd=tmp_path, env=environment, **pipes))
    assert done.stdout.splitlines() == ["['ok']", "['ok', 'ok']"]
    assert len(saved_rows(tmp_path / "run")) == 2
