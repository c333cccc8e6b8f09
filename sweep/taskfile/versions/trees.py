"""A tree is one copy of a project's files: a checkout, or a commit that is extracted to a temporary folder."""

import filecmp
import itertools
import os
import shutil
import sys
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from sweep.model.versions import Commit
from sweep.paths import PACKAGE
from sweep.taskfile.loading.bundle import Bundle
from sweep.taskfile.tracking.libraries import find_module_path, is_in_library
from sweep.taskfile.versions.repository import GitError, Repository

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_PACKAGE_FOLDERS = (".", "src", "python")  # where a project keeps what it installs


class Tree:
    """A checkout, or a plain copy of one, as it is now."""

    commit: Commit | None = None

    def __init__(self, top: Path, repository: Repository | None = None) -> None:
        self.top = top
        self.repository = repository
        self.bundles: dict[object, Bundle] = {}  # of its tasks' versions, until `remove`

    def __str__(self) -> str:
        return str(self.top)

    @cached_property
    def files(self) -> list[str]:
        """The paths of the project's own files from `top`, without those that git ignores."""
        if not self.repository:
            return list(_walk(self.top))
        own = self.repository.list_files("--cached", "--recurse-submodules")
        others = self.repository.list_files("--others", "--exclude-standard")
        return [*own, *(name for name in others if not name.endswith("/"))]  # not a nested repository

    @cached_property
    def build_products(self) -> list[str]:
        """The paths of the files that git ignores, and of compiled libraries that it does not track."""
        if not self.repository or self.commit:
            return []
        ignored = self.repository.list_files("--others", "--ignored", "--exclude-standard")
        libraries = [name for name in self.repository.list_files("--others") if is_compiled(name)]
        return [name for name in {*ignored, *libraries} if not is_in_library(self.top / name)]

    @cached_property
    def missing_submodules(self) -> list[str]:
        return self.repository.empty_submodules() if self.repository else []

    @cached_property
    def modules(self) -> dict[str, set[str]]:
        """Map the last part of each module's or package's name to the paths of all that have it."""
        found = defaultdict(set)
        for path in (PurePosixPath(name) for name in self.files if name.endswith(".py")):
            module = path.parent if path.stem == "__init__" else path
            found[module.stem].add(str(module))
        return dict(found)

    @cached_property
    def packages(self) -> dict[str, str]:
        """Map each top-level package or module that an installer would take from this tree to its path."""
        paths = list(map(PurePosixPath, self.files))
        projects = {PurePosixPath(), *(path.parent for path in paths if path.name in _PROJECT_FILES)}
        folders = {project / name for project in projects for name in _PACKAGE_FOLDERS}
        modules = map(PurePosixPath, sorted(itertools.chain(*self.modules.values())))
        return {path.stem: str(path) for path in modules if path.parent in folders and path.stem != "sweep"}

    def import_folders(self) -> list[Path]:
        """Return the tree's folders that this process imports from, through `sys.path` or an editable install."""
        inits = {path.parent for path in map(PurePosixPath, self.files) if path.name == "__init__.py"}
        names = {*self.packages, *(folder.name for folder in inits if folder.parent not in inits)} - {"sweep"}
        found = (find_module_path(name, []) for name in sorted(names) if name.isidentifier())
        folders = [*map(Path, sys.path), *(path.parent for path in found if path)]
        return [
            folder
            for folder in dict.fromkeys(map(Path.resolve, folders))
            if folder.is_relative_to(self.top)
            and folder.is_dir()
            and not (is_in_library(folder / "_") or folder.is_relative_to(PACKAGE))
        ]

    def relative(self, path: str | Path) -> str | None:
        """Return a path from `top`, or None if it is outside the tree."""
        real = Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        real = real if real.is_relative_to(self.top) else real.resolve()
        return str(real.relative_to(self.top)) if real.is_relative_to(self.top) else None

    def first_difference(self, other: "Tree", names: list[str]) -> str | None:
        """Return the first of these files that the trees do not both hold with the same content, or None."""

        def differs(name: str) -> bool:
            own, theirs = self.top / name, other.top / name
            if own.is_file() and theirs.is_file():
                return not filecmp.cmp(own, theirs, shallow=False)
            return own.is_file() != theirs.is_file()

        return next(filter(differs, sorted(set(names))), None)

    def extract(self) -> None:
        """Put the tree's files on disk, unless they are there."""

    def remove(self) -> None:
        """Free the disk space and memory that a commit takes, until it is needed again."""


