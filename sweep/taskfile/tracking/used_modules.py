"""The modules that a task's code imports, itself or through the user's other modules."""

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
_ALWAYS = ("numpy", "cupy")
_BEHIND = {"torch": ("triton",), "jax": ("jaxlib",)}

# A process keeps a module, and what that read as it was imported, whatever becomes of the files.
# By name: its spec, which a reload replaces, and those things.
_loaded: dict[str, tuple[object, dict[Dependency, str]]] = {}


def unload_changed_modules() -> None:
    """Let this process import the user's modules anew once one has changed. All go, as they may hold each other."""
    held = {
        name: dependencies
        for name, (spec, dependencies) in _loaded.items()
        if (place := module_path(sys.modules.get(name)))
        and vars(sys.modules[name]).get("__spec__") is spec
        and not is_in_library(place)
    }
    used = [
        (dependency, state) for dependencies in held.values() for dependency, state in dependencies.items()
    ]
    _, now = fingerprints.current_fingerprints([(*dependency, ()) for dependency, _ in used])
    if now != [state for _, state in used]:
        for name in held:
            for inner in _modules_in(name):
                del sys.modules[inner]


class UsedModules:
    def __init__(self, import_roots: Sequence[str]) -> None:
        """`import_roots` may grow meanwhile."""
        self.dependencies: dict[Dependency, str] = {}
        self.versions: dict[str, str] = {}
        self._import_roots = import_roots
        self._wanted = set(_ALWAYS)  # top-level names, which count once they are loaded
        self._counted = {"sweep", "__main__", *sys.stdlib_module_names}
        self._executed: dict[Path, None] = {}
        self._packages: list[Path] = []

    def record_import(self, name: str) -> None:
        if (top := name.partition(".")[0]) not in self._counted:
            self._wanted.add(top)

    def record_imports_in(self, source: str) -> None:
        for origin, names in _IMPORTS.findall(source):
            for name in (origin or names).split(","):
                self.record_import(name.strip().partition(" ")[0])
        if "import_module" in source or "__import__" in source:  # which leave no trace of a loaded module
            for name in (*_QUOTED_NAMES.findall(source), *_loaded):
                self.record_import(name)

    def record_loaded(self, name: str, place: Path) -> None:
        """Hear of a module that was loaded by whatever means. What libraries load for themselves does not count."""
        if not is_in_library(place) and find_module_path(name, self._import_roots) == place:
            self.record_import(name)

    def record_executed(self, file: Path) -> None:
        """Hear of a file of the user's that was run, which need not have become a module."""
        self._executed[file] = None

    def has_pending(self) -> bool:
        return bool(self._executed) or any(top in sys.modules for top in self._wanted)

    def resolve_pending(self, read_meanwhile: Mapping[Dependency, str]) -> list[Path]:
        """Count the wanted modules that are loaded. Returns the files of those that only a path can find."""
        files = []
        for file in self._executed:
            self._want_imports_in(file)
        while loaded := [top for top in self._wanted if top in sys.modules]:
            self._wanted.difference_update(loaded)
            self._counted.update(loaded)
            for name, place in _packages(loaded):
                files += self._count(name, place, read_meanwhile)
        files += [file for file in self._executed if not any(map(file.is_relative_to, self._packages))]
        self._executed.clear()
        return files

    def _count(self, name: str, place: Path, read_meanwhile: Mapping[Dependency, str]) -> list[Path]:
        module, files = sys.modules[name], []
        if is_library := is_in_library(place):
            for behind in _BEHIND.get(name, ()):
                self.record_import(behind)
        else:
            files = [
                Path(file)
                for inner in _modules_in(name)
                if (file := vars(sys.modules[inner]).get("__file__"))
            ]
            for file in files:
                self._want_imports_in(file)
        is_beside_task = str(place.parents[name.count(".")]) in self._import_roots and not is_library
        if is_beside_task or find_module_path(name, self._import_roots) != place:
            return files
        spec = vars(module).get("__spec__")
        if name not in _loaded or _loaded[name][0] is not spec:
            was_just_run = any(file.is_relative_to(place) for file in self._executed)
            own = {Dependency(DependencyKind.MODULE, name): fingerprints.module_fingerprint(name, place)}
            _loaded[name] = spec, own | dict(read_meanwhile if was_just_run else {})
        self.dependencies |= _loaded[name][1]
        self._packages.append(place)
        if isinstance(version := installed_version(name, place) or vars(module).get("__version__"), str):
            self.versions[name] = version
        return [file for file in files if file.suffix == ".so"]

    def _want_imports_in(self, file: Path) -> None:
        if file.suffix == ".py":
            with suppress(OSError):
                self.record_imports_in(file.read_text("utf-8", "replace"))


def _modules_in(package: str) -> list[str]:
    loaded = sys.modules.copy().items()
    return [
        name
        for name, module in loaded
        if f"{name}.".startswith(f"{package}.") and hasattr(module, "__dict__")
    ]


def _packages(tops: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """Give each module's place. A namespace, such as `cuda`, stands for what is loaded from it."""
    for top in tops:
        if place := module_path(sys.modules[top]):
            yield top, place
        else:
            yield from _packages([name for name in _modules_in(top) if name.rpartition(".")[0] == top])
