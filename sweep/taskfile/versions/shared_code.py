"""Explain why a side did not run its own tree's code: it used another tree's, or git could not supply a file."""

import filecmp
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sweep.model.versions import Sources
from sweep.taskfile.loading.discovery import is_code
from sweep.taskfile.versions.task_version import TaskVersion
from sweep.taskfile.versions.trees import Tree, is_compiled

_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_NATIVE_SUFFIXES = (*_COMPILED_SUFFIXES, ".h", ".hh", ".hpp", ".cuh", ".inl", ".inc", ".pyx", ".rs")
# The C runtime's own files, which every program has, are left out.
_SOURCE_SYMBOLS = re.compile(
    rb"\0(?!crt|abi-note|elf-init|init\.c|static-reloc)([\w.+-]+\.(?:c|cc|cpp|cxx|cu))(?=\0)"
)
_BUILD_FILES = ("setup.py", "CMakeLists.txt", "Makefile", "meson.build", "pyproject.toml")
_BUILD_REMEDY = "build it inside the task, or build that commit in a worktree and name it with baseline.task="


def shared_code(version: TaskVersion, sources: Sources, other: Tree) -> str | None:
    """Say what a side used from outside its tree that differs between that tree and `other`, or return None."""
    tree = version.tree
    if tree is other:
        return None
    for path in sources["files"]:
        if version.path_in_tree(path) is None and (name := other.relative(path)) not in (None, "."):
            assert name
            if reason := _foreign_file(version, other, name):
                return reason
    for module, path in sources["modules"].items():
        if changed := _changed_in_package(tree, other, module, Path(path)):
            return (
                f"{tree} used the module {module} in {path}, although {changed} differs between the trees; "
                "install the project with `pip install -e`, or put its folder on PYTHONPATH"
            )
    outside = [path for path in (*sources["files"], *sources["modules"].values()) if is_compiled(path)]
    for path in (*outside, *sources["programs"]):
        is_prebuilt = version.path_in_tree(path) is None and path not in sources["built"]
        if is_prebuilt and (changed := _changed_source_of(Path(path), tree, other)):
            kind = "library" if is_compiled(path) else "program"
            return (
                f"{tree} used the {kind} {path}, although {changed} differs between the trees; "
                "build it inside each tree"
            )
    return None


def unavailable(version: TaskVersion, wanted: Iterable[str]) -> str | None:
    """Name the first of these paths that the version's tree lacks because git could not supply it, or None."""
    tree = version.tree
    for name in sorted(wanted):
        if os.path.exists(tree.top / name):
            continue
        for submodule in tree.missing_submodules:
            if Path(name).is_relative_to(submodule):
                return missing_submodule(tree, submodule)
        if is_compiled(name) and _stem(name) in version.words and name in version.other.build_products:
            return _missing_product(tree, name)
    return None


def failure_hints(version: TaskVersion, error: str) -> Iterator[str]:
    """Yield the files that git could not supply and that may have caused an error of this version."""
    names, words = set(re.findall(r"[\w.+-]+", error)), set(re.findall(r"\w+", error))
    products = (
        name
        for name in sorted(version.other.build_products)
        if os.path.basename(name) in names
        or ("ImportError" in error or "ModuleNotFoundError" in error)
        * is_code(Path(name))
        * (_stem(name) in words)
    )
    if product := next((name for name in products if not os.path.exists(version.tree.top / name)), None):
        yield _missing_product(version.tree, product)
    elif missing := version.tree.missing_submodules:
        likeliest = max(missing, key=lambda path: os.path.basename(path) in {*version.words, *names})
        yield missing_submodule(version.tree, likeliest)


def missing_submodule(tree: Tree, path: str) -> str:
    return (
        f"the submodule {path} is missing from {tree}; "
        "run `git submodule update --init --recursive`, and fetch its history"
    )


def _missing_product(tree: Tree, name: str) -> str:
    return f"{tree} lacks {name}, a build product that git does not hold; {_BUILD_REMEDY}"


