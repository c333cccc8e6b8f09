"""Getting our code to nodes that do not have it."""

import io
import zipfile
from types import ModuleType

import ray.cloudpickle

from sweep.cluster import remote
from sweep.paths import PACKAGE

_ON_WORKERS = ("api", "device", "measure", "model", "taskfile", "worker")


def remote_code() -> ModuleType:
    """The module of what runs on the nodes, set to be sent whole rather than imported there."""
    ray.cloudpickle.register_pickle_by_value(remote)
    return remote


def package_archive() -> bytes:
    """The same bytes for the same code, so that a node unpacks it once."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        inside = (path for folder in _ON_WORKERS for path in (PACKAGE / folder).rglob("*"))
        for path in sorted([*PACKAGE.iterdir(), *inside]):
            if path.suffix in (".py", ".cu"):
                name = zipfile.ZipInfo(f"sweep/{path.relative_to(PACKAGE)}")
                archive.writestr(name, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
