"""Find the files that a CUDA source may include, without a compiler. It may find too many, but never too few."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_NAME = r"""(?P<name>"[^"\n]+"|<[^>\n]+>)"""
INCLUDE_LINE = re.compile(rf"^[ \t]*#[ \t]*include[ \t]*{_NAME}", re.MULTILINE)
_INCLUDED_NAME = re.compile(rf"include[ \t]*\(?[ \t]*{_NAME}")  # __has_include too
# The line may end inside a Python string, since a task's modules are searched too.
_MACRO_INCLUDE = re.compile(r"""#[ \t]*include[ \t]+\w+[ \t]*(\(|/[/*]|\\n|["']|$)""", re.MULTILINE)
_FILE_NAME = re.compile(r"""(?<=["<])[^"<>\n]+(?=[">])|[\w./-]+\.\w+""")
_FOLDER_OPTION = re.compile(r"^(-I|--include-path|-isystem|--system-include)[=\n]?(.+)$", re.MULTILINE)
_HEADER_SUFFIXES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".def")
_LIBRARIES = ("cub/", "thrust/", "cuda/", "cutlass/", "cute/")
MAX_FOLDERS_SEARCHED = 200


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def included_files(text: str, folders: Iterable[Path]) -> list[Path]:
    """Return the files in `folders` that `text` includes, directly or not.

    An `#include MACRO` counts as including every header there. The source hashes of stored runs cover
    these files, so a change to the result would make those runs stale.
    """
    found: dict[Path, None] = {}
    search = list(folders)
    pending = [(text, search)]
    while pending:
        text, search_path = pending.pop()
        paths = list(_headers_under(search_path)) if _MACRO_INCLUDE.search(text) else []
        for name in INCLUDE_LINE.findall(text):
            paths += [
                directory / name[1:-1] for directory in search_path if os.path.isfile(directory / name[1:-1])
            ][:1]
        for path in map(_absolute, paths):
            if path not in found:
                found[path] = None
                pending.append((read_source(path), [path.parent, *search]))
    return list(found)


class Headers:
    """The headers that `text` may include, from the source's folders and those that `options` name.

    texts: the content of every file found.
    own: the task's own headers, which see its macros. The others belong to libraries.
    targets: the file, if found, for each includer (None for `text`) and name with its quotes or brackets.
    needs_originals: whether the compiler may read more than the `own` files from the task's folders.
    """

    def __init__(
        self,
        text: str,
        source_folders: Sequence[Path],
        options: Sequence[str] = (),
        macros: Iterable[str] = (),
    ) -> None:
        named = [(flag, _absolute(folder)) for flag, folder in _FOLDER_OPTION.findall("\n".join(options))]
        own = [folder for flag, folder in named if "system" not in flag and not _is_system_folder(folder)]
        self.folders = [*own, *map(_absolute, source_folders)]
        on_path = [_absolute(folder) for folder in os.environ.get("CPATH", "").split(os.pathsep) if folder]
        self._library_folders = [*(folder for _, folder in named if folder not in own), *on_path]
        self.texts: dict[Path, str] = {}
        self.own: dict[Path, None] = {}
        self.targets: dict[tuple[Path | None, str], Path | None] = {}
        self._macro_values = "\n".join([*macros, *options])
        self._macro_includers: list[Path] = []
        self._has_macro_include = False
        self._pending: list[tuple[Path | None, str]] = [(None, text)]
        for option in options:  # such as a header to include first, or another file to link
            name = option.rpartition("=")[2]
            self._add(_absolute(name) if os.path.isfile(name) else self._find(name, None), is_own=False)
        self._scan_pending()
        if self._has_macro_include:
            self._add_macro_candidates(text)
            self._scan_pending()
        self.needs_originals = self._has_macro_include or len(self.own) < len(self.texts)

    def _scan_pending(self) -> None:
        while self._pending:
            self._scan(*self._pending.pop())

    def _scan(self, includer: Path | None, text: str) -> None:
        """Resolve each include in `text`, and queue the files found."""
        is_own = includer is None or includer in self.own
        if is_own and _MACRO_INCLUDE.search(text):
            self._has_macro_include = True
            self._macro_includers += [includer.parent] if includer else []
        for name in _INCLUDED_NAME.findall(text):
            path = self.targets[includer, name] = self._find(name[1:-1], includer if name[0] == '"' else None)
            self._add(path, is_own and not self._is_library(name[1:-1], path))

    def _add(self, path: Path | None, is_own: bool) -> None:
        """Read a header that has not been seen yet, and queue it for scanning."""
        if path and path not in self.texts:
            self.texts[path] = read_source(path) if is_own else path.read_bytes().decode("latin-1")
            if is_own:
                self.own[path] = None
            self._pending.append((path, self.texts[path]))

    def _find(self, name: str, includer: Path | None) -> Path | None:
        """Return the first file of this name on the include path, or None."""
        search_path = [*([includer.parent] if includer else []), *self.folders, *self._library_folders]
        paths = (
            [name] if os.path.isabs(name) else (os.path.join(directory, name) for directory in search_path)
        )
        return next((_absolute(path) for path in paths if os.path.isfile(path)), None)

    def _is_library(self, name: str, path: Path | None) -> bool:
        """Return whether an include names a library's header rather than one of the task's."""
        if path is None or any(map(path.is_relative_to, self._library_folders)):
            return True
        # A task may have a folder of its own named cuda; the library of that name has cuda/std.
        top = path.parents[name.count("/") - 1] if name.startswith(_LIBRARIES) else None
        return top is not None and (top.name != "cuda" or (top / "std").is_dir())

    def _add_macro_candidates(self, text: str) -> None:
        """Add every file that an `#include MACRO` could name."""
        folders = list(dict.fromkeys([*self.folders, *self._macro_includers]))
        for path in _headers_under(folders):
            self._add(path, is_own=True)
        definitions = re.findall(
            r"#[ \t]*define(.*)", "\n".join([text, *map(self.texts.__getitem__, self.own)])
        )
        for name in _FILE_NAME.findall("\n".join([self._macro_values, *definitions])):
            for folder in folders or [Path()]:
                if os.path.isfile(folder / name):
                    self._add(_absolute(folder / name), is_own=True)


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))


def _is_system_folder(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("cuda_runtime.h", "stdio.h"))


def _headers_under(folders: list[Path]) -> Iterator[Path]:
    """Yield the readable headers in these folder trees, skipping libraries, virtual environments and runs."""
    for top in folders:
        for folder, inner, names in itertools.islice(os.walk(top), MAX_FOLDERS_SEARCHED):
            inner[:] = sorted(
                name
                for name in inner
                if not name.startswith((".", "__"))
                and f"{name}/" not in _LIBRARIES
                and not any(os.path.exists(Path(folder, name, mark)) for mark in ("pyvenv.cfg", "parts"))
            )
            paths = (Path(folder, name) for name in sorted(names) if name.endswith(_HEADER_SUFFIXES))
            yield from (path for path in paths if os.access(path, os.R_OK))
