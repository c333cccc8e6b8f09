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
from sweep.model.versions import Sources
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
from sweep.taskfile.tracking.fingerprints import BUILT, Dependency, DependencyKind, FileStatus, file_status
from sweep.taskfile.tracking.hooks import track_usage
from sweep.taskfile.tracking.libraries import find_module_path, is_in_library

_REAL_ROOT = Path("/")
_FILE_KINDS = (DependencyKind.FILE, DependencyKind.IN_CWD)


class WorkerTask:
    """A task imported on a worker.

    On the driver's host the original files are used, so that the files next to them are available too. On
    other hosts, or once the originals are edited during a run, the bundled copies are used.
    """

    def __init__(
        self, bundle: Bundle, scratch: Path, on_driver_host: bool, commit_folder: str | None = None
    ) -> None:
        """`commit_folder` holds the files of the commit that the task is from, which cannot change."""
        self._bundle = bundle
        self._commit_folder = commit_folder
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

    def choose_task(self, is_named: bool) -> Task | None:
        """Return the bundle's task, or None if the file has none of that name.

        Unless the user named it, the file's only task stands in, since a commit may have renamed it.
        """
        tasks = {name: task for name, task in self._module.names.items() if isinstance(task, Task)}
        if self._bundle["attribute"] not in tasks and len(tasks) == 1 and not is_named:
            self._bundle = self._bundle.copy()
            (self._bundle["attribute"],) = tasks
        return tasks.get(self._bundle["attribute"])

    def sources(self) -> Sources:
        """Return all that the task has used in this process."""
        usage, roots = self._module.usage, list(map(str, self._module.import_roots))
        used = usage.modules.dependencies | usage.files.dependencies()
        modules = {
            name: path
            for kind, name in used
            if kind == DependencyKind.MODULE and (path := find_module_path(name, roots))
        }
        files = {name: state for (kind, name), state in used.items() if kind in _FILE_KINDS}
        built = {
            name for name, state in files.items() if state.startswith(BUILT) or self._is_build_of_commit(name)
        }
        built.update(filter(usage.files.is_output, usage.files.programs))
        paths = {
            *files,
            *map(str, self._module.files),
            *(path for path in self._hashed_source if not path.endswith(".py")),  # a compiler may read them
            *(str(path) for path in modules.values() if not is_in_library(path)),
        }
        return Sources(
            files=sorted(map(self.with_original_paths, paths)),
            modules={name: self.with_original_paths(str(path)) for name, path in modules.items()},
            programs=sorted(map(self.with_original_paths, usage.files.programs)),
            built=list(map(self.with_original_paths, built)),
            has_run_programs=usage.has_run_programs,
        )

    def tracking_usage(
        self, axis_values: Iterable[object] = ()
    ) -> contextlib.AbstractContextManager[set[str]]:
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
                if dependency.name not in task._hashed_source and not task._is_fixed(dependency.name)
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

    def _is_fixed(self, path: str) -> bool:
        """Return whether the task's commit determines a file, so that no row need list it."""
        folder = self._commit_folder and mirror_path(self._root, self._commit_folder)
        return bool(folder) and (path.startswith(f"{folder}/") or self._is_build_of_commit(path))

    def _is_build_of_commit(self, path: str) -> bool:
        """Return whether a file is in the scratch folder in which PyTorch builds a commit's extensions."""
        folder = os.environ.get("TORCH_EXTENSIONS_DIR", "")
        return folder.startswith(f"{self._scratch}/") and path.startswith(f"{folder}/")

    def _originals_unchanged(self) -> bool:
        """Return whether the original files equal the bundle. They are reread only if their time or size changes."""
        statuses = list(map(file_status, self._originals))
        if statuses != self._verified_statuses and matches_local_files(self._bundle):
            self._verified_statuses = statuses
        return statuses == self._verified_statuses

    def _portable(self, dependency: Dependency, owner: "WorkerTask") -> Dependency:
        """Make a file's path relative to the task's or the working folder if possible, so that both may move."""
        if dependency.kind not in _FILE_KINDS:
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
        """Import the task's module into `_module`: from the original files if `in_place`, else from the bundle."""
        bundle = self._bundle
        self._root = _REAL_ROOT if in_place else unpack(bundle, self._scratch)
        self._cwd = mirror_path(self._root, bundle["cwd"])
        import_roots = [mirror_path(self._root, root) for root in bundle["import_roots"]]
        fill = self._fill_with_function if bundle["function"] else None
        with contextlib.chdir(self._cwd):
            self._module = TaskModule(
                mirror_path(self._root, bundle["entry"]),
                import_roots,
                fill,
                helper_names(bundle),
                bundle.get("is_other_tree", False),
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
