"""Find and import the task that `task=...` names, on the driver."""

import os
import sys
import traceback
from collections.abc import Collection, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sweep.api.task import Task
from sweep.errors import UsageError, one_line, suggest
from sweep.model.user_path import user_path
from sweep.paths import TASKS
from sweep.taskfile.loading.bundle import Bundle, make_bundle, source_hash
from sweep.taskfile.loading.import_options import preserving_options
from sweep.taskfile.loading.importer import TaskModule

BUILT_IN = ("reduction", "transform", "writer", "latency", "roundtrip", "matmul")


class TaskLocation(NamedTuple):
    """A task's file, its name in that file if the user gave one, and the folders that it runs with."""

    path: Path
    name: str | None
    import_roots: list[Path]
    cwd: Path


@dataclass(frozen=True)
class FoundTask:
    """A task that the driver has imported, with its bundled files and their hash."""

    task: Task
    bundle: Bundle
    source_hash: str
    versioned_path: Path | None = None  # its file in the user's checkout, if it is sent to workers by version
    is_from_commit: bool = False

    @property
    def path(self) -> Path:
        """Return the task's file, as the user named it."""
        return self.versioned_path or Path(self.bundle["entry"])

    @property
    def spec(self) -> str | None:
        """Return the `task=` value that finds this task from any folder, or None for a function."""
        entry = self.path
        if self.bundle["function"]:
            return None
        is_built_in = entry.stem in BUILT_IN and entry.parent == TASKS / entry.stem
        return entry.stem if is_built_in else f"{entry}:{self.bundle['attribute']}"


def find_task(spec: str, folders: Sequence[Path] = ()) -> FoundTask:
    """Import a task by built-in name, FILE or FILE:NAME. Look in the working folder, then in `folders`."""
    return import_task(locate_task(spec, folders))


def locate_task(spec: str, folders: Sequence[Path], must_exist: bool = True) -> TaskLocation:
    """Find a task's file without importing it. A file that only a commit holds need not exist."""
    if spec.casefold() in BUILT_IN:
        suite = TASKS / spec.casefold()
        return TaskLocation(suite / f"{suite.name}.py", None, [suite, TASKS], Path.cwd())
    file, _, name = spec.rpartition(":")
    if not file.casefold().endswith(".py"):
        file, name = spec, ""
    if not file.casefold().endswith(".py"):
        remedy = f"did you mean '{spec}.py'?" if os.path.isfile(f"{spec}.py") else suggest(spec, BUILT_IN)
        raise UsageError(f"unknown task '{spec}', neither built in nor a .py file; {remedy}")
    candidates = [Path(os.path.abspath(base / user_path(file))) for base in (Path.cwd(), *folders)]
    if not (path := next(filter(os.path.isfile, candidates), None if must_exist else candidates[0])):
        raise UsageError(f"the task file {file} does not exist; give its path from {Path.cwd()}")
    target_folder = [path.resolve().parent] if path.is_symlink() else []
    import_roots = list(dict.fromkeys([path.parent, Path.cwd(), *target_folder]))
    return TaskLocation(path, name or None, import_roots, Path.cwd())


def import_task(location: TaskLocation, own_modules: Collection[str] = ()) -> FoundTask:
    """Import a task's file, choose the task in it, and bundle its files.

    `own_modules` come from the task's folders, even if this process has or would find another tree's.
    """
    path, name, import_roots, cwd = location
    try:
        with redirect_stdout(sys.stderr), preserving_options(), chdir(cwd):
            module = TaskModule(path, import_roots, fresh=own_modules, is_other_tree=bool(own_modules))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except (Exception, SystemExit) as error:
        raise UsageError(_import_failure(path, error)) from error
    tasks = {attribute: task for attribute, task in module.names.items() if isinstance(task, Task)}
    attribute = _choose_task(tasks, name, path, str(module.names["__name__"]))
    bundle = make_bundle(path, attribute, module.files, module.import_roots)
    return FoundTask(tasks[attribute], bundle, source_hash(bundle))


def _choose_task(tasks: dict[str, Task], name: str | None, path: Path, module_name: str) -> str:
    """Return `name` if the file has that task. Without a name, return the file's only task."""
    if not tasks:
        raise UsageError(f"{path} has no task; put @sweep.task on a function in it")
    if name:
        if name not in tasks:
            raise UsageError(f"{path} has no task '{name}'; {suggest(name, tasks)}")
        return name
    defined_here = [key for key, task in tasks.items() if task.function.__module__ == module_name]
    first, *others = defined_here or tasks
    if others:
        raise UsageError(
            f"{path} has the tasks {', '.join([first, *others])}; name one, as {path.name}:{first}"
        )
    return first


def _import_failure(path: Path, error: BaseException) -> str:
    """Build the error message, with a line number and a remedy, for a task file that fails to import."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    line = f" at line {frames[-1].lineno}" if frames else ""
    remedy = "fix the file"
    if isinstance(error, ModuleNotFoundError):
        remedy = "install it here, or import it inside the task's function"
        if error.name == "cupy":
            remedy = "use device.xp, or import it inside the task's function"
    return f"the task file {path} does not import{line}: {type(error).__name__}: {one_line(error)}; {remedy}"
