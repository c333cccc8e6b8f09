"""Import a task's file and its helper modules in isolation, since two tasks' helpers may have the same name."""

import itertools
import os
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from sweep.device.import_hook import ImportHook
from sweep.model.hashing import short_hash
from sweep.taskfile.tracking.hooks import track_usage
from sweep.taskfile.tracking.libraries import module_path
from sweep.taskfile.tracking.usage import UsageTracker

# Installed modules that imported a task's helper. They keep that copy of it for every later task.
_importers_of_helpers: set[str] = set()


def has_library_imported_helper() -> bool:
    """Return whether an installed module in this process refers to some task's helper module."""
    return not sys.modules.keys().isdisjoint(_importers_of_helpers)


def _is_module(value: object) -> bool:
    return issubclass(type(value), types.ModuleType)  # isinstance would ask a proxy for its class


def _refers_to(module: object, names: Collection[str]) -> bool:
    """Return whether a module holds one of these modules, or something that they define."""
    read = object.__getattribute__  # getattr would load a lazy module or object
    for value in list(read(module, "__dict__").values()) if _is_module(module) else ():
        with suppress(Exception):
            if read(value, "__name__" if _is_module(value) else "__module__") in names:
                return True
    return False


def _modules_after(name: str) -> list[str]:
    """List the modules loaded after `name`. This is one call into C, so other threads' imports cannot break it."""
    newest_first = itertools.chain.from_iterable(map(reversed, [sys.modules]))
    return list(itertools.takewhile(name.__ne__, newest_first))


class _PathFirstFinder:
    """Finds some packages through `sys.path`, ahead of the finder of an editable install."""

    def __init__(self, modules: Collection[str]) -> None:
        self._packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.partition(".")[0] in self._packages else None


class TaskModule:
    """A task's file, imported as a module. Its folders and helper modules are visible only inside `active()`."""

    def __init__(
        self,
        path: Path,
        import_roots: Sequence[Path],
        fill: Callable[[dict[str, Any]], None] | None = None,
        fresh: Collection[str] = (),
        is_other_tree: bool = False,
    ) -> None:
        """Execute the file, or call `fill` with the module's namespace instead.

        The helper modules named in `fresh`, and their submodules, are imported again even if this process has
        another copy. With `is_other_tree`, they come from the import roots even if they are installed.
        """
        self._roots = [str(root) for root in import_roots]
        self._name = f"sweep_task_{short_hash(os.fsdecode(path))}"
        self._module = types.ModuleType(self._name)
        self._module.__file__ = str(path)
        self._task_modules = {self._name: self._module}
        loaded = {name for name in fresh if name != "sweep" and name in sys.modules}
        # A namespace package has no file, so `fresh` does not name it, but it refers to the modules in it.
        tops = {name.partition(".")[0] for name in loaded}
        packages = tuple(
            f"{name}." for name in loaded | {top for top in tops if not module_path(sys.modules.get(top))}
        )
        self._fresh = {*fresh, *(name for name in list(sys.modules) if f"{name}.".startswith(packages))}
        self._finders = [_PathFirstFinder(fresh)] if is_other_tree else []
        self.usage = UsageTracker(path.parent, self._roots)
        with self.active(), track_usage(self.usage):
            if fill:
                fill(vars(self._module))
            else:  # compiled afresh: a cached .pyc misses an edit made within a second of the last
                self.usage.modules.record_executed(path)
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(self._module))

    @property
    def names(self) -> dict[str, object]:
        """Return the module's namespace."""
        return vars(self._module)

    @property
    def import_roots(self) -> list[Path]:
        """Return the given import roots and any folders that the file added to `sys.path`."""
        return [Path(root) for root in self._roots]

    @property
    def files(self) -> list[Path]:
        """Return the files of the task's module and of its imported helper modules."""
        return [
            Path(file)
            for module in self._task_modules.values()
            if (file := getattr(module, "__file__", None))
        ]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put the task's folders on `sys.path` and its modules in `sys.modules`, and restore both on exit."""
        outer_path, outer_bytecode = list(sys.path), sys.dont_write_bytecode
        hidden = {
            name: sys.modules.pop(name) for name in (*self._task_modules, *self._fresh) if name in sys.modules
        }
        sys.path[:0] = self._roots
        for finder in self._finders:
            sys.meta_path.insert(sum(isinstance(one, ImportHook) for one in sys.meta_path), finder)
        sys.dont_write_bytecode = True
        sys.modules.update(self._task_modules)
        sys.modules[self._name] = sys.modules.pop(self._name)  # moved last, to mark where new imports start
        self.usage.files.begin()
        try:
            try:
                yield
            finally:
                self._record_additions(outer_path, _modules_after(self._name))
                self.usage.flush()
        finally:
            for name in self._task_modules:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)
            for finder in self._finders:
                sys.meta_path.remove(finder)
            sys.path[:], sys.dont_write_bytecode = outer_path, outer_bytecode

    def _record_additions(self, outer_path: list[str], new_modules: list[str]) -> None:
        """Record the `sys.path` folders and the modules that the task has added."""
        known = {*outer_path, *self._roots}
        added = [os.path.abspath(root) for root in sys.path if root not in known]
        self._roots += [root for root in added if "site-packages" not in root and root not in self._roots]
        self._task_modules |= {name: sys.modules[name] for name in new_modules if self._is_helper(name)}
        for name in new_modules:
            if "." not in name and (location := module_path(sys.modules[name])):
                self.usage.modules.record_loaded(name, location)
        if len(self._task_modules) > 1:
            others = {name: sys.modules[name] for name in new_modules if name not in self._task_modules}
            _importers_of_helpers.update(
                name for name, one in others.items() if _refers_to(one, self._task_modules)
            )

    def _is_helper(self, name: str) -> bool:
        """Return whether a loaded module's top-level package is directly in one of the import roots."""
        top = name.partition(".")[0]
        attributes = getattr(sys.modules.get(top), "__dict__", {})
        origin = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
        if top == "sweep" or not isinstance(origin, str):
            return False
        location = Path(origin).parent if Path(origin).name == "__init__.py" else Path(origin)
        return os.path.abspath(location.parent) in self._roots
