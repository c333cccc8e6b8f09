import shutil
import sys
from pathlib import Path

import pytest

from commands import QUICK_STOP, write_task

HEADER = "import torch, triton\nfrom stand_ins import Kernel, autotune, work\n"


@pytest.fixture
def write(tmp_path):
    """Return a function that writes a file beside the stand-in kernels. It skips the test without Triton."""
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    shutil.copy(Path(__file__).with_name("stand_ins.py"), tmp_path)

    def write_file(name, body):
        path = write_task(tmp_path / name, body)
        path.write_text(HEADER + path.read_text())
        return path

    yield write_file
    sys.modules.pop("stand_ins", None)


@pytest.fixture
def tune(tmp_path):
    """Return a function that tunes a task in this process, and returns the rows."""
    import sweep

    def tune_task(task, *arguments):
        keys = [f"task={task}", "device=cpu", "cluster.address=inline", f"out={tmp_path / 'tuned'}"]
        return sweep.tune([*keys, *QUICK_STOP, *arguments]).to_pylist()

    return tune_task
