"""Compile a kernel with CuPy's NVRTC and headers, into sweep's build cache.

CuPy's own compile path cannot turn flush-to-zero off, and does not expose the binary with the signatures.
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
    """The output of one NVRTC compilation."""

    code: bytes
    symbols: dict[str, str]  # of template instances
    log: str


class CompiledKernel(NamedTuple):
    """A kernel's binary, its symbol in that binary, and its parameters if they are known."""

    binary: Binary
    symbol: str
    parameters: list[signature.Parameter] | None


def compile_kernel(text: str, name: str, options: tuple[str, ...]) -> CompiledKernel:
    """Compile the output of `prepare_source`, unless it is cached. This creates no CUDA context."""
    instances = (name,) if "<" in name or "::" in name else ()
    # Kernels of one source get one binary, whichever is asked for, and so share its __device__ variables.
    names = list(instances) or signature.kernel_names(text)
    binary = _compile_with_probe(text, names, options, instances)
    described, number = (
        (binary, names.index(name)) if name in names else (_compile_with_probe(text, [name], options, ()), 0)
    )
    parameters = signature.read_parameters(described.code, number, name, text)
    return CompiledKernel(binary, binary.symbols.get(name, name), parameters)


def device_runtime_library() -> str:
    """Return the path of libcudadevrt.a, which relocatable code links with, or raise FileNotFoundError.

    CuPy does not find it in CUDA 12's wheels.
    """
    folders = [Path(option[2:]) for option in cupy_internals.compiler_options(()) if option.startswith("-I")]
    for path in (folder.parent / lib / "libcudadevrt.a" for folder in folders for lib in ("lib64", "lib")):
        if path.is_file():
            return str(path)
    raise FileNotFoundError(
        "relocatable code needs libcudadevrt.a, which this CUDA runtime lacks; "
        'for CUDA 12, pip install "nvidia-cuda-runtime-cu12>=12.9"'
    )


def _compile_with_probe(
    text: str, names: list[str], options: tuple[str, ...], instances: tuple[str, ...]
) -> Binary:
    """Compile through the cache, with the signature probe for `names` unless the probe fails to compile."""
    if not any(re.match(r"--?ftz=", option) for option in options):
        options += ("--ftz=true",)
    if os.environ.get("CUPY_CUDA_COMPILE_WITH_DEBUG") == "1":
        options += ("--device-debug", "--generate-line-info")
    options = cupy_internals.compiler_options(options)

    @cupy_internals.without_gpu
    def fill(folder: Path) -> None:
        try:
            binary = _compile(signature.with_probe(text, names), options, instances)
        except cupy_internals.CompileException as error:
            if signature.PROBE_FILE not in str(error):
                raise
            binary = _compile(text, options, instances)
        (folder / "code").write_bytes(binary.code)
        (folder / "about.json").write_text(json.dumps([binary.symbols, binary.log]))

    folder = cached_build(
        "kernel", [signature.with_probe(text, names), options, instances, _compiler_id()], fill
    )
    return Binary((folder / "code").read_bytes(), *json.loads((folder / "about.json").read_text()))


@functools.cache
def _compiler_id() -> str:
    """Return a key for the compiler's build and the GPU's architecture, which even an empty binary records."""
    return f"{cupy.__version__} {hashlib.sha256(_compile('', (), ()).code).hexdigest()}"


def _compile(text: str, options: tuple[str, ...], instances: tuple[str, ...]) -> Binary:
    log = io.StringIO()
    if cupy_internals.nvrtc_version() >= (12, 9):
        options += ("--no-cache",)  # NVRTC's own cache can ignore a change of --ftz
    try:
        code, symbols = cupy_internals.compile_source(text, options, instances, log)
    except cupy_internals.CompileException as error:
        raise error.with_traceback(None) from None  # CuPy's frames say nothing that the log does not
    return Binary(code, symbols, log.getvalue().rstrip("\0"))
