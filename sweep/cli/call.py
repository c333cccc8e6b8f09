"""A plan together with what this machine makes of it: the device, the folder, and what is done already."""

import importlib.util
import logging
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sweep.cluster.placement import Placement
from sweep.cluster.schedule import Lane
from sweep.columns import FAILED_STATUSES, Row
from sweep.device import nvml
from sweep.device.inventory import cupy_command
from sweep.errors import UsageError
from sweep.grid.application import Application
from sweep.grid.arguments import split_override
from sweep.grid.plan import make_plan
from sweep.point import Point
from sweep.version import VERSION

if TYPE_CHECKING:
    import pyarrow as pa

IsDone = Callable[[Point, int, Lane], bool]

log = logging.getLogger(__name__)


class Call:
    def __init__(self, application: Application) -> None:
        self.plan = make_plan(application)
        self.command = _command(application)
        settings = self.plan.settings
        self.is_embedded = settings.cluster.address == "local"
        self.local_gpus = nvml.visible_gpu_count() if self.is_embedded and settings.device != "cpu" else 0
        self.falls_back = settings.device == "auto" and self.is_embedded and not self.local_gpus
        self.kind = "cpu" if settings.device == "cpu" or self.falls_back else "cuda"
        self.placement = Placement(settings.cluster.gpu_model, settings.cluster.each)
        self.out = _base_folder() / os.path.expanduser(settings.out) if settings.out else None
        if self.kind == "cpu" and (self.placement.gpu_model or self.placement.each):
            raise UsageError(
                "cluster.gpu_model and cluster.each need GPUs, and this run is on the CPU; drop them"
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
        elif self.kind == "cuda" and self.is_embedded:
            if not self.local_gpus:
                raise UsageError(
                    "device=cuda, but no NVIDIA GPU is visible; use device=cpu, or set cluster.address"
                )
            if not importlib.util.find_spec("cupy"):
                advice = f"install CuPy: {cupy_command(nvml.driver_cuda_major())}"
                raise UsageError(f"this machine has a GPU but no CuPy; {advice}, or use device=cpu")

    def row_start(self, point: Point, repeat: int, lane: Lane) -> Row:
        """The columns that say what was asked for."""
        return {
            "task": point.task,
            **point.axes,
            "repeat": repeat,
            "point_id": point.id,
            "verified": False,
            "warnings": [],
            "timer_requested": point.timer,
            "stop_rule": point.method.stop_rule,
            "device": self.kind,
            "sweep_version": VERSION,
            "seed": point.method.seed,
            "source_hash": self.plan.tasks[point.task].source_hash,
            "settings_hash": point.method.settings_hash,
            "settings_variant": point.variant,
            "pinned_to": lane,
        }

    def done_in(self, rows: "pa.Table | None") -> IsDone:
        """A row counts if it did not fail, and came from today's source and settings on this kind of device."""
        done = set()
        if rows is not None:
            names = ("status", "device", "point_id", "repeat", "pinned_to", "source_hash", "settings_hash")
            for status, device, *key in zip(*(rows[name].to_pylist() for name in names), strict=True):
                if status not in FAILED_STATUSES and device == self.kind:
                    done.add(tuple(key))
        hashes = {name: task.source_hash for name, task in self.plan.tasks.items()}
        return lambda point, repeat, lane: (
            (point.id, repeat, lane, hashes[point.task], point.method.settings_hash) in done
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