def _foreign_file(version: TaskVersion, other: Tree, name: str) -> str | None:
    """Say why the side must not use this file or package of the other tree, or return None if it may."""
    tree = version.tree
    if not os.path.exists(tree.top / name):
        is_code_file = is_code(Path(name)) or is_compiled(name) or (other.top / name).is_dir()
        if not (tree.repository and is_code_file):  # a partial copy, or data that only one tree has
            return None
        if name in other.build_products:
            return _missing_product(tree, name)
    elif not tree.first_difference(other, [name, *_under(name, tree.files), *_under(name, other.files)]):
        return None
    return (
        f"{tree} used {other.top / name}, which differs between the trees; "
        "name it by a path from the task's file or from the working folder"
    )


def _changed_in_package(tree: Tree, other: Tree, module: str, installed: Path) -> str | None:
    """Return a source file that differs between the trees, if the installed module is a copy of theirs."""
    top = module.partition(".")[0]
    folders = {one.packages[top] for one in (tree, other) if top in one.packages}
    # A namespace package or an unusual layout is recognised by its content.
    last = module.rpartition(".")[2]
    namesakes = tree.modules.get(last, set()) & other.modules.get(last, set())
    folders |= {name for name in namesakes for one in (tree, other) if _is_copy(installed, one.top / name)}
    if not folders or tree.relative(installed) in folders:
        return None
    names = [name for one in (tree, other) for folder in folders for name in _under(folder, one.files)]
    has_extension = installed.is_dir() and any(installed.rglob("*.so"))
    return tree.first_difference(other, [*folders, *names, *(_native(tree, other) if has_extension else ())])


def _is_copy(installed: Path, source: Path) -> bool:
    """Return whether an installed module, or any file of an installed package, has the code of its source."""
    files = source.rglob("*.py") if source.is_dir() else [source]
    copies = ((file, installed / file.relative_to(source)) for file in files if file.is_file())
    return any(
        copy.is_file() and copy.stat().st_size and filecmp.cmp(file, copy, shallow=False)
        for file, copy in copies
    )


def _changed_source_of(binary: Path, tree: Tree, other: Tree) -> str | None:
    """Return a C or CUDA file that differs between the trees, if a library or program seems to be built from them."""
    native = _native(tree, other)
    if not (changed := tree.first_difference(other, native)):
        return None
    sources = {os.fsencode(os.path.basename(name)) for name in native if name.endswith(_COMPILED_SUFFIXES)}
    with suppress(OSError):
        if _is_library_of(binary, sources, other) if is_compiled(binary) else _is_program_of(binary, sources):
            return changed
    return None


def _is_library_of(library: Path, sources: set[bytes], tree: Tree) -> bool:
    """Return whether the tree's build files name a library, or its symbol table names one of the source files."""
    build_files = (tree.top / name for name in tree.files if os.path.basename(name) in _BUILD_FILES)
    stem = re.escape(os.fsencode(_stem(library.name).removeprefix("lib")))
    if any(re.search(rb"(\b|\blib)%s\b" % stem, path.read_bytes()) for path in build_files):
        return True
    content = library.read_bytes()
    return any(name + b"\0" in content for name in sources)


def _is_program_of(program: Path, sources: set[bytes]) -> bool:
    """Return whether at least half of the source files in a program's symbol table are among `sources`."""
    # One match is not enough, since unrelated programs share file names such as main.c.
    named = set(_SOURCE_SYMBOLS.findall(program.read_bytes()))
    return bool(named) and 2 * len(named & sources) >= len(named)


def _native(*trees: Tree) -> list[str]:
    return [name for tree in trees for name in tree.files if name.endswith(_NATIVE_SUFFIXES)]


def _under(folder: str, names: Collection[str]) -> list[str]:
    return [name for name in names if name.startswith(f"{folder}/")]


def _stem(name: str) -> str:
    """Return a file's name up to its first dot, which for an extension is the module's name."""
    return os.path.basename(name).partition(".")[0]
