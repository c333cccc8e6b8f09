"""Test the number of compiler processes, on a fake host with 128 cores, 1 TiB and cgroup files."""

import os
from types import SimpleNamespace

import psutil
import pytest

from commands import ROOT
from planning import plan
from sweep.errors import UsageError
from sweep.worker import compile_limits
from sweep.worker.compile_limits import CompileLimits, free_host_bytes, usable_cores

GIB = 2**30


@pytest.fixture(autouse=True)
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(128))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1024 * GIB))
    monkeypatch.setattr(compile_limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(compile_limits, "OWN_CGROUPS", tmp_path / "own")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_version_2_limits_hold_from_any_ancestor(cgroups):
    cgroups({"own": "0::/job/step", "job/step/cpu.max": "max 100000", "job/step/memory.max": "max"})
    assert (usable_cores(), free_host_bytes()) == (128, 1024 * GIB)
    cgroups({"job/cpu.max": "650000 100000", "job/memory.max": 16 * GIB, "job/memory.current": 10 * GIB})
    cgroups({"job/memory.stat": f"anon 5\ninactive_file {2 * GIB}"})
    assert (usable_cores(), free_host_bytes()) == (6, 8 * GIB)


def test_version_1_limits_hold_where_the_containers_cgroup_is_the_root(cgroups):
    cgroups({"own": "4:memory:/docker/a\n3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/"})
    cgroups({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
    assert usable_cores() == 128
    cgroups({"cpu/cpu.cfs_quota_us": 50000})
    cgroups({"memory/memory.limit_in_bytes": 4 * GIB, "memory/memory.usage_in_bytes": GIB})
    assert (usable_cores(), free_host_bytes()) == (1, 3 * GIB)


@pytest.mark.parametrize(
    ("name", "mib", "gib"), [("NODE", 65536, 64), ("CPU", 8192, 64), ("GPU", 32768, 64), ("NODE", 0, 1024)]
)
def test_a_slurm_jobs_allocation_holds_without_cgroups(monkeypatch, name, mib, gib):
    for variable, value in {"CPUS_ON_NODE": 8, "GPUS_ON_NODE": 2, f"MEM_PER_{name}": mib}.items():
        monkeypatch.setenv(f"SLURM_{variable}", str(value))
    assert usable_cores() == 8
    assert (gib - 4) * GIB < free_host_bytes() <= gib * GIB


@pytest.mark.parametrize(
    ("max_on_node", "gpus", "gib_each", "count"),
    [(None, 1, 1, 14), (None, 16, 1, 7), (None, 8, 16, 4), (40, 1, 1, 40), (40, 8, 1, 5), (0, 1, 1, 0)],
)
def test_each_gpu_gets_an_equal_share(monkeypatch, max_on_node, gpus, gib_each, count):
    monkeypatch.setattr(compile_limits, "BYTES_EACH", gib_each * GIB)
    assert CompileLimits(max_on_node, gpus).processes() == count


def test_cluster_compilers_is_a_count_that_an_older_config_may_lack(tmp_path):
    assert plan(["cluster.compilers=0"]).settings.cluster.compilers == 0
    lines = (ROOT / "conf/sweep.yaml").read_text().splitlines(keepends=True)
    (tmp_path / "older.yaml").write_text("".join(line for line in lines if "compilers" not in line))
    assert plan(["--config-dir", str(tmp_path), "--config-name", "older"]).settings.cluster.compilers is None
    with pytest.raises(UsageError, match=r"cluster\.compilers"):
        plan(["cluster.compilers=-1"])
