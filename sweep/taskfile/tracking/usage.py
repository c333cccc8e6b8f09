"""What a task has used in this process: files, modules and environment variables, each as it was when used.

The record only grows, since a point may rest on what an earlier one loaded and kept.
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
    def __init__(self, task_folder: Path, import_roots: Sequence[str]) -> None:
        self._task_folder = task_folder
        self._ours = (_SWEEP, cache_folder())
        self.is_user_file = functools.lru_cache(maxsize=4096)(self._is_user_file)
        self.files = UsedFiles(self.is_user_file)
        self.modules = UsedModules(import_roots)
        self._variables: dict[Dependency, str] = {}
        self._environment = dict(os.environ)  # before the task can change it

    def _is_user_file(self, file: str) -> bool:
        """Whether a file, of code or data, is neither a library's nor ours."""
        if file.startswith("<"):
            return not file.startswith("<frozen")
        path = Path(file)
        is_ours = any(map(path.is_relative_to, self._ours))
        return path.parent == self._task_folder or not (is_ours or is_in_library(path))

    def record_variable(self, variable: str) -> None:
        if not _SET_BY_RAY.fullmatch(variable):
            self._variables[Dependency(DependencyKind.VARIABLE, variable)] = (
                fingerprints.variable_fingerprint(variable, self._environment)
            )

    def flush(self) -> None:
        """Draw the conclusions from a stretch of the task's code, while its modules are still in sight."""
        if self.modules.has_pending():
            for file in self.modules.resolve_pending(self.files.dependencies() | self._variables):
                (self.files.record_library if file.suffix == ".so" else self.files.record_read)(str(file))
        self.files.end()

    def take(self) -> dict[Dependency, str]:
        """Give the record for the points since the last call. Files go by their absolute paths."""
        return self.modules.dependencies | self._variables | self.files.take()
