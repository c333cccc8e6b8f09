"""Tests of each way to connect to a cluster with token authentication, and of each way that this fails."""

import importlib.util
import inspect
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from ray._private.runtime_env import packaging

from cluster.loopback import free_port, wait_until
from commands import QUICK_STOP, ROOT, finish, rows_of, write_task
from sweep.results.folder import RunFolder

TASK = """
    from helpers.sizes import SIZE
    from sweep.device.compiler.cuda_source import prepare_source

    @sweep.task
    def shipped(device, i: int = 0):
        here = pathlib.Path(__file__).parent
        code, _ = prepare_source(here / "kernel.cu", {}, ())
        files = sorted(path.name for path in pathlib.Path.cwd().rglob("*") if path.is_file())
        return sweep.Case(
            run=lambda: None,
            metrics={"size": SIZE, "code": code, "files": " ".join(files), "task_file": __file__,
                     "package": sweep.__file__, "table": open("table.txt").read(), "folder": "earlier",
                     "nice": os.nice(0), "omp": os.environ.get("OMP_NUM_THREADS")},
        )
"""


@pytest.fixture(scope="module", autouse=True)
def head(cluster):
    if " " in sys.executable:
        pytest.skip("Ray's client server does not start from a path with a space")
    cluster.start_head(["Alpha 100/0"], with_services=True)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "mon projet é"
    write_task(folder / "shipped.py", TASK)
    (folder / "helpers").mkdir()
    (folder / "helpers" / "sizes.py").write_text("SIZE = 17")
    (folder / "kernel.cu").write_text('#include "common.cuh"\n// the kernel')
    (folder / "common.cuh").write_text("// shared")
    (folder / "table.txt").write_text("1 2 3")
    (folder / "unrelated.bin").write_text("not used")
    return folder


def check_shipped(run, project):
    rows = rows_of(run)
    assert [(row["i"], row["status"], row["gpu_name"]) for row in rows] == [
        (i, "ok", "Alpha 100") for i in (1, 2)
    ]
    for row in rows:
        assert (row["size"], row["table"]) == (17, "1 2 3")
        assert row["code"].endswith("// the kernel")
        assert row["files"] == "common.cuh kernel.cu shipped.py sizes.py table.txt"
        assert not row["task_file"].startswith(str(project))
        assert "/package-" in row["package"]
        assert (row["nice"], row.get("omp")) == (os.nice(0), os.environ.get("OMP_NUM_THREADS"))


def test_auto_finds_the_cluster_of_this_node(cluster, project):
    done = finish(cluster.measure("task=shipped.py", "i=1,2", "out=run", cwd=project, address="auto"))
    check_shipped(project / "run", project)
    assert not re.search(r"\bray\b", done.stderr, re.IGNORECASE), done.stderr


def test_a_client_without_cupy_ships_its_task_and_survives_a_crash(cluster, project):
    write_task(project / "dies.py", "@sweep.task\ndef dies(device):\n    os.abort()")
    shutil.copytree(project / "helpers", project / "earlier" / "parts")
    arguments = ("task=shipped.py,dies.py", "i=1,2", "out=run")
    done = finish(cluster.measure(*arguments, cwd=project, address=cluster.client_address), status=1)
    assert not re.search(r"\bray\b", done.stderr, re.IGNORECASE), done.stderr
    *good, bad = rows_of(project / "run")
    assert [(row["status"], row["size"]) for row in good] == [("ok", 17)] * 2
    assert {row["files"] for row in good} == {"common.cuh kernel.cu shipped.py sizes.py table.txt"}
    assert (bad["status"], bad["attempts"]) == ("crashed", 2)
    assert "Aborted" in bad["message"]


def test_a_job_runs_from_its_working_folder_and_keeps_its_results(cluster, project):
    for name in ("sweep", "conf", "tasks"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    RunFolder(project / "earlier", is_new=False).close()
    (project / "earlier" / "parts" / "000000001.arrow").write_text("rows")
    submit = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit", "--working-dir", "."]
    job = [
        sys.executable,
        "-m",
        "sweep",
        "-m",
        "task=shipped.py",
        "i=1,2",
        "out=run",
        "timer=wall",
        *QUICK_STOP,
    ]
    done = subprocess.run(
        [*submit, "--address", cluster.jobs_address, "--", *job],
        cwd=project,
        env=cluster.driver_environment(),
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    run, logs = cluster.home / "sweep" / "run", "ray/session_2*/logs/job-driver-*.log"
    wait_until(  # an older `ray job submit` can return before its job has ended
        lambda: any(f"Results: {run}" in log.read_text() for log in cluster.folder.glob(logs)), "the job ends"
    )
    check_shipped(run, project)
    (uploaded,) = cluster.folder.glob("ray/session_2*/runtime_resources/working_dir_files/_ray_pkg_*/")
    if ".rayignore" in inspect.getsource(packaging):  # Ray 2.52 does not know it
        assert not list(uploaded.rglob("*.arrow"))


def another_ray(folder):
    """Return environment variables that make Ray report the version 2.1.0."""
    (folder / "sitecustomize.py").write_text(
        "import sys, types\n"
        "sys.modules['ray._version'] = types.SimpleNamespace(version='2.1.0', commit='another')"
    )
    return {"PYTHONPATH": f"{ROOT}:{folder}"}


@pytest.mark.parametrize("is_client", [False, True], ids=["node", "client"])
def test_each_failure_to_connect_is_one_line_with_its_remedy(cluster, project, tmp_path, is_client):
    address = cluster.client_address if is_client else cluster.address
    closed = f"{'ray://' * is_client}127.0.0.1:{free_port()}"
    cases = [
        (closed, {}, [f"cannot reach a Ray cluster at {closed}", "check the address"]),
        (address, {"RAY_AUTH_TOKEN": None}, ["its token", "RAY_AUTH_TOKEN", "RAY_AUTH_MODE=disabled"]),
        (address, {"RAY_AUTH_TOKEN": "0" * 64}, ["its token", "RAY_AUTH_TOKEN"]),
        (
            address,
            another_ray(tmp_path),
            ["version mismatch", f"pip install ray=={version('ray')}", "this is Ray 2.1.0"],
        ),
    ]
    if not importlib.util.find_spec("ray._private.authentication"):  # before Ray 2.52
        del cases[1:3]
    drivers = [
        cluster.measure("task=shipped.py", f"out=run{number}", cwd=project, address=where, env=env)
        for number, (where, env, _) in enumerate(cases)
    ]
    for driver, (_, _, words) in zip(drivers, cases, strict=True):
        _, error = finish(driver, status=1).stderr.splitlines()
        assert all(word in error for word in words), error
    assert not list(project.glob("run*"))


def test_the_embedded_cluster_refuses_an_untested_ray_version(cluster, project, tmp_path):
    arguments = ("task=shipped.py", "device=cpu", "cluster.address=local")
    error = finish(cluster.sweep(*arguments, cwd=project, env=another_ray(tmp_path)), status=2).stderr
    assert "this is 2.1.0; use cluster.address=inline" in error.splitlines()[-1]


def test_doctor_names_an_unreachable_cluster(cluster, tmp_path):
    done = finish(cluster.sweep("doctor", f"cluster.address=127.0.0.1:{free_port()}", cwd=tmp_path), status=1)
    assert "CuPy missing" in done.stdout
    assert "cannot reach a Ray cluster" in done.stderr
