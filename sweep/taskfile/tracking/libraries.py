"""Locate modules, and find out which of them are installed libraries and at what version."""

import functools
import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def module_path(module: object) -> Path | None:
    """Return a loaded module's file, or a package's folder. Return None for a built-in or namespace module."""
    file = getattr(module, "__dict__", {}).get("__file__")  # not getattr, which would load a lazy module
    return _file_or_package(file) if isinstance(file, str) else None


def _file_or_package(file: str) -> Path:
    """Return a module file's absolute path, or its folder if it is a package's `__init__`."""
    path = Path(os.path.abspath(file))
    return path.parent if path.name.startswith("__init__.") else path


def find_module_path(name: str, import_roots: Sequence[str]) -> Path | None:
    """Find where a fresh process would import `name` from, without importing anything."""
    top, *inner = name.split(".")
    finders = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    specs = [
        spec
        for spec in (PathFinder.find_spec(top, list(import_roots)), next(filter(None, finders), None))
        if spec
    ]
    if not inner:
        return next(
            (_file_or_package(spec.origin) for spec in specs if spec.has_location and spec.origin), None
        )
    stems = (Path(folder, *inner) for spec in specs for folder in spec.submodule_search_locations or ())
    files = (f"{stem}{end}" for stem in stems for end in ("/__init__.py", *all_suffixes()))
    return next(map(_file_or_package, filter(os.path.isfile, files)), None)


def installed_version(name: str, path: Path) -> str | None:
    """Return the version of the distribution that installed the module `name` at `path`, or None."""
    folder = path.parents[name.count(".")]
    listed = re.compile(rf"^{re.escape(str(path.relative_to(folder)))}[/,]", re.MULTILINE)
    own_name = name.replace(".", "_").casefold()
    # Most distributions are named after their module, so trying those first saves reading other file lists.
    for info in sorted(
        folder.glob("*.dist-info"), key=lambda info: not info.name.casefold().startswith(own_name)
    ):
        distribution, _, version = info.stem.partition("-")
        record = info / "RECORD"
        if (
            listed.search(record.read_text("utf-8"))
            if record.is_file()
            else distribution.casefold() == own_name
        ):
            return version
    return None


@functools.lru_cache(maxsize=4096)
def is_in_library(path: Path) -> bool:
    """Return whether a file belongs to Python or to an installed package."""
    if _INSTALL_FOLDERS.intersection(path.parts) or path.is_relative_to(_STANDARD_LIBRARY):
        return True
    for folder in map(Path, filter(None, sys.path)):  # as after `pip install --target`
        if folder in path.parents:
            return _is_installed(folder / path.relative_to(folder).parts[0])
    return False


@functools.lru_cache(maxsize=4096)
def _is_installed(path: Path) -> bool:
    return installed_version(path.name.partition(".")[0], path) is not None
