"""The code that Ray runs on the nodes. It is pickled by value, and imports sweep only after unpacking it."""

import ctypes
import hashlib
import io
import os
import pickle
import pkgutil
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

STACK_LIMIT_S, STACK_POLL_S = 2.0, 0.05
_PRINTED_SUFFIX = ".printed"  # after the name of an actor's log, for the output of its running job
_RAYS_CRASH_REPORT = re.compile(r"\*\*\* SIG\w+ received at time=")  # it would crowd out the task's output
# Ray learns of a worker's death when its socket closes, which a child that inherited the socket prevents.
_WATCHDOG = """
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


def write_missing_files(contents: dict[Path, bytes]) -> None:
    """Write each missing file atomically. Other actors do the same, and /tmp cleaners remove files."""
    for path, content in contents.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_name(f".{os.getpid()}.unfinished")
            unfinished.write_bytes(content)
            unfinished.replace(path)


def unpack_package(archive: bytes, scratch: str | None) -> Path:
    """Unpack the driver's copy of sweep and put it first on `sys.path`. Return a scratch folder."""
    folder = Path(scratch or os.path.join(tempfile.gettempdir(), f"sweep-{os.getuid()}"))
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():  # code must not come from a folder that another user controls
        folder = Path(tempfile.mkdtemp(prefix="sweep-"))
    root = folder / f"package-{hashlib.sha256(archive).hexdigest()[:16]}"
    files = zipfile.ZipFile(io.BytesIO(archive))
    write_missing_files({root / name: files.read(name) for name in files.namelist()})
    sys.path.insert(0, str(root))
    return folder


def _die_with_the_raylet() -> None:
    """Have the kernel kill this process when its raylet dies. Ray may leave it holding the GPU's lock."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))


def _start_watchdog() -> subprocess.Popen[bytes]:
    """Start a process that, when this one dies, closes Ray's sockets and kills the task's children."""
    with suppress(PermissionError):  # a session leader already has its own process group
        os.setpgid(0, 0)
    sockets = [int(link.name) for link in Path("/proc/self/fd").glob("*") if link.is_socket()]
    command = [sys.executable, "-I", "-S", "-c", _WATCHDOG, *map(str, [os.getpid(), *sockets])]
    return subprocess.Popen(command, pass_fds=sockets)


@contextmanager
def _without_empty_thread_count() -> Iterator[None]:
    """Hide an empty OMP_NUM_THREADS inside the block. It keeps Ray 2.49 from setting 1 before each call."""
    is_empty = os.environ.get("OMP_NUM_THREADS") == ""
    if is_empty:
        del os.environ["OMP_NUM_THREADS"]
    try:
        yield
    finally:
        if is_empty:
            os.environ.setdefault("OMP_NUM_THREADS", "")


class SweepActor:
    """The Ray actor that hosts one worker on one GPU."""

    def call(self, method: str, arguments: bytes) -> bytes:
        """Call a method by name with pickled arguments, and return its pickled result."""
        with _without_empty_thread_count():
            return pickle.dumps(getattr(self, method)(*pickle.loads(arguments)))

    def handshake(self) -> dict[str, Any]:
        """Arrange the cleanup at this process's death, and report its node, GPU, process ID and log."""
        _die_with_the_raylet()
        self._watchdog = _start_watchdog()
        context = ray.get_runtime_context()
        self._log = os.path.realpath("/proc/self/fd/2")
        return {
            "node": context.get_node_id(),
            "host": socket.gethostname(),
            "gpu": ",".join(context.get_accelerator_ids().get("GPU", [])),
            "pid": os.getpid(),
            "log": self._log,
        }

    def prepare(self, archive: bytes, kind: str, bundles: Any, scratch: str | None) -> dict[str, Any]:
        """Unpack sweep, create the worker and return its identity. Only an embedded cluster has `scratch`."""
        folder = unpack_package(archive, scratch)

        def make_worker() -> Any:
            from sweep.worker.worker import Worker

            self._worker = Worker(kind, bundles, folder, on_driver_host=scratch is not None)
            return self._worker.identity

        return _result_or_failure(make_worker)

    def open(self, compilers: int | None, gpus: int) -> dict[str, Any]:
        """Have the worker lock and open its GPU."""
        printed = Path(self._log + _PRINTED_SUFFIX) if os.path.isfile(self._log) else None
        return _result_or_failure(lambda: self._worker.open(compilers, gpus, printed_path=printed))

    def measure(self, request: Any) -> Any:
        return self._worker.measure(request) | {"is_gpu_awaited": self._worker.is_gpu_awaited()}


def _result_or_failure(step: Any) -> dict[str, Any]:
    """Call `step` and return its result, or its error as text, as the driver may lack the error's class."""
    try:
        return {"result": step()}
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        return {"failure": f"{type(error).__name__}: {error}", "missing": missing}


def last_output(log: str, hung_pid: int | None) -> tuple[str, str]:
    """Return the end of a dead actor's stderr, or a hung actor's stack, and the end of what its job printed.

    Any reply shows that the node is alive.
    """
    if not os.path.isfile(log):
        return "", ""
    printed = ""
    with suppress(OSError):  # first, since the signal may wake the actor
        printed = _RAYS_CRASH_REPORT.split(_read_end(log + _PRINTED_SUFFIX))[0]
        os.remove(log + _PRINTED_SUFFIX)
    size = os.path.getsize(log)
    if hung_pid:
        with suppress(OSError):
            os.kill(hung_pid, signal.SIGURG)  # ignored by default, so it harms no later owner of that id
            _wait_for_text(log, size)
    return _read_end(log, start=size if hung_pid else None), printed


def _read_end(path: str, start: int | None = None) -> str:
    """Read a file from the offset `start`, or else its last 100 kB."""
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - 100_000) if start is None else start)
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
    """Unpack the driver's copy of sweep, and call `function` (`module:name`) from it."""
    unpack_package(archive, scratch)
    return _result_or_failure(lambda: pkgutil.resolve_name(function)(*arguments))


def call(function: str, arguments: bytes) -> bytes:
    """Call one of this module's functions with pickled arguments, and return its pickled result."""
    functions: dict[str, Any] = {"last_output": last_output, "call_shipped": call_shipped}
    return pickle.dumps(functions[function](*pickle.loads(arguments)))
