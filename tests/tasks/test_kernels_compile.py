"""Every kernel goes through NVRTC, and the machine code is what the timings assume."""

import re

import numpy as np
import pytest

import doc_examples
import latency
import matmul
import reduction
import roundtrip
import transform
from nvrtc import compile_cubin, disassemble
from reduction_shape import choose_shape
from sweep.api.dtypes import DTYPES, dtype_from_name
from sweep.device.backend import Properties
from sweep.measure.cycles import with_timing_kernel
from sweep.paths import PACKAGE

THREADS_PER_SM = {"sm_75": 1024, "sm_80": 2048, "sm_89": 1536, "sm_90": 2048, "sm_100": 2048, "sm_120": 1536}
STRICT = "--ptxas-options=--warning-as-error"  # launch bounds that a GPU cannot meet are only a warning


def reduction_cubin(op="sum", dtype="double", impl="tuned", n=10**8, teams=208, threads=512, arch="sm_90"):
    gpu = Properties("GPU", 0, 132, THREADS_PER_SM[arch], 50 * 2**20)
    arrays = reduction.array_count(op) * (impl == "tuned")
    shape = choose_shape(gpu, n, DTYPES[dtype].itemsize, arrays, teams, threads)
    defines = reduction.kernel_defines(op, impl, DTYPES[dtype], shape)
    return compile_cubin(reduction.SOURCE, defines, [*reduction.OPTIONS, STRICT], arch)


def instructions(cubin, folder):
    return re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@\S+ )?(.*?)\s*;", disassemble(cubin, folder))


def count(prefix, cubin, folder):
    return sum(line.startswith(prefix) for line in instructions(cubin, folder))


@pytest.mark.parametrize("op", reduction.Op.__args__)
def test_reductions(op):
    for dtype in ["double"] if op == "pi" else ["double", "float", "int", "uint", "long", "ulong"]:
        assert b"reduce" in reduction_cubin(op, dtype)
    assert b"reduce" in reduction_cubin(op, impl="plain", threads=33)
    assert b"reduce" in reduction_cubin(op, n=1000, teams=0)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_100", "sm_120"])
def test_other_generations(arch):
    assert b"reduce" in reduction_cubin(dtype="uint", arch=arch)
    assert b"block_stream" in compile_cubin(PACKAGE / "device/timing/event_timer.cu", arch=arch)


@pytest.mark.parametrize("arch", ["sm_75", "sm_89"])
def test_launch_bounds_suit_the_gpus_with_the_smallest_sms(arch):
    for threads in (1, 65, 100, 1024):
        assert b"reduce" in reduction_cubin(dtype="uint", threads=threads, arch=arch)
    assert b"transform" in compile_cubin(transform.SOURCE, {"T": DTYPES["int"], "ITEMS": 4}, [STRICT], arch)


def test_launch_bounds_for_a_larger_sm_are_noticed(monkeypatch):
    monkeypatch.setitem(THREADS_PER_SM, "sm_75", 2048)
    with pytest.raises(AssertionError, match="threads per SM"):
        reduction_cubin(arch="sm_75")


@pytest.mark.parametrize(
    ("dtype", "tile", "patch", "arch"),
    [
        ("half", 16, 4, "sm_75"),
        ("bfloat16", 32, 1, "sm_75"),
        ("float", 64, 4, "sm_90"),
        ("double", 128, 4, "sm_90"),
    ],
)
def test_matmul(dtype, tile, patch, arch):
    defines = matmul.cuda_defines(dtype_from_name(dtype), tile, patch)
    assert b"matmul" in compile_cubin(matmul.SOURCE, defines, [STRICT], arch)


def test_tuned_loads_are_wide_and_combined_separate_has_them_in_both_loops(tmp_path):
    tuned, plain, separate = (
        count("LDG.E.128.CONSTANT", reduction_cubin(**axes), tmp_path)
        for axes in ({}, {"impl": "plain"}, {"op": "combined_separate"})
    )
    assert tuned >= 4
    assert (plain, separate) == (0, 4 * tuned)  # for a whole array, and for sections


def test_kernel_parts_arithmetic_is_not_dropped(tmp_path):
    assert count(("FFMA", "FMUL"), reduction_cubin("kernel_part"), tmp_path) >= 100


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_transform_moves_sixteen_bytes_at_once(dtype, tmp_path):
    cubin = compile_cubin(transform.SOURCE, {"T": dtype, "ITEMS": 16 // dtype.itemsize})
    assert count(("LDG.E.128", "STG.E.128"), cubin, tmp_path) == 2


def test_roundtrip():
    assert b"add_many_mapped" in compile_cubin(roundtrip.SOURCE)


@pytest.mark.parametrize(
    ("fn", "work"),
    [("isalnum", "ISETP"), ("isalpha", "ISETP"), ("sin", "DFMA"), ("exp", "DFMA"), ("sqrt", "MUFU.RSQ")],
)
def test_a_functions_work_lies_between_the_clock_reads(fn, work, tmp_path):
    dtype = DTYPES["int" if fn.startswith("is") else "double"]
    defines = {"SWEEP_FUNCTION": f"latency_{fn}", "SWEEP_IN": dtype, "SWEEP_OUT": dtype}
    code = instructions(compile_cubin(with_timing_kernel(latency.SOURCE), defines), tmp_path)
    reads = [index for index, line in enumerate(code) if "SR_CLOCK" in line]
    assert [code[index].split()[0] for index in reads] == ["CS2R"] * 4
    empty, timed = (
        [line.split()[0] for line in code[start + 1 : end]] for start, end in (reads[:2], reads[2:])
    )
    assert {name.partition(".")[0] for name in empty} == {"LOP3", "STS"}
    assert any(name.startswith(work) for name in timed)
    assert timed[-1].startswith("STS")
    assert not any(name.startswith("DFMA") for name in code[: reads[2]])


def test_the_kernels_in_the_docs():
    assert b"axpy" in compile_cubin(doc_examples.FILES["axpy.cu"], {"T": np.dtype("float32"), "UNROLL": 4})
    source = doc_examples.FILES["horner.py"].split('"""')[1]
    defines = {"DEGREE": 8, "SWEEP_FUNCTION": "horner", "SWEEP_IN": "float", "SWEEP_OUT": "float"}
    assert b"sweep_time_function" in compile_cubin(with_timing_kernel(source), defines)
