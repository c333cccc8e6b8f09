"""A plan together with what this machine makes of it: the device, the folder and the executor."""

import importlib.util
import logging
import os
import shlex
from pathlib import Path

from sweep.cluster.executor import RayExecutor
from sweep.config.application import Application
from sweep.config.arguments import split_override
from sweep.config.plan import Plan
from sweep.device import nvml
from sweep.device.inventory import cupy_command
from sweep.errors import UsageError
from sweep.model.columns import Row, keyed
from sweep.model.identity import RowKey
from sweep.model.job import Executor, Lane
from sweep.model.placement import Placement
from sweep.model.point import Point
from sweep.version import VERSION

log = logging.getLogger(__name__)


class Invocation:
    def __init__(self, application: Application, plan: Plan) -> None:
        self.plan = plan
        self.command = _command(application)
        settings = self.plan.settings
        self.is_local = settings.cluster.address in ("local", "inline")
        self.local_gpus = nvml.visible_gpu_count() if self.is_local and settings.device != "cpu" else 0
        self.falls_back = settings.device == "auto" and self.is_local and not self.local_gpus
        self.kind = "cpu" if settings.device == "cpu" or self.falls_back else "cuda"
        self.placement = Placement(settings.cluster.gpu_model, settings.cluster.each)
        self.out = _base_folder() / os.path.expanduser(settings.out) if settings.out else None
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
    def default_parent(self) -> Path:
        return _base_folder() / "results"

    def command_into(self, out: Path) -> str:
        return f"{self.command} {shlex.quote(f'out={out}')}"

    def require_device(self) -> None:
        if self.falls_back:
            log.warning(
                "no NVIDIA GPU here, so device=cpu: NumPy does the work, and the times say nothing of a GPU"
            )
        elif self.kind == "cuda" and self.is_local:
            if not self.local_gpus:
                raise UsageError(
                    "device=cuda, but no NVIDIA GPU is visible; use device=cpu, or set cluster.address"
                )
            if not importlib.util.find_spec("cupy"):
                advice = f"install CuPy: {cupy_command(nvml.driver_cuda_major())}"
                raise UsageError(f"this machine has a GPU but no CuPy; {advice}, or use device=cpu")

    def row_key(self, point: Point, repeat: int, lane: Lane) -> RowKey:
        source_hash = self.plan.tasks[point.task].source_hash
        return RowKey(point.id, self.kind, lane, repeat, source_hash, point.settings_hash)

    def row_start(self, point: Point, repeat: int, lane: Lane) -> Row:
        """The axes, and the columns that say what was asked for, by their keys."""
        ours = {
            **self.row_key(point, repeat, lane)._asdict(),
            "task": point.task,
            "verified": False,
            "warnings": [],
            "timer_requested": point.timer,
            "stop_rule": point.method.stop_rule,
            "sweep_version": VERSION,
            "seed": point.method.seed,
            "settings_variant": point.variant,
            "baseline": point.baseline and point.baseline.label,
        }
        return {**point.axes, **keyed(ours)}

    def executor(self) -> Executor:
        cluster = self.plan.settings.cluster
        bundles = {name: found.bundle for name, found in self.plan.tasks.items()}
        if cluster.address == "inline":
            from sweep.engine.inline import InlineExecutor

            return InlineExecutor(self.kind, bundles, self.placement)
        return RayExecutor(
            cluster.address,
            self.kind,
            bundles,
            self.placement,
            workers=cluster.workers or (1 if self.kind == "cpu" else None),
            isolate_points=cluster.isolation == "point",
            wait_s=cluster.wait,
            local_gpus=self.local_gpus,
        )


def _base_folder() -> Path:
    """Ray deletes a job's working folder when the job ends, so results go under the home folder there."""
    is_job_folder = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "runtime_resources" in Path.cwd().parts
    return Path.home() / "sweep" if is_job_folder else Path()


def _command(application: Application) -> str:
    """What repeats the run, less its `out`."""
    flags = application.flags
    words = ["python", "-m", "sweep", *(["-m"] if flags.multirun else [])]
    for flag in ("config_dir", "config_path", "config_name"):
        if value := getattr(flags, flag):
            words += [f"--{flag.replace('_', '-')}", value]
    return shlex.join([*words, *(line for line in flags.overrides if split_override(line)[1] != "out")])
