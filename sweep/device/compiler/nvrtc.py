"""Compiling a kernel with CuPy's NVRTC and headers, into our own cache.

CuPy's own route cannot turn flush-to-zero off, and keeps the binary, with the signatures, to itself.
"""

import functools
import hashlib
import io
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import cupy

from sweep.device import cupy_internals
from sweep.device.compiler import signature
from sweep.device.compiler.build_cache import cached_build


class Binary(NamedTuple):
    code: bytes
    symbols: dict[str, str]  # of template instances
    log: str


class Compiled(NamedTuple):
    binary: Binary
    symbol: str
    parameters: list[signature.Parameter] | None


def compile_kernel(text: str, name: str, options: tuple[str, ...]) -> Compiled:
    """Compile what `prepare_source` gave, unless some process has. It opens no context on the GPU."""
    instances = (name,) if "<" in name or "::" in name else ()
    # Kernels of one source get one binary, whichever is asked for, and so share its __device__ variables.
    names = list(instances) or signature.kernel_names(text)
    binary = _probed(text, names, options, instances)
    described, number = (
        (binary, names.index(name)) if name in names else (_probed(text, [name], options, ()), 0)
    )
    parameters = signature.read_parameters(described.code, number, name, text)
    return Compiled(binary, binary.symbols.get(name, name), parameters)


def device_runtime_library() -> str:
    """The library that relocatable code is linked with. CuPy's own search misses it in CUDA 12's wheels."""
    folders = [Path(option[2:]) for option in cupy_internals.compiler_options(()) if option.startswith("-I")]
    for path in (folder.parent / lib / "libcudadevrt.a" for folder in folders for lib in ("lib64", "lib")):
        if path.is_file():
            return str(path)
    raise FileNotFoundError(
        "relocatable code needs libcudadevrt.a, which this CUDA runtime lacks; "
        'for CUDA 12, pip install "nvidia-cuda-runtime-cu12>=12.9"'
    )


def _probed(text: str, names: list[str], options: tuple[str, ...], instances: tuple[str, ...]) -> Binary:
    if not any(re.match(r"--?ftz=", option) for option in options):
        options += ("--ftz=true",)
    if os.environ.get("CUPY_CUDA_COMPILE_WITH_DEBUG") == "1":
        options += ("--device-debug", "--generate-line-info")
    options = cupy_internals.compiler_options(options)

    def fill(folder: Path) -> None:
        try:
            binary = _compile(signature.with_probe(text, names), options, instances)
        except cupy.cuda.compiler.CompileException as error:
            if signature.PROBE_FILE not in str(error):
                raise
            binary = _compile(text, options, instances)
        (folder / "code").write_bytes(binary.code)
        (folder / "about.json").write_text(json.dumps([binary.symbols, binary.log]))

    folder = cached_build(
        "kernel", [signature.with_probe(text, names), options, instances, _compiler()], fill
    )
    return Binary((folder / "code").read_bytes(), *json.loads((folder / "about.json").read_text()))


@functools.cache
def _compiler() -> str:
    """Names the compiler's build and the GPU's architecture, which even an empty binary records."""
    return f"{cupy.__version__} {hashlib.sha256(_compile('', (), ()).code).hexdigest()}"


def _compile(text: str, options: tuple[str, ...], instances: tuple[str, ...]) -> Binary:
    log = io.StringIO()
    if cupy.cuda.nvrtc.getVersion() >= (12, 9):
        options += ("--no-cache",)  # NVRTC's own can give one source's binary whatever --ftz says
    try:
        code, symbols = cupy_internals.compile_source(text, options, instances, log)
    except cupy.cuda.compiler.CompileException as error:
        raise error.with_traceback(None) from None  # CuPy's frames say nothing that the log does not
    return Binary(code, symbols, log.getvalue().rstrip("\0"))
