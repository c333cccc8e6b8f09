"""A task as one tree has it, with the working folder and the import folders moved into that tree."""

import os
import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from sweep.api.axes import REQUIRED
from sweep.model.hashing import short_hash
from sweep.model.identity import commit_source_hash
from sweep.model.versions import PROCESS_WIDE, Commit, Sources, VersionRequest
from sweep.taskfile.loading.bundle import Bundle, code_files, helper_names, make_bundle, source_hash
from sweep.taskfile.loading.discovery import discover_files
from sweep.taskfile.loading.lookup import FoundTask, TaskLocation, import_task
from sweep.taskfile.versions.library_patches import patches_library
from sweep.taskfile.versions.trees import Tree, is_compiled

_CUPY_WITH_HEADERS = (
    re.compile(rb"\b(RawKernel|RawModule|ElementwiseKernel|ReductionKernel)\("),
    re.compile(rb"""["'](-I|--include-path)|#include\s*\\?"\S"""),
)
_DOCS = (".md", ".rst")
_LIST_FOLDERS = ("glob", "rglob", "iglob", "iterdir", "listdir", "scandir", "walk", "iter_modules")


class TaskVersion:
    """One task file in one tree.

    `location` is where the user named it. Each of its folders that lies in the checkout `other` is replaced with
    the same folder of `tree`. For the working tree itself, the two may be one.
    """

    def __init__(self, location: TaskLocation, tree: Tree, other: Tree) -> None:
        self.location = location
        self.tree = tree
        self.other = other
        # The version that the driver imported. It gives the axes, so this one need not be imported there.
        self.reference: tuple[TaskVersion, FoundTask] | None = None
        self.is_in_range = False  # whether `git=A..B` chose it
        self._used: set[str] = set()  # the paths in the tree that its points have used so far
        self._reported: set[str] = set()  # the same, as the workers name them
        self._has_run_programs = False
        self._is_unchanged: dict[Hashable, bool] = {}  # by an earlier version and how much is known of it
        self._named: tuple[set[str], set[str]] | None = None  # the paths and words of its code, once known

    @property
    def commit(self) -> Commit | None:
        return self.tree.commit

    @cached_property
    def entry(self) -> Path:
        return self._moved(self.location.path)

    @property
    def exists(self) -> bool:
        self.tree.extract()
        return self.entry.is_file()

    @property
    def bundle(self) -> Bundle:
        """The task's files in this tree, found without importing them. It is empty if the task's file is absent."""
        if self not in self.tree.bundles:
            bundle = self.tree.bundles[self] = self._make_bundle()
            paths = map(self.path_in_tree, (str(self.entry), *bundle["files"]))
            sources = (text for path, text in code_files(bundle).items() if not is_compiled(path))
            words = re.findall(r"\w+", b"\n".join(sources).decode(errors="replace"))
            self._named = set(filter(None, paths)), set(words)
        return self.tree.bundles[self]

    @property
    def words(self) -> set[str]:
        """The identifiers and other words in the task's code."""
        return self._named[1] if self.bundle and self._named else set()

    @cached_property
    def needs_own_process(self) -> bool:
        """Whether the task seems to load or patch a library, to register an operator, or to need its own cache."""
        own = {name.partition(".")[0] for name in helper_names(self.bundle)}
        return self._needs_own_cupy_cache or any(
            ".so" in path.suffixes
            or (path.suffix == ".py" and (PROCESS_WIDE.search(content) or patches_library(content, own)))
            for path, content in code_files(self.bundle).items()
        )

    @cached_property
    def _needs_own_cupy_cache(self) -> bool:
        """Whether the task seems to give CuPy a folder of headers. CuPy's cache ignores what a header holds."""
        code = [content for path, content in code_files(self.bundle).items() if path.suffix == ".py"]
        return all(any(map(pattern.search, code)) for pattern in _CUPY_WITH_HEADERS)

    def import_here(self) -> FoundTask:
        """Import this version on the driver, and make it its own reference."""
        bundle = self.bundle
        roots, cwd = list(map(Path, bundle["import_roots"])), Path(bundle["cwd"])
        found = import_task(TaskLocation(self.entry, self.location.name, roots, cwd), helper_names(bundle))
        return self.refer_to(self, found)

    def refer_to(self, version: "TaskVersion", found: FoundTask) -> FoundTask:
        """Take the task's axes from `found`, the import of `version`. Return it with this version's files."""
        self.reference = (version, found)
        self.tree.bundles.pop(self, None)
        for name in ("needs_own_process", "_needs_own_cupy_cache"):
            vars(self).pop(name, None)
        found = replace(found, versioned_path=self.location.path, is_from_commit=bool(self.commit))
        if self.commit:  # it is not extracted until a job needs it
            return replace(found, source_hash=commit_source_hash(self.commit.hash))
        return replace(found, bundle=self.bundle, source_hash=source_hash(self.bundle))

    @property
    def key(self) -> str:
        return short_hash([os.fsdecode(self.entry), self.location.name])

    def request(self) -> VersionRequest:
        assert self.reference
        axes = self.reference[1].task.axes
        return VersionRequest(
            name=str(self.tree),
            bundle=self.bundle,
            top=str(self.tree.top),
            other_top=str(self.other.top),
            is_commit=bool(self.commit),
            is_named=bool(self.location.name),
            needs_own_process=self.needs_own_process,
            needs_own_cupy_cache=self._needs_own_cupy_cache,
            defaults={name: axis.default for name, axis in axes.items() if axis.default is not REQUIRED},
        )

    def record_use(self, sources: Sources) -> None:
        """Remember what one of this version's points has used."""
        for path in set(sources["files"]) - self._reported:
            self._reported.add(path)
            self._used.update(filter(None, map(self.path_in_tree, (path, os.path.realpath(path)))))
        self._has_run_programs |= sources["has_run_programs"]

    def is_unchanged_since(self, earlier: "TaskVersion") -> bool:
        """Return whether nothing that an earlier commit's task is known to use differs in this commit.

        Until that commit has been extracted, the reference's files stand for its own.
        """
        known = (earlier, earlier._named is None, len(earlier._used), earlier._has_run_programs)
        if known not in self._is_unchanged:
            self._is_unchanged[known] = self._compare_with(earlier)
        return self._is_unchanged[known]

    def _compare_with(self, earlier: "TaskVersion") -> bool:
        if not (self.commit and earlier.commit and self.tree.repository and self.reference):
            return False
        paths, words = earlier._named or self.reference[0]._named or (set(), set())
        used = {part for path in (*paths, *earlier._used) for part in map(str, (path, *Path(path).parents))}
        for name, is_added in self.tree.repository.changes(earlier.commit.hash, self.commit.hash).items():
            path = Path(name)
            # A failed import, a test for a file's existence and a read from C code are not recorded.
            folders = (
                path.parent.parts if is_added and path.suffix not in (".py", *_DOCS) else [path.parent.name]
            )
            is_named = (is_added or path.suffix != ".py") and not words.isdisjoint([path.stem, *folders])
            # What another program read, such as a compiler, is unknown, and so is the folder that was listed.
            is_unknown = earlier._has_run_programs or (is_added and not words.isdisjoint(_LIST_FOLDERS))
            if name in used or is_named or (is_unknown and path.suffix not in _DOCS):
                return False
        return True

    def with_short_paths(self, text: str) -> str:
        """Replace the temporary folder of a commit in `text` with the commit's hash."""
        return text.replace(f"{self.tree.top}/", f"{self.commit}:") if self.commit else text

    def path_in_tree(self, path: str | Path) -> str | None:
        """Return a path from the tree's top, or None if it is outside the tree or in the other checkout."""
        own, others = self.tree.relative(path), self.other.relative(path)
        is_nested = (
            others is not None and own is not None and len(self.other.top.parts) > len(self.tree.top.parts)
        )
        return None if is_nested else own

    def _moved(self, path: Path) -> Path:
        """Return the counterpart in this tree of a path in the other checkout. Any other path stays."""
        relative = self.other.relative(path)
        return path if relative is None or self.path_in_tree(path) is not None else self.tree.top / relative

    def _make_bundle(self) -> Bundle:
        folders = [*self.location.import_roots, *self.other.import_folders(), *self.tree.import_folders()]
        modules = [self.entry] if self.exists else []
        attribute, cwd = self.location.name or "", self._moved(self.location.cwd)
        if self.reference:
            imported = self.reference[1].bundle
            attribute = attribute or imported["attribute"]
            folders += self._counterparts(imported["import_roots"])
            # The import also found the modules that are named only at run time.
            known = filter(os.path.isfile, self._counterparts(imported["files"]))
            modules += [path for path in known if modules]
        roots = list(dict.fromkeys(map(self._moved, folders)))
        if self.commit:
            cwd.mkdir(parents=True, exist_ok=True)
        elif not cwd.is_dir() or (not self.tree.repository and self._needs_other_checkout(modules, roots)):
            cwd, roots = self.location.cwd, list(dict.fromkeys([*roots, *self.location.import_roots]))
        bundle = make_bundle(self.entry, attribute, modules, roots)
        bundle["cwd"], bundle["is_other_tree"] = str(cwd), self.tree is not self.other
        return bundle

    def _counterparts(self, paths: Iterable[str]) -> list[Path]:
        """Move the reference's paths into this tree. Those outside its tree stay."""
        assert self.reference
        relative = {path: self.reference[0].path_in_tree(path) for path in paths}
        return [
            Path(path) if name is None or self.reference[0] is self else self.tree.top / name
            for path, name in relative.items()
        ]

    def _needs_other_checkout(self, modules: list[Path], roots: list[Path]) -> bool:
        """Return whether this is a copy of only some files, which takes the rest from the working folder."""
        found = discover_files(modules, [*roots, *self.location.import_roots], {})
        return any(self._moved(path) != path and not self._moved(path).exists() for path in found)
