"""Build CUDA C++ with host code into a shared library, using nvcc."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from sweep.device.compiler.build_cache import cached_build

# Builds of one source with other macros are loaded side by side, and must share no symbol or static.
_SHARED_LIBRARY_FLAGS = ("-shared", "-Xcompiler=-fPIC,-fno-gnu-unique", "-Xlinker=-Bsymbolic")
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


class CompileError(Exception):
    """nvcc failed. The message is its output."""


def build_library(text: str, options: Sequence[str], compute_capability: tuple[int, int]) -> Path:
    """Build the output of `prepare_source` unless it is cached, and return the library's path. No GPU is needed."""
    defaults = {
        r"-arch|--gpu-architecture|-gencode|--generate-code": "-arch=sm_{}{}".format(*compute_capability),
        r"--?std": "-std=c++17",
        r"-O|--optimize": "-O3",
    }
    unset = [flag for given, flag in defaults.items() if not any(re.match(given, o) for o in options)]
    nvcc, arguments = find_nvcc(), [*_SHARED_LIBRARY_FLAGS, *unset, *options]

    def fill(folder: Path) -> None:
        (folder / "library.cu").write_text(text, encoding="utf-8")
        _run(nvcc, str(folder / "library.cu"), "-o", str(folder / "library.so"), *arguments)

    key = [text, arguments, _version(nvcc), [os.environ.get(name) for name in _NVCC_VARIABLES]]
    return cached_build("library", key, fill) / "library.so"


def find_nvcc() -> str:
    toolkits = filter(None, (os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    folders = [*os.get_exec_path(), *(os.path.join(toolkit, "bin") for toolkit in toolkits)]
    if nvcc := shutil.which("nvcc", path=os.pathsep.join(folders)):
        return nvcc
    raise FileNotFoundError(
        "device.library needs nvcc, which this node lacks; install the CUDA Toolkit, "
        "and put its bin folder on PATH or set CUDA_PATH"
    )


@functools.cache
def _version(nvcc: str) -> str:
    return _run(nvcc, "--version")


def _run(*command: str) -> str:
    """Run a command and return its output. Raise CompileError if it fails."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if done.returncode:
        raise CompileError(done.stdout.strip())
    return done.stdout
