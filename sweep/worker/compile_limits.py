"""How many compiling processes a worker may start, within the limits of its container or Slurm job."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

MAX_FOR_A_GPU = 14  # unless cluster.compilers is set
CGROUP_ROOT, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class CompileLimits(NamedTuple):
    max_on_node: int | None = None  # cluster.compilers
    gpus: int = 1  # that the run may use on this node; each gets an equal share

    def processes(self, bytes_each: int) -> int:
        """Count those that fit this GPU's share. The worker keeps one core, and half of the free memory."""
        allowed = MAX_FOR_A_GPU if self.max_on_node is None else self.max_on_node // self.gpus
        by_cores = usable_cores() // self.gpus - 1
        by_memory = free_host_bytes() // self.gpus // 2 // bytes_each
        return max(min(allowed, by_cores, by_memory), 0)


def usable_cores() -> int:
    """The least that the CPU affinity, the cgroups' quotas and Slurm allow."""
    limits = [len(os.sched_getaffinity(0)), _slurm("CPUS_ON_NODE")]
    for folder in _cgroups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no limit reads "max" in version 2, and -1 in version 1
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                limits += [quota / period] if quota > 0 else []
    return max(int(min(limits)), 1)


def free_host_bytes() -> int:
    """The least that the machine, the cgroups and Slurm have left."""
    job_mib = min(
        _slurm("MEM_PER_NODE"),
        _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"),
        _slurm("MEM_PER_GPU") * _slurm("GPUS_ON_NODE"),
    )
    # Where Slurm makes no cgroup, this process is all that is known of the job's use.
    free = [psutil.virtual_memory().available, job_mib * 2**20 - psutil.Process().memory_info().rss]
    for folder in _cgroups("memory"):
        for limit, usage, reclaimable in (
            ("memory.max", "memory.current", "inactive_file"),
            ("memory.high", "memory.current", "inactive_file"),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ):
            with suppress(OSError, ValueError):
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                free.append(left + _memory_statistic(folder, reclaimable))
    return max(int(min(free)), 0)


def _slurm(name: str) -> float:
    """Read a limit of the job. Slurm writes 0 for all of a node's memory."""
    text = os.environ.get(f"SLURM_{name}", "")
    return (int(text) if text.isdecimal() else 0) or math.inf


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, whose limits hold too.

    Some may not exist, since a container can have its own cgroup mounted as the root.
    """
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 names none
                mount = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
                path = PurePosixPath(name.lstrip("/"))
                yield from (mount / part for part in (path, *path.parents))


def _memory_statistic(folder: Path, name: str) -> int:
    with suppress(OSError, KeyError):
        return int(dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))[name])
    return 0
