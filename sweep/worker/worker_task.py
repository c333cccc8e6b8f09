"""Import a task on a worker, always from the source that the rows' `source_hash` identifies."""

import contextlib
import inspect
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from sweep.api.task import Task
from sweep.errors import UsageError
from sweep.model.columns import Row
from sweep.taskfile.loading import pickling
from sweep.taskfile.loading.bundle import (
    Bundle,
    code_files,
    helper_names,
    matches_local_files,
    mirror_path,
    unpack,
)
from sweep.taskfile.loading.importer import TaskModule
from sweep.taskfile.tracking.fingerprints import Dependency, DependencyKind, FileStatus, file_status
from sweep.taskfile.tracking.hooks import track_usage

_REAL_ROOT = Path("/")


class WorkerTask:
    """A task imported on a worker.

    On the driver's host the original files are used, so that the files next to them are available too. On
    other hosts, or once the originals are edited during a run, the bundled copies are used.
    """

    def __init__(self, bundle: Bundle, scratch: Path, on_driver_host: bool) -> None:
        self._bundle = bundle
        self._scratch = scratch
        self._last_record: tuple[object, list[str]] = (None, [])
        self._originals = [str(path) for path in code_files(bundle)]
        self._verified_statuses: list[FileStatus] | None = None
        self._import(in_place=on_driver_host and self._originals_unchanged())

    @contextlib.contextmanager
    def active(self) -> Iterator[Task]:
        """Yield the task with its working folder and modules in place. Use the copies if the originals changed."""
        if self._root == _REAL_ROOT and not self._originals_unchanged():
            self._import(in_place=False)
        with contextlib.chdir(self._cwd), self._module.active():
            task = self._module.names[self._bundle["attribute"]]
            assert isinstance(task, Task)
            yield task

    def tracking_usage(self, axis_values: Iterable[object] = ()) -> contextlib.AbstractContextManager[None]:
        """Record what the active task uses inside the block, and files named by axis values, which C may read."""
        for value in axis_values:
            if isinstance(value, str) and os.path.isfile(value):
                self._module.usage.files.record_access(value)
        return track_usage(self._module.usage)

    def provenance(self, paired_tasks: Collection["WorkerTask"] = ()) -> Row:
        """Return the columns `libraries` and `used`. The latter also covers `paired_tasks`.

        Call this outside `active()`. It raises an error if a loaded shared library has since been rebuilt.
        """
        for library in self._module.usage.files.stale_libraries:
            raise UsageError(
                f"{library} has changed since this process loaded it; restart, or drop cluster.address=inline"
            )
        record = [(task, task._module.usage.take()) for task in dict.fromkeys([*paired_tasks, self])]
        if record != self._last_record[0]:
            states = {
                self._portable(dependency, task): state
                for task, dependencies in record
                for dependency, state in dependencies.items()
                if dependency.name not in task._hashed_source
            }
            self._last_record = (
                record,
                sorted(dependency.entry(state) for dependency, state in states.items()),
            )
        versions = sorted(self._module.usage.modules.versions.items())
        return {
            "libraries": [f"{name} {version}" for name, version in versions],
            "used": self._last_record[1],
        }

    def with_original_paths(self, text: str) -> str:
        """Replace the paths of unpacked copies in `text` with their paths on the driver."""
        return text if self._root == _REAL_ROOT else text.replace(str(self._root), "")

    def _originals_unchanged(self) -> bool:
        """Return whether the original files equal the bundle. They are reread only if their time or size changes."""
        statuses = list(map(file_status, self._originals))
        if statuses != self._verified_statuses and matches_local_files(self._bundle):
            self._verified_statuses = statuses
        return statuses == self._verified_statuses

    def _portable(self, dependency: Dependency, owner: "WorkerTask") -> Dependency:
        """Make a file's path relative to the task's or the working folder if possible, so that both may move."""
        if dependency.kind not in (DependencyKind.FILE, DependencyKind.IN_CWD):
            return dependency
        if not Path(dependency.name).is_relative_to(
            owner._root
        ):  # a file of the node's, outside the unpacked bundle
            return Dependency(DependencyKind.FILE, dependency.name)
        original, folder = owner.with_original_paths(dependency.name), os.path.dirname(self._bundle["entry"])
        if dependency.kind == DependencyKind.IN_CWD:
            return Dependency(DependencyKind.IN_CWD, os.path.relpath(original, self._bundle["cwd"]))
        if (
            owner._root != _REAL_ROOT
            or original in owner._bundle["files"]
            or Path(original).is_relative_to(folder)
        ):
            return Dependency(DependencyKind.IN_TASK_FOLDER, os.path.relpath(original, folder))
        return dependency

    def _import(self, in_place: bool) -> None:
        """Import the task from the original files if `in_place`, and otherwise from the unpacked bundle."""
        bundle = self._bundle
        self._root = _REAL_ROOT if in_place else unpack(bundle, self._scratch)
        self._cwd = mirror_path(self._root, bundle["cwd"])
        import_roots = [mirror_path(self._root, root) for root in bundle["import_roots"]]
        fill = self._fill_with_function if bundle["function"] else None
        with contextlib.chdir(self._cwd):
            self._module = TaskModule(
                mirror_path(self._root, bundle["entry"]), import_roots, fill, helper_names(bundle)
            )
        self._hashed_source = {str(mirror_path(self._root, str(path))) for path in code_files(bundle)}
        if bundle["function"]:
            self._module.usage.modules.record_imports_in(bundle["function"]["references"])
        for path in bundle["files"]:
            if (copy := str(mirror_path(self._root, path))) not in self._hashed_source:
                self._module.usage.files.record_named(copy)

    def _fill_with_function(self, names: dict[str, Any]) -> None:
        """Unpickle a notebook's or script's task into the module namespace `names`."""
        assert self._bundle["function"]
        task = self._bundle["function"]["task"]
        if isinstance(task, bytes):
            task = pickling.load(task, self._local_path)
            if "__file__" in (task_globals := inspect.unwrap(task.function).__globals__):
                task_globals["__file__"] = names["__file__"]
        names[self._bundle["attribute"]] = task

    def _local_path(self, path: str) -> Path:
        """Return the unpacked copy of a driver path if there is one, and otherwise the path itself."""
        copy = mirror_path(self._root, path)
        return copy if os.path.exists(copy) else Path(path)
