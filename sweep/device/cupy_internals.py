"""Every private or undocumented name of CuPy that sweep uses.

The extras in pyproject.toml allow only the releases that `scripts/test-versions cupy` has passed.
"""

import os
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TextIO

import cupy

Accessors = tuple[Callable[[], Any], Callable[[Any], object]]
CompileException = cupy.cuda.compiler.CompileException
CUDADriverError = cupy.cuda.driver.CUDADriverError
_ARRAY_HEADER = "cupy/carray.cuh"


class RawKernel(cupy.RawKernel):  # type: ignore[misc]
    """A `cupy.RawKernel` whose function can be replaced."""

    kernel: Any = None  # CuPy launches this function, and reads the kernel's attributes from it


def is_cufft_loaded() -> bool:
    return "cupy.cuda.cufft" in sys.modules


def nvrtc_version() -> tuple[int, int]:
    return cupy.cuda.nvrtc.getVersion()  # type: ignore[no-any-return]


def function_handle(kernel: Any) -> int:
    """Return the CUfunction of a `cupy.RawKernel`."""
    return int(kernel.kernel.ptr)


def function_attribute(function: Any, name: str) -> int:
    """Return the attribute `CU_FUNC_ATTRIBUTE_<name>` of a loaded kernel function."""
    driver = cupy.cuda.driver
    return int(driver.funcGetAttribute(getattr(driver, f"CU_FUNC_ATTRIBUTE_{name}"), function.ptr))


def compiler_options(options: tuple[str, ...]) -> tuple[str, ...]:
    """Add the C++ standard and the folders of CuPy's and the toolkit's headers, as `RawKernel` does."""
    core, compiler = cupy._core.core, cupy.cuda.compiler
    options = core.assemble_cupy_compiler_options(options)
    if hasattr(core, "add_cupy_include_dirs"):  # from 14.3
        options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(options))
    elif hasattr(compiler, "_get_extra_include_dir_opts"):  # 14.0
        options += compiler._get_extra_include_dir_opts()
    return options


def compile_source(
    text: str, options: tuple[str, ...], instances: tuple[str, ...], log: TextIO
) -> tuple[bytes, dict[str, str]]:
    """Compile for the current GPU, and return the binary and the symbols of the template `instances`."""
    code, symbols = cupy.cuda.compiler.compile_using_nvrtc(
        text, options, name_expressions=instances, log_stream=log, cache_in_memory=True
    )
    return code, symbols or {}


def without_gpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that compiles, so that it also works in a forked child, which cannot query the GPU."""
    architecture, pid = cupy.cuda.compiler._get_arch_for_options_for_nvrtc(), os.getpid()

    def call(*arguments: Any) -> Any:
        if os.getpid() != pid:
            cupy.cuda.compiler._get_arch_for_options_for_nvrtc = lambda _=None: architecture
        return function(*arguments)

    return call


@contextmanager
def reporting_cache_misses(on_miss: Callable[[Hashable, Callable[[], object]], None]) -> Iterator[None]:
    """Inside this block, call `on_miss` before each compile of a raw kernel that misses CuPy's disk cache.

    `on_miss` gets a key, and a function with which a forked child fills the cache. That function then fails to
    load the module. The kernels of CuPy's array operations are left out, since few are needed by one point alone.
    """
    compiler = cupy.cuda.compiler
    if not hasattr(compiler, "_compile_with_cache_cuda"):  # raw kernels are then compiled one at a time
        yield
        return
    with_cache, with_nvrtc = compiler._compile_with_cache_cuda, compiler._compile_using_nvrtc_no_warning
    fill_cache: ContextVar[Callable[[], object] | None] = ContextVar("fill_cache", default=None)

    def look_up(source: str, options: Any, arch: str | None, *others: Any, **keywords: Any) -> Any:
        call = partial(with_cache, source, options, arch or compiler._get_arch(), *others, **keywords)
        token = fill_cache.set(without_gpu(call))
        try:
            return call()
        finally:
            fill_cache.reset(token)

    def report_and_compile(*arguments: Any, **keywords: Any) -> Any:
        if (fill := fill_cache.get()) and _ARRAY_HEADER not in arguments[0]:
            on_miss(repr(arguments), fill)
        return with_nvrtc(*arguments, **keywords)

    compiler._compile_with_cache_cuda, compiler._compile_using_nvrtc_no_warning = look_up, report_and_compile
    try:
        yield
    finally:
        compiler._compile_with_cache_cuda, compiler._compile_using_nvrtc_no_warning = with_cache, with_nvrtc


def link(code: bytes, library: str) -> bytes:
    """Link relocatable code with a static library."""
    linker = cupy.cuda.function.LinkState()
    linker.add_ptr_data(code, "kernel.ptx")
    linker.add_ptr_file(library)
    return bytes(linker.complete())


def load_module(code: bytes) -> Any:
    """Load a compiled binary onto the current GPU, and return the module."""
    module = cupy.cuda.function.Module()
    module.load(code)
    return module


def core_options() -> dict[str, Accessors]:
    """Return a getter and a setter for each of CuPy's choices of reduction library and matmul precision."""

    def option(name: str, *arguments: str) -> Accessors:
        return (
            lambda: getattr(cupy._core, f"get_{name}")(*arguments),
            lambda value: getattr(cupy._core, f"set_{name}")(*arguments, value),
        )

    return {
        **{name: option(name) for name in ("reduction_accelerators", "routine_accelerators")},
        **{f"compute type of {code}": option("compute_type", code) for code in "efdFD"},
    }
