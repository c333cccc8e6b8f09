"""NVRTC and the disassembler from NVIDIA's wheels, which need no GPU."""

import ctypes
import functools
import importlib.util
import os
import subprocess
from pathlib import Path

from sweep.device.compiler.cuda_source import prepare_source


@functools.cache
def in_wheels(pattern):
    """A file of NVIDIA's wheels, in the folder that those of CUDA 13 share or else in one of CUDA 12's."""
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    return min(found for folder in folders for found in Path(folder).glob(f"*/{pattern}"))


@functools.cache
def library():
    ctypes.CDLL(in_wheels("lib/libnvrtc-builtins.so.*"), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(in_wheels("lib/libnvrtc.so.*"))


def compile_cubin(source, defines=None, options=(), arch="sm_90"):
    text, options = prepare_source(source, defines or {}, options)
    options = [
        *options,
        f"-arch={arch}",
        "-default-device",
        "-ftz=true",
        f"-I{in_wheels('include/cuda_fp16.h').parent}",
    ]
    nvrtc, program, size = library(), ctypes.c_void_p(), ctypes.c_size_t()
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
    environment = {**os.environ, "PATH": f"{in_wheels('bin/cuobjdump').parent}:{os.environ['PATH']}"}
    return subprocess.check_output(["cuobjdump", what, path], env=environment, text=True)
