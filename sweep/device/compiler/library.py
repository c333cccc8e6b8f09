"""CUDA C++ with host code, built by nvcc into a shared library."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from sweep.device.compiler.build_cache import cached_build

# Builds of one source with other macros are loaded side by side, and must share no symbol or static.
_SHARED = ("-shared", "-Xcompiler=-fPIC,-fno-gnu-unique", "-Xlinker=-Bsymbolic")
_READ_BY_NVCC = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


class CompileError(Exception):
    """The message is nvcc's output."""


def build_library(text: str, options: Sequence[str], compute_capability: tuple[int, int]) -> Path:
    """The library for what `prepare_source` gave. It needs no GPU, and is built only if no process has before."""
    defaults = {
        r"-arch|--gpu-architecture|-gencode|--generate-code": "-arch=sm_{}{}".format(*compute_capability),
        r"--?std": "-std=c++17",
        r"-O|--optimize": "-O3",
    }
    unset = [flag for given, flag in defaults.items() if not any(re.match(given, o) for o in options)]
    nvcc, arguments = find_nvcc(), [*_SHARED, *unset, *options]

    def fill(folder: Path) -> None:
        (folder / "library.cu").write_text(text, encoding="utf-8")
        _output_of(nvcc, str(folder / "library.cu"), "-o", str(folder / "library.so"), *arguments)

    key = [text, arguments, _version(nvcc), [os.environ.get(name) for name in _READ_BY_NVCC]]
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
    return _output_of(nvcc, "--version")


def _output_of(*command: str) -> str:
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if done.returncode:
        raise CompileError(done.stdout.strip())
    return done.stdout
