"""Record the files, modules and environment variables that a task has used in this process.

Each is fingerprinted when it is used. The record only grows, since a point may depend on something that an
earlier point loaded and kept.
"""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sweep.device.compiler.build_cache import cache_folder
from sweep.taskfile.tracking import fingerprints
from sweep.taskfile.tracking.fingerprints import Dependency, DependencyKind
from sweep.taskfile.tracking.libraries import is_in_library
from sweep.taskfile.tracking.used_files import UsedFiles
from sweep.taskfile.tracking.used_modules import UsedModules

_SWEEP = Path(__file__).parents[2]
_SET_BY_RAY = re.compile(r"RAY_.*|CUDA_VISIBLE_DEVICES|PYTHONPATH")


class UsageTracker:
    """The record of one task's dependencies in this process."""

    def __init__(self, task_folder: Path, import_roots: Sequence[str]) -> None:
        self._task_folder = task_folder
        self._sweep_folders = (_SWEEP, cache_folder())
        self.is_user_file = functools.lru_cache(maxsize=4096)(self._is_user_file)
        self.files = UsedFiles(self.is_user_file)
        self.modules = UsedModules(task_folder, import_roots)
        self.has_run_programs = False  # whose own reads are unknown
        self._variables: dict[Dependency, str] = {}
        self._environment = dict(os.environ)  # before the task can change it

    def _is_user_file(self, file: str) -> bool:
        """Return whether a code or data file is the user's, and not a library's or sweep's."""
        if file.startswith("<"):
            return not file.startswith("<frozen")
        path = Path(file)
        is_ours = any(map(path.is_relative_to, self._sweep_folders))
        return path.parent == self._task_folder or not (is_ours or is_in_library(path))

    def record_variable(self, variable: str) -> None:
        """Record that the task read an environment variable, unless Ray sets that variable."""
        if not _SET_BY_RAY.fullmatch(variable):
            self._variables[Dependency(DependencyKind.VARIABLE, variable)] = (
                fingerprints.variable_fingerprint(variable, self._environment)
            )

    def flush(self) -> None:
        """Resolve the pending imports and file accesses. Call this while the task's modules are still loaded."""
        if self.modules.has_pending():
            for file in self.modules.resolve_pending(self.files.dependencies() | self._variables):
                (self.files.record_library if file.suffix == ".so" else self.files.record_read)(str(file))
        self.files.end()

    def take(self) -> dict[Dependency, str]:
        """Return the fingerprinted dependencies of the points since the last call. File paths are absolute."""
        return self.modules.dependencies | self._variables | self.files.take()