class CommitTree(Tree):
    """The files of a commit. They are deleted when this object is, or when the process ends."""

    commit: Commit
    repository: Repository

    def __init__(self, repository: Repository, commit: Commit) -> None:
        self.repository, self.commit, self.bundles = repository, commit, {}
        self._extracted: tuple[list[str], list[str]] | None = None

    def __str__(self) -> str:
        return f"commit {self.commit}"

    @cached_property
    def top(self) -> Path:  # type: ignore[override]
        scratch = Path(tempfile.mkdtemp(prefix=f"sweep-{self.commit}-")).resolve()
        weakref.finalize(self, _remove_in_process, scratch, os.getpid())
        return scratch / self.repository.top.name

    @property
    def files(self) -> list[str]:
        return self._listing()[0]

    @property
    def missing_submodules(self) -> list[str]:
        return self._listing()[1]

    def import_folders(self) -> list[Path]:
        return []

    def extract(self) -> None:
        self._listing()

    def remove(self) -> None:
        if self._extracted:
            shutil.rmtree(self.top, ignore_errors=True)
        self._extracted, self.bundles = None, {}

    def _listing(self) -> tuple[list[str], list[str]]:
        if not self._extracted:
            try:
                self._extracted = self.repository.extract(self.commit.hash, self.top)
            except GitError as error:
                raise GitError(f"cannot extract {self} to {self.top}: {error}") from error
        return self._extracted


def is_compiled(name: str | Path) -> bool:
    """Return whether a file's name is that of a shared library or of compiled GPU code."""
    return not {".so", ".cubin", ".fatbin"}.isdisjoint(Path(name).suffixes)


def two_checkouts(one: Path, other: Path) -> tuple[Tree, Tree] | None:
    """Return the trees of two task files that lie in two copies of one project, or else None.

    The copies are two repositories with a module in common, or they hold the task's file at the same path.
    """
    one, other = (path.parent.resolve() / path.name for path in (one, other))
    if one == other or is_in_library(one) or is_in_library(other):
        return None
    depth = len(list(itertools.takewhile(bool, map(str.__eq__, one.parts[::-1], other.parts[::-1]))))
    first, second = _checkout(one), _checkout(other)
    if first and second and first.top != second.top:
        common = set(first.files).intersection(second.files)
        if depth or any(name.endswith(".py") and os.path.basename(name) != "setup.py" for name in common):
            return first, second
    # The folders above a project may happen to have the same names too.
    if one.is_relative_to(top := first.top if first else Path.cwd()):
        depth = min(depth, len(one.relative_to(top).parts))
    if not depth:
        return None
    own, theirs = one.parents[depth - 1], other.parents[depth - 1]
    return (
        first if first and first.top == own else Tree(own),
        second if second and second.top == theirs else Tree(theirs),
    )


def _checkout(path: Path) -> Tree | None:
    with suppress(GitError):
        repository = Repository.holding(path)
        return Tree(repository.top, repository)
    return None


def _walk(top: Path) -> Iterator[str]:
    """Yield the paths of a folder's files, skipping hidden folders, virtual environments and runs."""
    for folder, inner, names in os.walk(top):
        inner[:] = [
            name
            for name in inner
            if not name.startswith((".", "__"))
            and not any(os.path.exists(Path(folder, name, mark)) for mark in ("pyvenv.cfg", "plan.arrow"))
        ]
        yield from (os.path.relpath(os.path.join(folder, name), top) for name in names)


def _remove_in_process(folder: Path, pid: int) -> None:
    if os.getpid() == pid:  # not in a fork that exits
        shutil.rmtree(folder, ignore_errors=True)
