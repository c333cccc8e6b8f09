"""The choices that turn a plan into a run on this machine."""

import importlib.util
import logging
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep.cluster.config import RayConfig
from sweep.cluster.connect.connection import connect, is_connected
from sweep.cluster.connect.slurm_allocation import allocated_nodes, job_id
from sweep.cluster.executor import RayExecutor
from sweep.config.application import Application
from sweep.config.arguments import split_override
from sweep.config.plan import Plan
from sweep.device.monitoring import nvml
from sweep.device.monitoring.inventory import cupy_command, supported_cuda_major
from sweep.errors import UsageError
from sweep.model.columns import Row, with_column_keys
from sweep.model.command_line import GRID, SEARCH, CommandLine
from sweep.model.hashing import short_hash
from sweep.model.identity import RowKey, commit_source_hash
from sweep.model.job import Executor, GpuGroup
from sweep.model.numbers import format_bytes
from sweep.model.overrides import point_overrides
from sweep.model.placement import Placement
from sweep.model.point import Point
from sweep.model.user_path import user_path
from sweep.model.versions import Commit, describe_commits
from sweep.taskfile.loading.bundle import MAX_BYTES_SENT, part_sizes
from sweep.taskfile.versions.checkout_state import checkout_state
from sweep.version import VERSION

if TYPE_CHECKING:
    from sweep.engine.crashes import CrashLog

log = logging.getLogger(__name__)


