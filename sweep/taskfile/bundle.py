"""A task's files as plain data: what `source_hash` covers, and what travels to the nodes."""

import hashlib
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from sweep.model.hashing import short_hash
from sweep.taskfile.discovery import is_code, used_files

MOST_DATA_BYTES = 64 * 2**20


class Bundle(TypedDict):
    """Paths are the driver's, and absolute."""

    entry: str
    attribute: str  # the task's name in the module
    import_roots: list[str]
    cwd: str
    files: dict[str, bytes]


def make_bundle(entry: Path, attribute: str, modules: Sequence[Path], import_roots: Sequence[Path]) -> Bundle:
    files, data_bytes = {}, 0
    for path in used_files(modules, import_roots):
        size = 0 if is_code(path) else path.stat().st_size
        if data_bytes + size <= MOST_DATA_BYTES and os.access(path, os.R_OK):
            files[str(path)] = path.read_bytes()
            data_bytes += size
    roots = [str(root) for root in import_roots]
    return Bundle(entry=str(entry), attribute=attribute, import_roots=roots, cwd=os.getcwd(), files=files)


def _code(bundle: Bundle) -> dict[Path, bytes]:
    """Data is left out: a log that the task writes must not make its own results stale."""
    return {Path(path): content for path, content in bundle["files"].items() if is_code(Path(path))}


def source_hash(bundle: Bundle) -> str:
    """The same wherever the files lie and whichever line ends they have."""
    contents = ((path.name, content.replace(b"\r\n", b"\n")) for path, content in _code(bundle).items())
    return short_hash(sorted((name, hashlib.sha256(content).hexdigest()) for name, content in contents))


def is_intact_here(bundle: Bundle) -> bool:
    try:
        return all(path.read_bytes() == content for path, content in _code(bundle).items())
    except OSError:
        return False


def unpack(bundle: Bundle, scratch: Path) -> Path:
    """Returns a folder that stands for the root of the driver's file system."""
    contents = {path: hashlib.sha256(content).hexdigest() for path, content in bundle["files"].items()}
    root = scratch / f"task-{short_hash([contents, bundle['cwd']])}"
    mirrored(root, bundle["cwd"]).mkdir(parents=True, exist_ok=True)
    # File by file, since other workers do the same at once and cleaners of old files remove some.
    for path, content in bundle["files"].items():
        copy = mirrored(root, path)
        if not copy.exists() or (is_code(copy) and copy.read_bytes() != content):
            copy.parent.mkdir(parents=True, exist_ok=True)
            unfinished = copy.with_name(f".{uuid.uuid4().hex}.unfinished")
            unfinished.write_bytes(content)
            unfinished.replace(copy)
    return root


def mirrored(root: Path, path: str) -> Path:
    return root / path.lstrip("/")
