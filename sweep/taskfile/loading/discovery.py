"""Find the files that a task's source refers to: helper modules, CUDA files, and data named in strings."""

import ast
import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from sweep.device.compiler.cuda_source import included_files, read_source

CUDA_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".inl", ".ptx", ".cubin", ".fatbin")
MAX_FOLDERS_SEARCHED = 200


def is_code(path: Path) -> bool:
    """Return whether the suffix is that of Python, CUDA or a shared library, rather than of data."""
    return path.suffix.lower() in (".py", ".so", *CUDA_SUFFIXES)


def discover_files(
    modules: Iterable[Path], import_roots: Sequence[Path], unsaved: Mapping[Path, str]
) -> list[Path]:
    """Return `modules` and all the files that they import, include or name, recursively.

    Each string is tried as a path from its module's folder and from the import roots. `unsaved` maps paths to
    source text that has no file. That text is scanned too, but its paths are not returned.
    """
    found: dict[Path, None] = {}
    folders = dict.fromkeys(import_roots)
    pending = [*modules, *unsaved]
    while pending:
        path = Path(os.path.abspath(pending.pop()))
        if path in found:
            continue
        found[path] = None
        if path.suffix.lower() == ".py" and (tree := _parse(unsaved.get(path, path))):
            pending += _imported_files(tree, path, import_roots)
            for named in _paths_in_strings(tree, path, import_roots):
                if os.path.isdir(named):
                    folders[named] = None  # perhaps given to the compiler with -I
                else:
                    pending.append(named)
    found = {path: None for path in found if path not in unsaved}
    for path in [path for path in found if path.suffix.lower() in (".py", *CUDA_SUFFIXES)]:
        found |= dict.fromkeys(included_files(read_source(path), [path.parent, *folders]))
    return sorted(found)


def _parse(source: Path | str) -> ast.AST | None:
    """Parse a Python file or source text. Return None if it is invalid."""
    try:
        return ast.parse(source if isinstance(source, str) else source.read_bytes())
    except (SyntaxError, ValueError):
        return None


def _imported_files(tree: ast.AST, module: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the Python files under `roots` that the module's import statements refer to."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, bases = [alias.name for alias in node.names], roots
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
            bases = module.parents[node.level - 1 : node.level] if node.level else roots
        else:
            continue
        for name, base in itertools.product(names, bases):
            if name.partition(".")[0] == "sweep":
                continue
            for location in itertools.accumulate(name.split("."), Path.joinpath, initial=base):
                if location != base:
                    yield from filter(
                        os.path.isfile, (location.with_name(f"{location.name}.py"), location / "__init__.py")
                    )


def _paths_in_strings(tree: ast.AST, module: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the existing files and folders that the module's string literals name."""
    suffix_arguments = {
        argument
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in ("with_suffix", "replace")
        for argument in node.args
    }
    for node in ast.walk(tree):
        if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
            continue
        text = node.value.removeprefix("-I")
        if not text or "\n" in text or "\0" in text:
            continue
        is_cuda = text.lower().endswith(CUDA_SUFFIXES)
        if node in suffix_arguments and text.startswith("."):
            text = module.stem + text
        candidates = [base / text for base in (module.parent, *roots)]
        existing = [path for path in candidates if os.path.isfile(path) or os.path.isdir(path)]
        # An absolute path to data refers to a file on the node, so it is not sent.
        yield from (path for path in existing[:1] if is_cuda or not os.path.isabs(text) or path.is_dir())
        if is_cuda and not existing:  # it may be the end of a name that is built at run time
            yield from _files_ending_with(Path(text).name, module.parent)


def _files_ending_with(ending: str, folder: Path) -> Iterator[Path]:
    """Yield the files under `folder` whose names end with `ending`, skipping runs and virtual environments."""

    def should_search(path: Path) -> bool:
        is_run_or_venv = (path / "parts").is_dir() or (path / "pyvenv.cfg").exists()
        return os.path.isdir(path) and not path.name.startswith((".", "__")) and not is_run_or_venv

    folders = [folder]
    for location in itertools.islice(folders, MAX_FOLDERS_SEARCHED):
        yield from filter(os.path.isfile, location.glob(f"*{glob.escape(ending)}"))
        folders += [path for path in location.glob("*") if os.access(path, os.X_OK) and should_search(path)]
