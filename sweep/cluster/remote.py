"""What Ray runs on the nodes. It travels by value and imports nothing of ours until our code is unpacked."""

import ctypes
import hashlib
import io
import os
import signal
import socket
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import ray


def place_files(contents: dict[Path, bytes]) -> None:
    """File by file, since other actors do the same at once and cleaners of old files remove some."""
    for path, content in contents.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_name(f".{os.getpid()}.unfinished")
            unfinished.write_bytes(content)
            unfinished.replace(path)


def unpack_package(archive: bytes, scratch: str | None) -> Path:
    """Make `import sweep` find the driver's copy, whatever the node has installed. Returns a scratch folder."""
    folder = Path(scratch or os.path.join(tempfile.gettempdir(), f"sweep-{os.getuid()}"))
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():  # code must not come from a folder that another user controls
        folder = Path(tempfile.mkdtemp(prefix="sweep-"))
    root = folder / f"package-{hashlib.sha256(archive).hexdigest()[:16]}"
    files = zipfile.ZipFile(io.BytesIO(archive))
    place_files({root / name: files.read(name) for name in files.namelist()})
    sys.path.insert(0, str(root))
    return folder


def _die_with_the_raylet() -> None:
    """Ray can leave the actor of a dead raylet running, and the card would stay locked for its successor."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))


class SweepActor:
    def hello(self) -> dict[str, Any]:
        _die_with_the_raylet()
        context = ray.get_runtime_context()
        return {
            "node": context.get_node_id(),
            "host": socket.gethostname(),
            "gpu": ",".join(context.get_accelerator_ids().get("GPU", [])),
            "log": os.path.realpath("/proc/self/fd/2"),
        }

    def prepare(self, archive: bytes, kind: str, bundles: Any, scratch: str | None) -> dict[str, Any]:
        """`scratch` is given on the driver's own machine."""
        folder = unpack_package(archive, scratch)

        def make_worker() -> Any:
            from sweep.worker.worker import Worker

            self._worker = Worker(kind, bundles, folder, beside_driver=scratch is not None)
            return self._worker.identity

        return _attempt(make_worker)

    def open(self) -> dict[str, Any]:
        return _attempt(self._worker.open)

    def measure(self, request: Any) -> Any:
        return self._worker.measure(request)


def _attempt(step: Any) -> dict[str, Any]:
    """Failures go back as text: the driver may lack the module that defines their class."""
    try:
        return {"result": step()}
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        return {"failure": f"{type(error).__name__}: {error}", "missing": missing}


def last_words(log: str) -> str:
    """The end of a dead actor's standard error. That this runs at all shows that its node is alive."""
    if not os.path.isfile(log):
        return ""
    with open(log, "rb") as file:
        file.seek(max(0, os.path.getsize(log) - 20_000))
        return file.read().decode(errors="replace")


def examine_node(archive: bytes, scratch: str | None) -> dict[str, Any]:
    unpack_package(archive, scratch)

    def examine() -> Any:
        from sweep.device.inventory import take_inventory

        return take_inventory()

    return _attempt(examine)
