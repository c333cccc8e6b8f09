"""An import hook that runs each import inside a context manager."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType


class ImportHook:
    """Runs the import of each Python file inside `around(module)`, until it is closed."""

    def __init__(self, around: Callable[[ModuleType], AbstractContextManager[object]]) -> None:
        self._around = around
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find the module with the other finders, and wrap its loader so that it runs inside `around`."""
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and isinstance(spec.loader, SourceFileLoader):  # each such loader serves one module
            loader, execute = spec.loader, spec.loader.exec_module

            def execute_inside(module: ModuleType) -> None:
                vars(loader).pop("exec_module", None)  # restore the loader, since the module keeps it
                with self._around(module):
                    execute(module)

            loader.exec_module = execute_inside  # type: ignore[method-assign]
        return spec
