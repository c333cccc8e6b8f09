"""Track the modules that a task imports, directly or through the user's other modules."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sweep.taskfile.tracking import fingerprints
from sweep.taskfile.tracking.fingerprints import Dependency, DependencyKind
from sweep.taskfile.tracking.libraries import find_module_path, installed_version, is_in_library, module_path

_IMPORTS = re.compile(r"\bfrom\s+(\w+)[\w.]*\s+import\b|(?:^|[:;])[ \t]*import\s+([\w., ]+)", re.MULTILINE)
_QUOTED_NAMES = re.compile(r"""["'](\w+)[\w.]*["']""")
# Libraries that do a task's work though it need not name them.
_IMPLICIT_LIBRARIES = ("numpy", "cupy")
_BACKEND_LIBRARIES = {"torch": ("triton",), "jax": ("jaxlib",)}

# A process keeps a module, and what the module read on import, even if the files change. This maps each
# module's name to its spec, which a reload replaces, and to those dependencies.
_loaded: dict[str, tuple[object, dict[Dependency, str]]] = {}


def unload_changed_modules() -> None:
    """Unload the user's modules if any has changed. All are unloaded, since they may refer to each other."""
    user_modules = {
        name: dependencies
        for name, (spec, dependencies) in _loaded.items()
        if (path := module_path(sys.modules.get(name)))
        and vars(sys.modules[name]).get("__spec__") is spec
        and not is_in_library(path)
    }
    used = [
        (dependency, state)
        for dependencies in user_modules.values()
        for dependency, state in dependencies.items()
    ]
    _, now = fingerprints.current_fingerprints([(*dependency, ()) for dependency, _ in used])
    if now != [state for _, state in used]:
        for name in user_modules:
            for inner in _modules_in(name):
                del sys.modules[inner]


class UsedModules:
    """The modules that one task depends on, with their fingerprints and versions."""

    def __init__(self, task_folder: Path, import_roots: Sequence[str]) -> None:
        """Keep a reference to `import_roots`, since the caller may add to it later."""
        self.dependencies: dict[Dependency, str] = {}
        self.versions: dict[str, str] = {}
        self._import_roots = import_roots
        self._task_folder = task_folder
        self._pending = set(_IMPLICIT_LIBRARIES)  # top-level names, which count once they are loaded
        self._resolved = {"sweep", "__main__", *sys.stdlib_module_names}
        self._executed: dict[Path, None] = {}
        self._packages: list[Path] = []

    def record_import(self, name: str) -> None:
        """Mark a module's top-level package as pending. It becomes a dependency once it is loaded."""
        if (top := name.partition(".")[0]) not in self._resolved:
            self._pending.add(top)

    def record_imports_in(self, source: str) -> None:
        """Mark as pending every module that this Python source may import."""
        for origin, names in _IMPORTS.findall(source):
            for name in (origin or names).split(","):
                self.record_import(name.strip().partition(" ")[0])
        if "import_module" in source or "__import__" in source:  # these raise no event for a loaded module
            for name in (*_QUOTED_NAMES.findall(source), *_loaded):
                self.record_import(name)

    def record_loaded(self, name: str, path: Path) -> None:
        """Record a newly loaded module if it is the user's. What libraries load for themselves does not count."""
        if not is_in_library(path) and find_module_path(name, self._import_roots) == path:
            self.record_import(name)

    def record_executed(self, file: Path) -> None:
        """Record a file of the user's that was executed, whether or not it became a module."""
        self._executed[file] = None

    def has_pending(self) -> bool:
        """Return whether `resolve_pending` has anything to do."""
        return bool(self._executed) or any(top in sys.modules for top in self._pending)

    def resolve_pending(self, other_dependencies: Mapping[Dependency, str]) -> list[Path]:
        """Add the pending modules that are loaded to the dependencies. Return the files to track by path instead."""
        files = []
        for file in self._executed:
            self._record_imports_in_file(file)
        while loaded := [top for top in self._pending if top in sys.modules]:
            self._pending.difference_update(loaded)
            self._resolved.update(loaded)
            for name, path in _packages(loaded):
                files += self._resolve_module(name, path, other_dependencies)
        files += [file for file in self._executed if not any(map(file.is_relative_to, self._packages))]
        self._executed.clear()
        return files

    def _resolve_module(
        self, name: str, path: Path, other_dependencies: Mapping[Dependency, str]
    ) -> list[Path]:
        """Add one loaded module to the dependencies, and return those of its files to track by path.

        A module next to the task, or one that cannot be found again by name, is tracked only by its files.
        """
        module, files = sys.modules[name], []
        if is_library := is_in_library(path):
            for backend in _BACKEND_LIBRARIES.get(name, ()):
                self.record_import(backend)
        else:
            files = [
                Path(file)
                for inner in _modules_in(name)
                if (file := vars(sys.modules[inner]).get("__file__"))
            ]
            for file in files:
                self._record_imports_in_file(file)
        is_beside_task = str(path.parents[name.count(".")]) in self._import_roots and not is_library
        if is_beside_task or find_module_path(name, self._import_roots) != path:
            return files
        spec = vars(module).get("__spec__")
        if name not in _loaded or _loaded[name][0] is not spec:
            was_just_run = any(file.is_relative_to(path) for file in self._executed)
            own = {Dependency(DependencyKind.MODULE, name): fingerprints.module_fingerprint(name, path)}
            _loaded[name] = spec, own | dict(other_dependencies if was_just_run else {})
        self.dependencies |= _loaded[name][1]
        self._packages.append(path)
        # The project's own version follows its commits, and `history` blames no commit when a library changes.
        if is_library or not _share_a_checkout(path, self._task_folder):
            version = installed_version(name, path) or vars(module).get("__version__")
            if isinstance(version, str):
                self.versions[name] = version
        return [file for file in files if file.suffix == ".so"]

    def _record_imports_in_file(self, file: Path) -> None:
        if file.suffix == ".py":
            with suppress(OSError):
                self.record_imports_in(file.read_text("utf-8", "replace"))


def _share_a_checkout(one: Path, other: Path) -> bool:
    return (top := _checkout_of(one)) is not None and top == _checkout_of(other)


def _checkout_of(path: Path) -> Path | None:
    """Return the top of the git checkout that holds a path, or None."""
    path = path.resolve()
    return next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None)


def _modules_in(package: str) -> list[str]:
    """Return the names of a loaded package and of its loaded submodules."""
    loaded = sys.modules.copy().items()
    return [
        name
        for name, module in loaded
        if f"{name}.".startswith(f"{package}.") and hasattr(module, "__dict__")
    ]


def _packages(names: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """Yield each module's name and path. For a namespace such as `cuda`, yield its loaded subpackages."""
    for top in names:
        if path := module_path(sys.modules[top]):
            yield top, path
        else:
            yield from _packages([name for name in _modules_in(top) if name.rpartition(".")[0] == top])
