"""Track which import changed a process option. A task's change holds for that task, a library's for all."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import ModuleType

from sweep.device.frameworks.registry import LoadedFrameworks
from sweep.device.import_hook import ImportHook
from sweep.paths import PACKAGE, TASKS
from sweep.process_options.tracker import ProcessOptions
from sweep.taskfile.tracking.libraries import is_in_library

# A worker reads these before it imports a task, so they can reach it only through the driver.
_STARTUP_VARIABLES = (b"CUDA_", b"CUPY_", b"LD_", b"MKL_", b"OMP_", b"OPENBLAS_", b"PYTHON", b"RAY_")


def is_library(file: str) -> bool:
    """Return whether a code file belongs to Python, an installed package or sweep itself, and not to a task."""
    is_ours = file.startswith(f"{PACKAGE}/") and not file.startswith(f"{TASKS}/")
    return is_ours or file.startswith("<frozen") or is_in_library(Path(file))


class LibraryImports(ImportHook):
    """An import hook that keeps the options a library sets on import, as it will not be imported again."""

    def __init__(self, options: ProcessOptions) -> None:
        super().__init__(self.importing)
        self.options = options
        self.is_in_a_library = False

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """Wrap a module's import. If it is a library, make the options that it changes the new defaults."""
        if self.is_in_a_library or not is_library(module.__file__ or ""):
            yield
            return
        before = self.options.changes()
        self.is_in_a_library = True
        try:
            yield
        finally:
            self.is_in_a_library = False
        self.options.keep_changes_since(before)


@contextmanager
def preserving_options() -> Iterator[None]:
    """Restore the process options after the driver imports a task, except variables read at startup.

    A worker imports the task again, and applies its options to that task alone.
    """
    frameworks = LoadedFrameworks(None)
    with closing(frameworks), closing(LibraryImports(options := ProcessOptions(frameworks))):
        try:
            yield
        finally:
            changed = options.changed_variables().items()
            options.keep_variables(item for item in changed if item[0].startswith(_STARTUP_VARIABLES))
            options.apply({})
