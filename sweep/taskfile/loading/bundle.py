"""Bundle a task's files as plain data, to hash them for `source_hash` and to send them to the nodes."""

import hashlib
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from sweep.api.task import Task
from sweep.model.hashing import short_hash
from sweep.taskfile.loading.discovery import discover_files, is_code

MAX_DATA_BYTES = 64 * 2**20
MAX_BYTES_SENT = 2000 * 2**20  # a message to a cluster is limited to 2 GiB


class PickledFunction(TypedDict):
    """A task that was defined in a notebook or a script."""

    task: bytes | Task  # the pickle, or the task itself if it cannot be pickled
    pickle_error: str | None  # why it cannot be pickled
    references: str  # Python source that names the modules and strings that it refers to


class Bundle(TypedDict):
    """A task's files and import context, as sent to workers. All paths are absolute paths on the driver."""

    entry: str  # the task's file; for a function, its script (which is not sent) or a placeholder path
    entry_target: str | None  # the target of `entry`, if it is a symbolic link
    function: PickledFunction | None
    attribute: str  # the task's name in the module
    import_roots: list[str]
    cwd: str
    files: dict[str, bytes]
    is_other_tree: NotRequired[bool]  # whether an editable install may lead to another copy of these files


def make_bundle(
    entry: Path,
    attribute: str,
    modules: Sequence[Path],
    import_roots: Sequence[Path],
    function: PickledFunction | None = None,
) -> Bundle:
    """Read the task's modules and the files that they refer to. Data beyond `MAX_DATA_BYTES` is left out."""
    files, data_bytes = {}, 0
    for path in discover_files(modules, import_roots, {entry: function["references"]} if function else {}):
        size = 0 if is_code(path) else path.stat().st_size
        if data_bytes + size <= MAX_DATA_BYTES and os.access(path, os.R_OK):
            files[str(path)] = path.read_bytes()
            data_bytes += size
    return Bundle(
        entry=str(entry),
        entry_target=str(entry.resolve()) if entry.is_symlink() else None,
        function=function,
        attribute=attribute,
        import_roots=[str(root) for root in import_roots],
        cwd=os.getcwd(),
        files=files,
    )


def code_files(bundle: Bundle) -> dict[Path, bytes]:
    """Return the bundle's code files only, since a log that the task writes must not make its results stale."""
    return {Path(path): content for path, content in bundle["files"].items() if is_code(Path(path))}


def source_hash(bundle: Bundle) -> str:
    """Hash the task's code, independently of the files' folders and line endings."""
    contents = ((path.name, content.replace(b"\r\n", b"\n")) for path, content in code_files(bundle).items())
    return short_hash(sorted((name, hashlib.sha256(content).hexdigest()) for name, content in contents))


def part_sizes(bundle: Bundle) -> dict[str, int]:
    """Return the size in bytes of each file and pickle in the bundle, by name."""
    sizes = {path: len(content) for path, content in bundle["files"].items()}
    if bundle["function"] and isinstance(pickled := bundle["function"]["task"], bytes):
        sizes[f"the data that {bundle['attribute']} refers to"] = len(pickled)
    return sizes


def helper_names(bundle: Bundle) -> set[str]:
    """Return the module names of the bundle's Python files, except the task's own file."""
    return {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for path in code_files(bundle)
        for root in bundle["import_roots"]
        if path.suffix == ".py" and path.is_relative_to(root) and str(path) != bundle["entry"]
    }


def matches_local_files(bundle: Bundle) -> bool:
    """Return whether the code files on this machine still equal the bundle's copies."""
    try:
        return all(path.read_bytes() == content for path, content in code_files(bundle).items())
    except OSError:
        return False


def unpack(bundle: Bundle, scratch: Path) -> Path:
    """Write the bundle's files under `scratch`, and return the folder that mirrors the driver's root folder."""
    contents = {path: hashlib.sha256(content).hexdigest() for path, content in bundle["files"].items()}
    root = scratch / f"task-{short_hash([contents, bundle['cwd'], bundle['entry_target']])}"
    mirror_path(root, bundle["cwd"]).mkdir(parents=True, exist_ok=True)
    if target := bundle["entry_target"]:
        (link := mirror_path(root, bundle["entry"])).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(mirror_path(root, target))
    # Each file is checked, since other workers unpack at the same time and temp cleaners remove old files.
    for path, content in bundle["files"].items():
        copy = mirror_path(root, target if target and path == bundle["entry"] else path)
        if not copy.exists() or (is_code(copy) and copy.read_bytes() != content):
            copy.parent.mkdir(parents=True, exist_ok=True)
            unfinished = copy.with_name(f".{uuid.uuid4().hex}.unfinished")
            unfinished.write_bytes(content)
            unfinished.replace(copy)
    return root


def mirror_path(root: Path, path: str) -> Path:
    """Return the path under `root` that corresponds to an absolute path on the driver."""
    return root / path.lstrip("/")
