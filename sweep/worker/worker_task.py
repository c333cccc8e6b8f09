"""A task on a worker, always from the source that the rows' `source_hash` names."""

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

_FILE_SYSTEM = Path("/")


class WorkerTask:
    """On the driver's machine the files are used where they lie, so that all their neighbours are there
    too. Elsewhere, or once they are edited during a run, the copies that were sent along are used."""

    def __init__(self, bundle: Bundle, scratch: Path, on_driver_host: bool) -> None:
        self._bundle = bundle
        self._scratch = scratch
        self._last_record: tuple[object, list[str]] = (None, [])
        self._originals = [str(path) for path in code_files(bundle)]
        self._intact_as: list[FileStatus] | None = None
        self._import(in_place=on_driver_host and self._is_intact())

    @contextlib.contextmanager
    def active(self) -> Iterator[Task]:
        if self._root == _FILE_SYSTEM and not self._is_intact():
            self._import(in_place=False)
        with contextlib.chdir(self._cwd), self._module.active():
            task = self._module.names[self._bundle["attribute"]]
            assert isinstance(task, Task)
            yield task

    def tracking_usage(self, axis_values: Iterable[object] = ()) -> contextlib.AbstractContextManager[None]:
        """Record what the active task uses meanwhile, and the files that these values name, which C may read."""
        for value in axis_values:
            if isinstance(value, str) and os.path.isfile(value):
                self._module.usage.files.record_access(value)
        return track_usage(self._module.usage)

    def provenance(self, partners: Collection["WorkerTask"] = ()) -> Row:
        """Give our columns that say what the task and those timed with it have used. Call it outside `active()`."""
        for library in self._module.usage.files.stale_libraries:
            raise UsageError(
                f"{library} has changed since this process loaded it; restart, or drop cluster.address=inline"
            )
        record = [(copy, copy._module.usage.take()) for copy in dict.fromkeys([*partners, self])]
        if record != self._last_record[0]:
            states = {
                self._portable(dependency, copy): state
                for copy, dependencies in record
                for dependency, state in dependencies.items()
                if dependency.name not in copy._hashed_source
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
        return text if self._root == _FILE_SYSTEM else text.replace(str(self._root), "")

    def _is_intact(self) -> bool:
        """Whether the originals are as they were sent. They are read again only when their status changes."""
        statuses = list(map(file_status, self._originals))
        if statuses != self._intact_as and matches_local_files(self._bundle):
            self._intact_as = statuses
        return statuses == self._intact_as

    def _portable(self, dependency: Dependency, user: "WorkerTask") -> Dependency:
        """Name a file from the task's folder or the working folder where it can be, so that both may move."""
        if dependency.kind not in (DependencyKind.FILE, DependencyKind.IN_CWD):
            return dependency
        if not Path(dependency.name).is_relative_to(user._root):  # the node's own
            return Dependency(DependencyKind.FILE, dependency.name)
        original, folder = user.with_original_paths(dependency.name), os.path.dirname(self._bundle["entry"])
        if dependency.kind == DependencyKind.IN_CWD:
            return Dependency(DependencyKind.IN_CWD, os.path.relpath(original, self._bundle["cwd"]))
        if (
            user._root != _FILE_SYSTEM
            or original in user._bundle["files"]
            or Path(original).is_relative_to(folder)
        ):
            return Dependency(DependencyKind.IN_TASK_FOLDER, os.path.relpath(original, folder))
        return dependency

    def _import(self, in_place: bool) -> None:
        bundle = self._bundle
        self._root = _FILE_SYSTEM if in_place else unpack(bundle, self._scratch)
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
        assert self._bundle["function"]
        task = self._bundle["function"]["task"]
        if isinstance(task, bytes):
            task = pickling.load(task, self._on_node)
            if "__file__" in (its_globals := inspect.unwrap(task.function).__globals__):
                its_globals["__file__"] = names["__file__"]
        names[self._bundle["attribute"]] = task

    def _on_node(self, path: str) -> Path:
        copy = mirror_path(self._root, path)
        return copy if os.path.exists(copy) else Path(path)
