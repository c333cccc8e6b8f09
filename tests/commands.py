"""These helpers run the command as a user would, and write task files for it."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pyarrow as pa

ROOT = Path(__file__).resolve().parents[1]
QUICK_STOP = ("stop=count", "stop.samples=2", "stop.warmups=0", "stop.batch=1")
HEADER = "import os, pathlib, signal, sys, time\nimport numpy as np\nimport sweep\n\n"


def environment(**more):
    """Return the environment for a subprocess that imports this checkout and ignores RAY_ADDRESS."""
    inherited = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**inherited, "PYTHONPATH": path, **more}


def start_sweep(*arguments, cwd, env=None, **options):
    command = [sys.executable, "-m", "sweep", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=env or environment(), **pipes | options)


def finish(process, status=0):
    """Wait for a process, check its exit status and return its output."""
    try:
        stdout, stderr = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, f"{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def run_sweep(*arguments, cwd, status=0, env=None, **options):
    return finish(start_sweep(*arguments, cwd=cwd, env=env, **options), status)


def run_inline(task, *arguments, device="cpu", folder=None):
    """Run a sweep in this process, into a new folder beside the task's file, and return its rows."""
    import sweep

    out = tempfile.mkdtemp(dir=folder or Path(task).parent)
    return sweep.run(
        [f"task={task}", *arguments, f"device={device}", "cluster.address=inline", f"out={out}"]
    ).to_pylist()


def write_task(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(HEADER + textwrap.dedent(body))
    return path


def rows_of(folder):
    """Read a run's rows with Arrow alone, as another program would."""
    return pa.ipc.open_file(Path(folder) / "results.arrow").read_all().to_pylist()
