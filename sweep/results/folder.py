"""A run's folder, held by one driver."""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa

from sweep.errors import UsageError
from sweep.model.point import Point
from sweep.results import schema
from sweep.results.files import UNFINISHED_SUFFIX, make_unique_folder, replacing, write_arrow
from sweep.results.merge import PARTS, PLAN, REPORT, RESULTS, plan_commands, read_plan

_LOCK = ".lock"
_OURS = (PARTS, RESULTS, REPORT, PLAN, "config.yaml", "command.txt")


def new_folder(parent: Path) -> Path:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return make_unique_folder(parent, datetime.now().strftime("%Y-%m-%d_%H-%M-%S"), "_")
    except OSError as error:
        raise _unwritable(parent, error) from error


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"cannot write the run to {path}: {error.strerror}; give out= a folder that you can write"
    )


class RunFolder:
    def __init__(self, path: Path, is_new: bool) -> None:
        self.path = path
        self.parts = path / PARTS
        self._is_new = is_new
        try:
            if (path / RESULTS).exists() and not self.parts.is_dir():
                raise UsageError(
                    f"{path} has a {RESULTS} but no {PARTS}/, so it would be lost; give another out="
                )
            self._refuse_to_overwrite()
            is_only_ours = not path.is_dir() or not any(path.iterdir())
            self.parts.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(path / _LOCK, blocking=False)
            self._lock.acquire()
            for leftover in (
                *path.glob(f".*{UNFINISHED_SUFFIX}"),
                *self.parts.glob(f".*{UNFINISHED_SUFFIX}"),
            ):
                leftover.unlink()
            # Keeps results out of `ray job submit --working-dir .`, and the user's own files in.
            with contextlib.suppress(FileExistsError), (path / ".rayignore").open("x") as ignored:
                ignored.writelines(f"{name}\n" for name in (["*"] if is_only_ours else _OURS))
        except filelock.Timeout:
            raise UsageError(
                f"another sweep is writing to {path}; wait for it, or give another out="
            ) from None
        except OSError as error:
            raise _unwritable(path, error) from error

    def _refuse_to_overwrite(self) -> None:
        for name in () if self.parts.is_dir() else _OURS:
            if (self.path / name).exists():
                raise UsageError(f"{self.path} is not a run, and its {name} would be lost; give another out=")

    def record_plan(
        self,
        points: Sequence[Point],
        defaults: Mapping[str, Any],
        tuning: Mapping[str, Sequence[str]],
        command: str,
        config_yaml: str,
    ) -> None:
        """Points of earlier grids that this one lacks stay in front."""
        earlier = read_plan(self.path)
        point_ids = dict.fromkeys(point.id for point in points)
        order = [point_id for point_id in earlier["point_id"].to_pylist() if point_id not in point_ids]
        commands = [*(typed for typed in plan_commands(earlier) if typed != command), command]
        plan = pa.table({"point_id": pa.array([*order, *point_ids], pa.string())})
        notes = {"defaults": schema.axis_defaults(earlier) | dict(defaults), "commands": {"": commands}}
        notes["tuning"] = schema.tuning_axes(earlier) | dict(tuning)
        write_arrow(schema.annotate(plan, **notes), self.path / PLAN)
        for name, text in (("config.yaml", config_yaml), ("command.txt", "\n".join(commands) + "\n")):
            with replacing(self.path / name) as file:
                file.write(os.fsencode(text))

    def close(self) -> None:
        """A folder made for a run that measured nothing is not left behind."""
        try:
            if self._is_new and not any(self.parts.iterdir()):
                shutil.rmtree(self.path, ignore_errors=True)
        finally:
            self._lock.release()
