"""Test the command in an ASCII locale, with a full stdout, and on a machine with an old GPU."""

import os
import shutil
import subprocess
import sys

import pytest

from commands import QUICK_STOP, ROOT, environment, rows_of, run_sweep, write_task

INLINE = ("-m", "task=named.py", "device=cpu", "cluster.address=inline", *QUICK_STOP)
# A CUDA 13 driver with one GPU, whose compute capability is the variable SM.
DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { return cuDriverGetVersion(version); }
int nvmlInit_v2(void) { return 0; }
int nvmlInitWithFlags(void) { return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, void **gpu) { *gpu = gpu; return 0; }
int nvmlDeviceGetName(void *gpu, char *name) { strcpy(name, "Some GPU"); return 0; }
int nvmlDeviceGetCudaComputeCapability(void *gpu, int *major, int *minor) {
  *major = atoi(getenv("SM")) / 10, *minor = atoi(getenv("SM")) % 10;
  return 0;
}
"""
CUPY_FOR_CUDA_13 = """
from types import SimpleNamespace as Has
__version__, cuda = "14", Has(nvrtc=Has(getVersion=lambda: (13, 0)))
"""


@pytest.fixture
def project(tmp_path):
    write_task(
        tmp_path / "named.py", "@sweep.task\ndef named(device, label=''):\n    return sweep.Case(run=int)"
    )
    return tmp_path


def test_an_ascii_locale_keeps_accents(project):
    ascii_only = environment(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0", PYTHONIOENCODING="ascii")
    done = run_sweep(*INLINE, "label=thé", "out=été", cwd=project, env=ascii_only)
    assert [row["label"] for row in rows_of(project / "été")] == ["thé"]
    assert r"Results: \xe9t\xe9" in done.stdout


@pytest.mark.parametrize("arguments", [(*INLINE, "out=run"), ("--version",), ("doctor", "--help")])
def test_a_full_stdout_gives_a_one_line_error_and_loses_no_row(project, arguments):
    with open("/dev/full", "w") as full:
        done = run_sweep(*arguments, cwd=project, status=1, stdout=full, env=environment(PYTHONUNBUFFERED=""))
    assert done.stderr.splitlines()[-1].startswith("sweep: error: cannot write the output: No space left")
    assert "Traceback" not in done.stderr
    assert "out=run" not in arguments or len(rows_of(project / "run")) == 1


@pytest.fixture(scope="module")
def with_driver(tmp_path_factory):
    """Return the environment of a machine with the fake CUDA 13 driver and a fake CuPy for CUDA 13."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("driver")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / name], input=DRIVER.encode(), check=True
        )
    (folder / "cupy.py").write_text(CUPY_FOR_CUDA_13)
    path = os.pathsep.join([str(ROOT), str(folder)])
    return environment(LD_LIBRARY_PATH=str(folder), PYTHONPATH=path, CUDA_VISIBLE_DEVICES="0")


@pytest.mark.parametrize(("gpu", "status"), [("70", 1), ("75", 0)])
def test_doctor_wants_cuda_12_for_a_gpu_that_13_cannot_compile_for(with_driver, tmp_path, gpu, status):
    env = with_driver | {"SM": gpu}
    output = run_sweep("doctor", "cluster.address=inline", cwd=tmp_path, env=env, status=status).stdout
    assert ('pip install "cupy-cuda12x[ctk]>=14,<14.4"' in output) == bool(status)
    assert "optional, for timer=trace: cupti-python" in output
    assert "Ray" not in output


def test_the_environment_gets_the_cupy_that_fits_the_gpu_and_drops_the_other(with_driver, tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts", ignore=shutil.ignore_patterns("bench"))
    (tmp_path / "pyproject.toml").touch()
    python = tmp_path / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\n[ "$2" = pip ] || exec "{sys.executable}" "$@"\necho "$@" >&2\n')
    python.chmod(0o755)

    def calls_to_pip(gpu):
        script = tmp_path / "scripts" / "environment"
        return subprocess.run(
            script, env=with_driver | {"SM": gpu}, capture_output=True, text=True, check=True
        ).stderr

    assert ".[cuda13]" in calls_to_pip("75")
    assert "cupy-cuda13x\n" in (calls := calls_to_pip("70"))
    assert "--yes nvidia-cuda-nvrtc " in calls.partition(".[cuda12]")[2]
