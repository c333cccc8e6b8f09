"""Compile and disassemble kernels without a GPU, using NVRTC and cuobjdump from NVIDIA's wheels."""

import ctypes
import functools
import importlib.util
import os
import subprocess
from pathlib import Path

from sweep.device.compiler.cuda_source import prepare_source


@functools.cache
def find_in_wheels(pattern):
    """Return the path of a file in NVIDIA's wheels, preferring CUDA 13's shared folder to those of CUDA 12."""
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    return min(found for folder in folders for found in Path(folder).glob(f"*/{pattern}"))


@functools.cache
def load_nvrtc():
    ctypes.CDLL(find_in_wheels("lib/libnvrtc-builtins.so.*"), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(find_in_wheels("lib/libnvrtc.so.*"))


def compile_cubin(source, defines=None, options=(), arch="sm_90"):
    """Compile CUDA source as `Device.kernel` would, and return the cubin. A failure asserts with the log."""
    text, options = prepare_source(source, defines or {}, options)
    options = [
        *options,
        f"-arch={arch}",
        "-default-device",
        "-ftz=true",
        f"-I{find_in_wheels('include/cuda_fp16.h').parent}",
    ]
    nvrtc, program, size = load_nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernel.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )
    what = "ProgramLog" if status else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, content)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, content.value.decode()
    return content.raw


def disassemble(cubin, folder, what="--dump-sass"):
    path = Path(folder) / "kernel.cubin"
    path.write_bytes(cubin)
    environment = {**os.environ, "PATH": f"{find_in_wheels('bin/cuobjdump').parent}:{os.environ['PATH']}"}
    return subprocess.check_output(["cuobjdump", what, path], env=environment, text=True)
