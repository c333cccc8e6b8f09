"""Packing sweep's code for nodes that do not have it installed."""

import io
import zipfile

from sweep.paths import PACKAGE

_WORKER_PACKAGES = ("api", "device", "measure", "model", "process_options", "taskfile", "worker")


def package_archive() -> bytes:
    """Zip the code that workers need. The same code gives the same bytes, so a node unpacks it once."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        inside = (path for folder in _WORKER_PACKAGES for path in (PACKAGE / folder).rglob("*"))
        for path in sorted([*PACKAGE.iterdir(), *inside]):
            if path.suffix in (".py", ".cu", ".cuh"):
                name = zipfile.ZipInfo(f"sweep/{path.relative_to(PACKAGE)}")
                archive.writestr(name, path.read_bytes(), zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()
