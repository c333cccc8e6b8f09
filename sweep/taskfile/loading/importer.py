"""Importing a task's file with its helpers, which two tasks may well give the same name."""

import itertools
import os
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweep.model.hashing import short_hash
from sweep.taskfile.tracking.hooks import track_usage
from sweep.taskfile.tracking.libraries import module_path
from sweep.taskfile.tracking.usage import UsageTracker


def _modules_after(name: str) -> list[str]:
    """List the modules loaded since that one. It is one call into C, which no other thread's import can upset."""
    newest_first = itertools.chain.from_iterable(map(reversed, [sys.modules]))
    return list(itertools.takewhile(name.__ne__, newest_first))


class TaskModule:
    """A task's file as a module. Its folders and helper modules are visible only inside `active()`."""

    def __init__(
        self,
        path: Path,
        import_roots: Sequence[Path],
        fill: Callable[[dict[str, Any]], None] | None = None,
        fresh: Collection[str] = (),
    ) -> None:
        """`fill` gives the module its names, in place of the file. The helpers named in `fresh` are imported
        anew, where the caller's process has an older copy."""
        self._roots = [str(root) for root in import_roots]
        self._name = f"sweep_task_{short_hash(os.fsdecode(path))}"
        self._module = types.ModuleType(self._name)
        self._module.__file__ = str(path)
        self._own = {self._name: self._module}
        self._fresh = fresh
        self.usage = UsageTracker(path.parent, self._roots)
        with self.active(), track_usage(self.usage):
            if fill:
                fill(vars(self._module))
            else:  # compiled afresh: a cached .pyc misses an edit made within a second of the last
                self.usage.modules.record_executed(path)
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(self._module))

    @property
    def names(self) -> dict[str, object]:
        return vars(self._module)

    @property
    def import_roots(self) -> list[Path]:
        """Those given, and any that the file put on `sys.path` itself."""
        return [Path(root) for root in self._roots]

    @property
    def files(self) -> list[Path]:
        return [Path(file) for module in self._own.values() if (file := getattr(module, "__file__", None))]

    @contextmanager
    def active(self) -> Iterator[None]:
        outer_path, outer_bytecode = list(sys.path), sys.dont_write_bytecode
        hidden = {name: sys.modules.pop(name) for name in (*self._own, *self._fresh) if name in sys.modules}
        sys.path[:0] = self._roots
        sys.dont_write_bytecode = True
        sys.modules.update(self._own)
        sys.modules[self._name] = sys.modules.pop(self._name)  # what is imported from now on comes after it
        self.usage.files.begin()
        try:
            try:
                yield
            finally:
                self._adopt(outer_path, _modules_after(self._name))
                self.usage.flush()
        finally:
            for name in self._own:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = outer_path, outer_bytecode

    def _adopt(self, outer_path: list[str], new_modules: list[str]) -> None:
        """Take note of the folders and the modules that the task has added."""
        known = {*outer_path, *self._roots}
        added = [os.path.abspath(root) for root in sys.path if root not in known]
        self._roots += [root for root in added if "site-packages" not in root and root not in self._roots]
        self._own |= {name: sys.modules[name] for name in new_modules if self._is_own(name)}
        for name in new_modules:
            if "." not in name and (place := module_path(sys.modules[name])):
                self.usage.modules.record_loaded(name, place)

    def _is_own(self, name: str) -> bool:
        top = name.partition(".")[0]
        attributes = getattr(sys.modules.get(top), "__dict__", {})
        origin = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
        if top == "sweep" or not isinstance(origin, str):
            return False
        place = Path(origin).parent if Path(origin).name == "__init__.py" else Path(origin)
        return os.path.abspath(place.parent) in self._roots
