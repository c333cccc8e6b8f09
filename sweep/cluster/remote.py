"""What Ray runs on the nodes. It travels by value and imports nothing of ours until our code is unpacked."""

import ctypes
import hashlib
import io
import os
import pickle
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

STACK_LIMIT_S, STACK_POLL_S = 2.0, 0.05
# Ray learns of a worker's death when its socket closes, which a child that inherited the socket prevents.
_WATCHER = """
import os, socket, sys, time
actor, *descriptors = map(int, sys.argv[1:])
while os.getppid() == actor:
    time.sleep(0.05)
for descriptor in descriptors:
    try:
        socket.socket(fileno=descriptor).shutdown(socket.SHUT_RDWR)
    except OSError:
        pass
os.killpg(actor, 9)
"""


def place_files(contents: dict[Path, bytes]) -> None:
    """Write the missing files. One by one, since other actors do the same, and cleaners of /tmp remove some."""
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
    """Have the kernel end this process with its raylet. Ray can leave it running, with its GPU locked."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))


def _watch_for_death() -> subprocess.Popen[bytes]:
    """Start a process that, once this one has died, lets Ray know and ends the children that a task left."""
    with suppress(PermissionError):  # it leads a session, and so a group, already
        os.setpgid(0, 0)
    sockets = [int(link.name) for link in Path("/proc/self/fd").glob("*") if link.is_socket()]
    command = [sys.executable, "-I", "-S", "-c", _WATCHER, *map(str, [os.getpid(), *sockets])]
    return subprocess.Popen(command, pass_fds=sockets)


class SweepActor:
    def call(self, method: str, arguments: bytes) -> bytes:
        return pickle.dumps(getattr(self, method)(*pickle.loads(arguments)))

    def handshake(self) -> dict[str, Any]:
        _die_with_the_raylet()
        self._watcher = _watch_for_death()
        if os.environ.get("OMP_NUM_THREADS") == "":  # it only kept Ray from setting it
            del os.environ["OMP_NUM_THREADS"]
        context = ray.get_runtime_context()
        return {
            "node": context.get_node_id(),
            "host": socket.gethostname(),
            "gpu": ",".join(context.get_accelerator_ids().get("GPU", [])),
            "pid": os.getpid(),
            "log": os.path.realpath("/proc/self/fd/2"),
        }

    def prepare(self, archive: bytes, kind: str, bundles: Any, scratch: str | None) -> dict[str, Any]:
        """Unpack our code and identify the GPU. `scratch` is given on the driver's own machine."""
        folder = unpack_package(archive, scratch)

        def make_worker() -> Any:
            from sweep.worker.worker import Worker

            self._worker = Worker(kind, bundles, folder, on_driver_host=scratch is not None)
            return self._worker.identity

        return _attempt(make_worker)

    def open(self, compilers: int | None, gpus: int) -> dict[str, Any]:
        return _attempt(lambda: self._worker.open(compilers, gpus))

    def measure(self, request: Any) -> Any:
        return self._worker.measure(request)


def _attempt(step: Any) -> dict[str, Any]:
    """The step's result, or its failure as text: the driver may lack the module of an error's class."""
    try:
        return {"result": step()}
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        return {"failure": f"{type(error).__name__}: {error}", "missing": missing}


def stderr_tail(log: str, hung_pid: int | None) -> str:
    """The end of a dead actor's standard error, or a hung one's stack. Any answer shows that the node is alive."""
    if not os.path.isfile(log):
        return ""
    size = os.path.getsize(log)
    if hung_pid:
        with suppress(OSError):
            os.kill(hung_pid, signal.SIGURG)  # ignored by default, so it harms no later owner of that id
            _wait_for_text(log, size)
    with open(log, "rb") as file:
        file.seek(size if hung_pid else max(0, size - 20_000))
        return file.read(100_000).decode(errors="replace")


def _wait_for_text(path: str, start: int) -> None:
    """Wait until a file has grown past `start` bytes and stopped growing."""
    size = start
    for _ in range(round(STACK_LIMIT_S / STACK_POLL_S)):
        time.sleep(STACK_POLL_S)  # noqa: TID251 (no task runs in this process)
        earlier, size = size, os.path.getsize(path)
        if start < earlier == size:
            return


def call_shipped(archive: bytes, scratch: str | None, function: str, arguments: Any) -> dict[str, Any]:
    unpack_package(archive, scratch)
    return _attempt(lambda: pkgutil.resolve_name(function)(*arguments))


def call(function: str, arguments: bytes) -> bytes:
    functions: dict[str, Any] = {"stderr_tail": stderr_tail, "call_shipped": call_shipped}
    return pickle.dumps(functions[function](*pickle.loads(arguments)))
