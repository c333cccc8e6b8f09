"""Work out how many compiler processes a worker may start, within its container's or Slurm job's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

MAX_PER_GPU = 14  # unless cluster.compilers is set
BYTES_EACH = 2**30  # beyond the memory that it shares with the worker
CGROUP_ROOT, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class CompileLimits(NamedTuple):
    """The limit on a node's compiler processes, and the number of GPUs that share it."""

    max_on_node: int | None = None  # cluster.compilers
    gpus: int = 1  # the GPUs that the run may use on this node; each gets an equal share

    def processes(self) -> int:
        """Return how many compiler processes fit this GPU's share. The worker keeps a core and half the memory."""
        allowed = MAX_PER_GPU if self.max_on_node is None else self.max_on_node // self.gpus
        by_cores = usable_cores() // self.gpus - 1
        by_memory = free_host_bytes() // self.gpus // 2 // BYTES_EACH
        return max(min(allowed, by_cores, by_memory), 0)


def usable_cores() -> int:
    """Return the number of cores allowed by the CPU affinity, the cgroup quotas and Slurm together."""
    limits = [len(os.sched_getaffinity(0)), _slurm_limit("CPUS_ON_NODE")]
    for folder in _cgroup_folders("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no limit reads "max" in version 2, and -1 in version 1
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                limits += [quota / period] if quota > 0 else []
    return max(int(min(limits)), 1)


def free_host_bytes() -> int:
    """Return the free host memory under the tightest of the machine's, the cgroups' and Slurm's limits."""
    job_mib = min(
        _slurm_limit("MEM_PER_NODE"),
        _slurm_limit("MEM_PER_CPU") * _slurm_limit("CPUS_ON_NODE"),
        _slurm_limit("MEM_PER_GPU") * _slurm_limit("GPUS_ON_NODE"),
    )
    # Where Slurm makes no cgroup, this process is all that is known of the job's use.
    free = [psutil.virtual_memory().available, job_mib * 2**20 - psutil.Process().memory_info().rss]
    for folder in _cgroup_folders("memory"):
        for limit, usage, reclaimable in (
            ("memory.max", "memory.current", "inactive_file"),
            ("memory.high", "memory.current", "inactive_file"),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ):
            with suppress(OSError, ValueError):
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                free.append(left + _memory_statistic(folder, reclaimable))
    return max(int(min(free)), 0)


def _slurm_limit(name: str) -> float:
    """Return the value of `SLURM_<name>`, or infinity if it is unset or 0, which means all of a node's memory."""
    text = os.environ.get(f"SLURM_{name}", "")
    return (int(text) if text.isdecimal() else 0) or math.inf


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of its ancestors, whose limits apply too.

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
    """Return one value from a cgroup's `memory.stat`, or 0 if it cannot be read."""
    with suppress(OSError, KeyError):
        return int(dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))[name])
    return 0
