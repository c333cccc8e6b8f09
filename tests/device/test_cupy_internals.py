"""Test CuPy's private names by compiling every suite's kernels with the installed CuPy, without a GPU.

`scripts/test-versions cupy` runs this under the oldest and the newest CuPy for CUDA 12 and 13.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import latency
import matmul
import reduction
import roundtrip
import transform
from commands import ROOT
from compiling import forked_compiles
from reduction_shape import choose_shape
from sweep.api.dtypes import dtype_from_name
from sweep.device.backend import Properties
from sweep.device.compiler.cuda_source import prepare_source
from sweep.device.compiler.deferral import defer, start_compile
from sweep.measure.cycles import KERNEL, with_timing_kernel
from sweep.paths import PACKAGE

cupy = pytest.importorskip("cupy")
from sweep.device import cupy_internals  # noqa: E402
from sweep.device.compiler import nvrtc  # noqa: E402

DOUBLE = np.dtype("float64")
SHAPE = choose_shape(Properties("GPU", 0, 132, 2048, 50 * 2**20), 10**8, 8, 1, 208, 512)
FUNCTION = {"SWEEP_FUNCTION": "latency_sin", "SWEEP_IN": DOUBLE, "SWEEP_OUT": DOUBLE}
# The source, the kernel's name, the macros and the options.
SUITES = {
    "latency": (with_timing_kernel(latency.SOURCE), KERNEL, FUNCTION, ()),
    "matmul": (matmul.SOURCE, "matmul", matmul.cuda_defines(dtype_from_name("bfloat16"), 16, 4), ()),
    "reduction": (
        reduction.SOURCE,
        "reduce",
        reduction.kernel_defines("sum", "tuned", DOUBLE, SHAPE),
        reduction.OPTIONS,
    ),
    "roundtrip": (roundtrip.SOURCE, "add_many_mapped", {}, ()),
    "transform": (transform.SOURCE, "transform", {"T": dtype_from_name("half"), "ITEMS": 8}, ()),
}


@pytest.fixture(autouse=True)
def without_a_gpu(monkeypatch, tmp_path):
    """Fake the architecture, which is all that CuPy needs from the GPU, and start with an empty cache."""
    monkeypatch.setattr(
        cupy.cuda.compiler, "_get_arch_for_options_for_nvrtc", lambda _=None: ("-arch=sm_90", "cubin")
    )
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    yield
    nvrtc._compiler_id.cache_clear()


def compiled(source, name, defines=None, options=()):
    text, options = prepare_source(source, defines or {}, options)
    return nvrtc.compile_kernel(text, name, options)


def test_no_suite_with_a_kernel_is_left_out():
    assert {path.parent.name for path in ROOT.glob("tasks/*/*.cu")} == set(SUITES)


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_compiles_and_its_parameters_are_read(suite):
    kernel = compiled(*SUITES[suite])
    assert kernel.symbol.encode() in kernel.binary.code
    assert kernel.parameters


@pytest.mark.parametrize(
    ("file", "name"), [("memory/array_kernels.cu", "fingerprint"), ("timing/event_timer.cu", "block_stream")]
)
def test_our_own_kernels_compile(file, name):
    assert compiled(PACKAGE / "device" / file, name).parameters


def test_the_headers_of_the_toolkit_cccl_and_cupy_are_found_and_a_template_gets_its_symbol():
    source = """
        #include <cuda_fp8.h>
        #include <cuda/std/cstdint>
        #include <cupy/math_constants.h>
        template <class T> __global__ void narrow(T* y, cuda::std::int32_t x) { *y = T(float(x)); }
    """
    kernel = compiled(source, "narrow<__nv_fp8_e4m3>")
    assert kernel.symbol.startswith("_Z6narrow")
    assert kernel.symbol.encode() in kernel.binary.code


def test_an_error_gives_the_compilers_log():
    with pytest.raises(cupy.cuda.compiler.CompileException, match=r'source\(1\).*"nothing" is undefined'):
        compiled('extern "C" __global__ void k(int* y) { *y = nothing; }', "k")


def test_the_device_runtime_is_found_or_its_remedy_is_given():
    if cupy.cuda.nvrtc.getVersion() >= (12, 9):
        assert Path(nvrtc.device_runtime_library()).read_bytes().startswith(b"!<arch>")
    else:
        try:
            assert Path(nvrtc.device_runtime_library()).is_file()
        except FileNotFoundError as error:  # as with the wheel of CUDA 12.4
            assert "nvidia-cuda-runtime-cu12>=12.9" in str(error)  # noqa: PT017


def test_the_methods_for_loading_and_linking_exist():
    assert {"add_ptr_data", "add_ptr_file", "complete"} <= set(dir(cupy.cuda.function.LinkState))
    assert {"load", "get_function"} <= set(dir(cupy.cuda.function.Module))


def test_the_core_options_can_be_read_and_written():
    for read, write in cupy_internals.core_options().values():
        write(value := read())
        assert read() == value


def test_the_names_for_checking_launches_exist():
    assert "kernel" in dir(cupy.RawKernel)
    assert {"funcGetAttribute", "CU_FUNC_ATTRIBUTE_NUM_REGS"} <= set(dir(cupy.cuda.driver))
    assert issubclass(cupy_internals.CUDADriverError, RuntimeError)


def test_forks_fill_our_cache_and_cupys_without_asking_for_the_gpu(monkeypatch, tmp_path):
    compiler, pid, source = cupy.cuda.compiler, os.getpid(), 'extern "C" __global__ void empty() {}'
    architecture = {pid: ("-arch=sm_90", "cubin")}
    monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", lambda _=None: architecture[os.getpid()])
    if cache := getattr(compiler, "_kernel_cache_backend", None):  # it has read CUPY_CACHE_DIR already
        monkeypatch.setattr(compiler, "_kernel_cache_backend", type(cache)(str(tmp_path)))
    with forked_compiles() as pool, cupy_internals.reporting_cache_misses(defer):
        start_compile(lambda: compiled(source, "empty"))
        start_compile(lambda: compiler._compile_module_with_cache(source, arch="90"))
        assert pool.submitted == 2
    assert [len(list(tmp_path.glob(pattern))) for pattern in ("sweep/kernel-*/code", "*.cubin")] == [1, 1]
