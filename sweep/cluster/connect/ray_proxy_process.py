"""Starting and stopping the Ray proxy process."""

import multiprocessing.connection
import re
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_MARK = "SWEEP_PROXY"
_USABLE_TEMP_DIR = r"[\w/.-]{1,20}"  # Ray's socket paths add about 85 bytes, and end at 107
_PROGRAM = """
import importlib.util, sys
sys.path[:] = {path!a}
# The package without its __init__, whose NumPy the proxy does not need.
sys.modules["sweep"] = importlib.util.module_from_spec(importlib.util.find_spec("sweep"))
from sweep.cluster.connect.ray_proxy import main
main({pipe})
"""
_VARIABLES = {
    "SPT_NOENV": "1",  # otherwise Ray's process titles overwrite the environment, and the mark in it
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would upload the working folder
}


class RayProxyProcess:
    """A Ray proxy process and its private folder. A watchdog removes both however the driver ends."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.shutdown_grace_s = 0.0  # how long it may take to disconnect before it is killed
        parent = tempfile.gettempdir()
        parent = parent if re.fullmatch(_USABLE_TEMP_DIR, parent, re.ASCII) else "/tmp"
        mark = uuid.uuid4().hex
        self.folder = Path(tempfile.mkdtemp(prefix="sweep", dir=parent))
        self._watchdog = _start_watchdog(f"{_MARK}={mark}", self.folder)
        self.pipe, far_end = multiprocessing.connection.Pipe()
        with far_end, (self.folder / "proxy.log").open("w") as log:
            program = _PROGRAM.format(path=list(map(str, sys.path)), pipe=far_end.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, sys.argv[0]],
                env={**environment, **_VARIABLES, _MARK: mark},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the driver alone
            )

    @property
    def output(self) -> str:
        """Everything that the proxy process has printed."""
        return (self.folder / "proxy.log").read_text(errors="replace")

    def close(self) -> None:
        """Stop the proxy and every process that it started, and remove its folder."""
        if self.pipe.closed:
            return
        self.pipe.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self.shutdown_grace_s)
        finally:
            self._process.kill()
            self._watchdog.communicate(b"\n")
            self._process.wait()


def _start_watchdog(mark: str, folder: Path) -> subprocess.Popen[bytes]:
    """Start the process that, when the driver ends, kills the marked processes and removes the folder."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py"), mark, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
