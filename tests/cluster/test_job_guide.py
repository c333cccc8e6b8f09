"""Runs the guide's Ray job on a cluster that has only Ray, and fetches its results as the guide says."""

import os
import re
import shutil
import subprocess

import pytest

from commands import QUICK_STOP, ROOT, rows_of

GUIDE = (ROOT / "docs/guide/run-on-a-cluster.md").read_text()


@pytest.mark.skipif("SWEEP_TEST_BARE" not in os.environ, reason="needs scripts/test-versions bare")
@pytest.mark.timeout(900)
def test_a_job_installs_its_dependencies_and_its_results_come_back(cluster, tmp_path):
    bare = os.environ["SWEEP_TEST_BARE"]
    cluster.python = f"{bare}/bin/python"
    assert subprocess.run([cluster.python, "-c", "import hydra"], capture_output=True).returncode
    cluster.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{bare}-wheels"}
    cluster.environment["PATH"] = f"{bare}/bin:{os.environ['PATH']}"
    cluster.start_head(with_services=True, cpus=1)
    for name in ("sweep", "conf", "tasks"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)

    commands = "".join(re.findall(r"```sh\n((?:export RAY_|ray job ).*?)```", GUIDE, re.DOTALL))
    on_cpu = " ".join(["task=reduction n=1024 op=sum,max device=cpu -m", *QUICK_STOP])
    replacements = {"http://HEAD:8265": cluster.jobs_address, "[cuda12]": "", "experiment=xteam_full": on_cpu}
    for written, used in replacements.items():
        assert written in commands
        commands = commands.replace(written, used)
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=tmp_path, env=cluster.environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(row["op"], row["status"]) for row in rows_of(tmp_path / "full")] == [
        ("sum", "ok"),
        ("max", "ok"),
    ]