class Invocation:
    """A plan together with its resolved device, GPU placement, output folder and executor."""

    def __init__(self, application: Application, plan: Plan) -> None:
        self.plan = plan
        self._application = application
        settings = self.plan.settings
        self.is_local = settings.cluster.address in ("local", "inline")
        self.local_gpus = nvml.visible_gpu_count() if self.is_local and settings.device != "cpu" else 0
        self.falls_back_to_cpu = settings.device == "auto" and self.is_local and not self.local_gpus
        self.kind = "cpu" if settings.device == "cpu" or self.falls_back_to_cpu else "cuda"
        # Times from two GPU models must not meet in one search.
        needs_gpu_groups = (plan.problems or plan.candidates) and self.kind == "cuda"
        self.placement = Placement(
            settings.cluster.gpu_model,
            settings.cluster.each or ("model" if needs_gpu_groups else None),
            settings.cluster.exclude,
            waits_for_every_gpu=bool(settings.cluster.each),
        )
        self.is_on_slurm = settings.cluster.address == "slurm"
        self.out = _out_folder(settings.out) if settings.out else self._slurm_folder()
        if self.kind == "cpu" and (self.placement.gpu_model or self.placement.each):
            raise UsageError(
                "cluster.gpu_model and cluster.each need GPUs, and this run is on the CPU; drop them"
            )
        cluster = settings.cluster
        if cluster.address == "inline" and (cluster.isolation == "point" or (cluster.workers or 1) > 1):
            raise UsageError(
                "cluster.address=inline is one process; drop cluster.isolation and cluster.workers, or drop inline"
            )

    @property
    def workers_are_local(self) -> bool:
        """Whether the workers are on this machine. A program's own Ray connection may lead anywhere."""
        return self.plan.settings.cluster.address == "inline" or (self.is_local and not is_connected())

    @property
    def default_parent(self) -> Path:
        """The folder in which a run is created when `out` is not given."""
        return _base_folder() / "results"

    def _slurm_folder(self) -> Path | None:
        """Return a folder named after the Slurm job and the command, so that the job resumes if it is requeued.

        Return None outside Slurm, and for a command that the same job gives again.
        """
        if not (self.is_on_slurm and (job := os.environ.get("SLURM_JOB_ID"))):
            return None
        folder = self.default_parent / f"slurm-{job}-{short_hash(self.command())[:6]}"
        return folder if "SLURM_RESTART_COUNT" in os.environ or not os.path.exists(folder) else None

    def command(self, out: Path | None = None) -> str:
        """Return the command line that repeats this run, or a Python call if the task is a function."""
        flags = self._application.flags
        words = [
            word
            for flag in ("config_dir", "config_path", "config_name")
            if (value := getattr(flags, flag))
            for word in (f"--{flag.replace('_', '-')}", value)
        ]
        words += [line for line in flags.overrides if split_override(line)[1] != "out"]
        words += [f"out={out}"] if out else []
        functions = (loaded.task.name for loaded in self.plan.tasks.values() if loaded.bundle["function"])
        mode: tuple[str, ...] = SEARCH if self.plan.problems else GRID if flags.multirun else ()
        if candidates := self.plan.candidates:
            assert candidates[0].baseline
            mode = ("bisect", str(candidates[0].baseline.point.commit), str(candidates[-1].commit))
            words = [word for word in words if not word.startswith(("git=", "baseline.git="))]
        return str(CommandLine(words, mode, next(functions, None)))

    def require_device(self) -> None:
        """Warn about a fallback to the CPU, and raise UsageError if a CUDA run lacks a GPU or CuPy."""
        if self.is_on_slurm:
            job = job_id(self.command(self.out))
            if self.kind == "cuda" and not any(node.gpus for node in allocated_nodes()):
                raise UsageError(
                    f"the Slurm job {job} was granted no GPU; add --gpus-per-node, or use device=cpu"
                )
        elif self.falls_back_to_cpu:
            log.warning(
                "no NVIDIA GPU here, so device=cpu: NumPy does the work, and the times say nothing of a GPU"
            )
            if not self.workers_are_local:
                log.warning(
                    "to use the GPUs of the Ray cluster that this program has joined, say device=cuda"
                )
        elif self.kind == "cuda" and self.workers_are_local:
            if not self.local_gpus:
                raise UsageError(
                    "device=cuda, but no NVIDIA GPU is visible; use device=cpu, or set cluster.address"
                )
            if not importlib.util.find_spec("cupy"):
                advice = f"install CuPy: {cupy_command(supported_cuda_major())}"
                raise UsageError(f"this machine has a GPU but no CuPy; {advice}, or use device=cpu")

    def require_sendable(self) -> None:
        """Raise UsageError if a task cannot be pickled or is too large to send to the workers."""
        if self.plan.settings.cluster.address == "inline":
            return
        for name, loaded in self.plan.tasks.items():
            if loaded.bundle["function"] and (cause := loaded.bundle["function"]["pickle_error"]):
                raise UsageError(
                    f"the task {name} uses something that cannot be sent to a worker ({cause}); "
                    "make that inside the function, or use cluster.address=inline"
                )
        sizes = {
            part: size
            for loaded in self.plan.tasks.values()
            for part, size in part_sizes(loaded.bundle).items()
        }
        if not self.workers_are_local and sum(sizes.values()) > MAX_BYTES_SENT:
            raise UsageError(
                f"the tasks' files come to {format_bytes(sum(sizes.values()))}, and {format_bytes(MAX_BYTES_SENT)} "
                f"can be sent; put {max(sizes, key=sizes.__getitem__)} on the nodes, and name it by an absolute path"
            )

    def call_on_nodes(self, function: str, *arguments: object) -> list[Any]:
        """Call a sweep function on each node that could measure, and return the successful results."""
        from sweep.cluster.node_inventory import call_on_every_node

        with connect(self.plan.settings.cluster.address, 1, 0) as connection:
            nodes = call_on_every_node(connection, function, *arguments)
        return [node["result"] for node in nodes if "result" in node and (node["gpus"] or self.kind == "cpu")]

    @cached_property
    def _checkout_states(self) -> dict[str, tuple[Commit, bool]]:
        """The commit of each task that is in a git checkout, and whether the task differs from it."""
        tasks = {name: loaded for name, loaded in self.plan.tasks.items() if not loaded.is_from_commit}
        return {name: state for name, loaded in tasks.items() if (state := checkout_state(loaded.bundle))}

    @cached_property
    def _checkout_columns(self) -> dict[str, Row]:
        return {name: _git_columns(*state) for name, state in self._checkout_states.items()}

    @cached_property
    def specs(self) -> dict[str, str]:
        """The `task=` value that finds each task from any folder. A function has none."""
        return {name: spec for name, loaded in self.plan.tasks.items() if (spec := loaded.spec)}

    def commits(self) -> dict[str, Row]:
        """Describe the commits that the run's rows may name, by hash, so that readers need no repository."""
        commits = [*(commit for commit, _ in self._checkout_states.values()), *self.plan.commits]
        return describe_commits(commits)

    def row_key(self, point: Point, repeat: int, gpu_group: GpuGroup) -> RowKey:
        """Return the key that identifies the row of this point, repeat and GPU group."""
        commit = point.commit
        source_hash = commit_source_hash(commit.hash) if commit else self.plan.tasks[point.task].source_hash
        return RowKey(point.id, self.kind, gpu_group, repeat, source_hash, point.settings_hash)

    def base_row(self, point: Point, repeat: int, gpu_group: GpuGroup) -> Row:
        """Return the part of a row that is known before measuring: the axes and the requested config."""
        git = self._checkout_columns.get(point.task, {})
        if commit := point.commit:
            git = _git_columns(commit, is_dirty=False) | {"git": commit.hash}
        columns = {
            **self.row_key(point, repeat, gpu_group)._asdict(),
            **git,
            "task": point.task,
            "verified": False,
            "warnings": [],
            "timer_requested": point.timer,
            "stop_rule": point.method.stop_rule,
            "sweep_version": VERSION,
            "seed": point.method.seed,
            "overrides": point_overrides(point, self.specs),
            "settings_variant": point.variant,
            "baseline": point.baseline and point.baseline.label,
        }
        return {**point.axes, **with_column_keys(columns)}

    def executor(self, crashes: "CrashLog | None" = None) -> Executor:
        """Create the inline or the Ray executor. The inline one needs `crashes`."""
        cluster = self.plan.settings.cluster
        # A task that has versions is sent with each job instead.
        bundles = {name: one.bundle for name, one in self.plan.tasks.items() if not one.versioned_path}
        if cluster.address == "inline":
            from sweep.engine.inline import InlineExecutor

            assert crashes
            return InlineExecutor(self.kind, bundles, self.placement, crashes, cluster.compilers)
        config = RayConfig(
            cluster.address,
            self.kind,
            bundles,
            self.placement,
            workers=cluster.workers or (1 if self.kind == "cpu" else None),
            isolate_points=cluster.isolation == "point",
            wait_s=cluster.wait,
            local_gpus=self.local_gpus,
            compilers=cluster.compilers,
        )
        return RayExecutor(config)


def _git_columns(commit: Commit, is_dirty: bool) -> Row:
    """Return a commit's columns. The time is in microseconds, as Arrow stores it."""
    return {"git_commit": commit.hash, "git_time": commit.time * 10**6, "git_dirty": is_dirty}


def _base_folder() -> Path:
    """Return the folder that result paths are relative to.

    Ray deletes a job's working folder when the job ends, so a Ray job uses the home folder.
    """
    is_job_folder = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "runtime_resources" in Path.cwd().parts
    return Path.home() / "sweep" if is_job_folder else Path()


def _out_folder(argument: str) -> Path:
    """Convert `out` to a path. It is resolved if a `..` after a missing folder could hide an existing one."""
    path = _base_folder() / user_path(argument)
    return path.resolve() if ".." in path.parts and not os.path.exists(path) else path
