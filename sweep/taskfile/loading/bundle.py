"""A task's files as plain data: what `source_hash` covers, and what travels to the nodes."""

import hashlib
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from sweep.api.task import Task
from sweep.model.hashing import short_hash
from sweep.taskfile.loading.discovery import discover_files, is_code

MAX_DATA_BYTES = 64 * 2**20
MAX_BYTES_SENT = 2000 * 2**20  # a message to a cluster ends at 2 GiB


class PickledFunction(TypedDict):
    """A task that was defined in a notebook or a script."""

    task: bytes | Task  # pickled, unless it cannot be
    pickle_error: str | None  # why not
    references: str  # its modules and strings, as Python


class Bundle(TypedDict):
    """Paths are the driver's, and absolute."""

    entry: str  # for a function, its script, which does not travel, or where one would lie
    entry_target: str | None  # where `entry` leads, if it is a symbolic link
    function: PickledFunction | None
    attribute: str  # the task's name in the module
    import_roots: list[str]
    cwd: str
    files: dict[str, bytes]


def make_bundle(
    entry: Path,
    attribute: str,
    modules: Sequence[Path],
    import_roots: Sequence[Path],
    function: PickledFunction | None = None,
) -> Bundle:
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
    """Leave out the data, since a log that the task writes must not make its own results stale."""
    return {Path(path): content for path, content in bundle["files"].items() if is_code(Path(path))}


def source_hash(bundle: Bundle) -> str:
    """Name the task's code, the same wherever the files lie and whichever line ends they have."""
    contents = ((path.name, content.replace(b"\r\n", b"\n")) for path, content in code_files(bundle).items())
    return short_hash(sorted((name, hashlib.sha256(content).hexdigest()) for name, content in contents))


def part_sizes(bundle: Bundle) -> dict[str, int]:
    """Give the bytes of each thing that travels, by its name."""
    sizes = {path: len(content) for path, content in bundle["files"].items()}
    if bundle["function"] and isinstance(pickled := bundle["function"]["task"], bytes):
        sizes[f"the data that {bundle['attribute']} refers to"] = len(pickled)
    return sizes


def helper_names(bundle: Bundle) -> set[str]:
    """Name the modules that the bundle's Python files would be imported as."""
    return {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for path in code_files(bundle)
        for root in bundle["import_roots"]
        if path.suffix == ".py" and path.is_relative_to(root) and str(path) != bundle["entry"]
    }


def matches_local_files(bundle: Bundle) -> bool:
    try:
        return all(path.read_bytes() == content for path, content in code_files(bundle).items())
    except OSError:
        return False


def unpack(bundle: Bundle, scratch: Path) -> Path:
    """Write the files out. Returns the folder that stands for the root of the driver's file system."""
    contents = {path: hashlib.sha256(content).hexdigest() for path, content in bundle["files"].items()}
    root = scratch / f"task-{short_hash([contents, bundle['cwd'], bundle['entry_target']])}"
    mirror_path(root, bundle["cwd"]).mkdir(parents=True, exist_ok=True)
    if target := bundle["entry_target"]:
        (link := mirror_path(root, bundle["entry"])).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(mirror_path(root, target))
    # File by file, since other workers do the same at once and cleaners of old files remove some.
    for path, content in bundle["files"].items():
        copy = mirror_path(root, target if target and path == bundle["entry"] else path)
        if not copy.exists() or (is_code(copy) and copy.read_bytes() != content):
            copy.parent.mkdir(parents=True, exist_ok=True)
            unfinished = copy.with_name(f".{uuid.uuid4().hex}.unfinished")
            unfinished.write_bytes(content)
            unfinished.replace(copy)
    return root


def mirror_path(root: Path, path: str) -> Path:
    return root / path.lstrip("/")
