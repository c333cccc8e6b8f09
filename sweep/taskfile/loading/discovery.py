"""Which files a task uses, read from its source: helper modules, CUDA files, and data named in strings."""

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
    return path.suffix.lower() in (".py", ".so", *CUDA_SUFFIXES)


def discover_files(
    modules: Iterable[Path], import_roots: Sequence[Path], unsaved: Mapping[Path, str]
) -> list[Path]:
    """Find `modules` and all that they lead to. Strings are tried as paths from a module's folder and the roots.

    `unsaved` has the source of modules that only lead to files, by where they would lie.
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
            pending += _imported(tree, path, import_roots)
            for named in _named(tree, path, import_roots):
                if os.path.isdir(named):
                    folders[named] = None  # perhaps given to the compiler with -I
                else:
                    pending.append(named)
    found = {path: None for path in found if path not in unsaved}
    for path in [path for path in found if path.suffix.lower() in (".py", *CUDA_SUFFIXES)]:
        found |= dict.fromkeys(included_files(read_source(path), [path.parent, *folders]))
    return sorted(found)


def _parse(source: Path | str) -> ast.AST | None:
    try:
        return ast.parse(source if isinstance(source, str) else source.read_bytes())
    except (SyntaxError, ValueError):
        return None


def _imported(tree: ast.AST, module: Path, roots: Sequence[Path]) -> Iterator[Path]:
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
            for place in itertools.accumulate(name.split("."), Path.joinpath, initial=base):
                if place != base:
                    yield from filter(
                        os.path.isfile, (place.with_name(f"{place.name}.py"), place / "__init__.py")
                    )


def _named(tree: ast.AST, module: Path, roots: Sequence[Path]) -> Iterator[Path]:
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
        # An absolute path to data means a place on the node, not a file to send there.
        yield from (path for path in existing[:1] if is_cuda or not os.path.isabs(text) or path.is_dir())
        if is_cuda and not existing:  # the end of a name that is put together at run time
            yield from _ending_with(Path(text).name, module.parent)


def _ending_with(ending: str, folder: Path) -> Iterator[Path]:
    def is_worth_a_look(path: Path) -> bool:
        is_ours = (path / "parts").is_dir() or (path / "pyvenv.cfg").exists()
        return os.path.isdir(path) and not path.name.startswith((".", "__")) and not is_ours

    folders = [folder]
    for place in itertools.islice(folders, MAX_FOLDERS_SEARCHED):
        yield from filter(os.path.isfile, place.glob(f"*{glob.escape(ending)}"))
        folders += [path for path in place.glob("*") if os.access(path, os.X_OK) and is_worth_a_look(path)]
