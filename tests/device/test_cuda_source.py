"""Test the preparation of CUDA source, the search for its headers, and the build cache."""

import ctypes
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sweep
from commands import ROOT
from nvrtc import compile_cubin
from sweep.api.dtypes import dtype_from_name, dtype_name
from sweep.device.compiler import library
from sweep.device.compiler.build_cache import cached_build
from sweep.device.compiler.cuda_source import included_files, prepare_source
from sweep.measure.cycles import with_timing_kernel

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path_factory.mktemp("kernel cache é")))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


@pytest.mark.parametrize(
    ("name", "size"), [("bfloat16", 2), ("float8_e4m3", 1), ("float8_e5m2", 1), ("half", 2)]
)
def test_narrow_floats_bring_their_c_type_and_header(name, size):
    dtype = dtype_from_name(name)
    assert (dtype.itemsize, dtype_name(dtype)) == (size, name)
    compile_cubin(
        f'static_assert(sizeof(T) == {size}, ""); __device__ float f(T x) {{ return float(x); }}',
        {"T": dtype},
    )


def test_float8_e4m3_is_the_kind_without_infinities():
    assert np.isnan(np.array(np.inf).astype(dtype_from_name("float8_e4m3")))


def test_ml_dtypes_is_imported_only_for_its_own_types():
    script = "import sys, sweep.worker.worker, sweep.api.dtypes as d; d.dtype_from_name('half'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not {"ml_dtypes", "torch", "jax", "cupy"} & set(loaded)


@pytest.mark.parametrize(
    ("files", "defines", "options"),
    [
        ({"k.cu": "#include WHICH", "v.cuh": ""}, {"WHICH": '"v.cuh"'}, []),
        ({"k.cu": "#include WHICH", "v.table": ""}, {"WHICH": '"v.table"'}, []),
        ({"k.cu": '#define WHICH "deep/v.cuh"\n#include WHICH // which', "deep/v.cuh": ""}, {}, []),
        ({"k.cu": "#define S(x) #x\n#define H(x) S(x.h)\n#include H(V)", "v.h": ""}, {"V": "v"}, []),
        ({"k.cu": '#include "a/b.h"', "a/b.h": "#include W", "a/v.h": ""}, {"W": '"v.h"'}, []),
        ({"k.cu": '#include "a/b.h"', "a/b.h": '#include "../v.h"', "v.h": ""}, {}, []),
        ({"k.cu": "#include <v.h>", "inc/v.h": ""}, {}, ["-I", "inc"]),
        ({"k.cu": "", "v.h": ""}, {}, ["--pre-include=v.h"]),
        ({"k.cu": '#include "cutlass/a.h"', "cutlass/a.h": '#include "cute/v.h"', "cute/v.h": ""}, {}, []),
    ],
)
def test_an_edited_header_is_recompiled_however_it_is_included(
    tmp_path, monkeypatch, files, defines, options
):
    monkeypatch.chdir(tmp_path)
    source, header = write(tmp_path, files), tmp_path / list(files)[-1]
    prepared = []
    for name in ("before_edit", "after_edit"):
        header.write_text(f'extern "C" __global__ void {name}() {{}}\n')
        prepared.append(prepare_source(source, defines, options))
        assert name.encode() in compile_cubin(source, defines, options)
    assert prepared[0] != prepared[1]


def test_the_files_that_a_macro_may_name_are_found_without_its_value(tmp_path):
    write(tmp_path, {"a.cuh": "", "b/c.h": "", "notes.txt": ""})
    assert included_files("#include WHICH\n", [tmp_path]) == [tmp_path / "a.cuh", tmp_path / "b/c.h"]
    assert included_files("# include the others\n", [tmp_path]) == []


def test_the_cache_key_does_not_depend_on_the_source_folder(tmp_path):
    files = {"k.cu": '#include "a.h"', "a.h": "#include <cuda_fp16.h>"}
    here, there = (
        prepare_source(write(tmp_path / name, files), {"T": 1}, []) for name in ("here", "there é")
    )
    assert here == there


def test_macros_reach_the_tasks_headers_and_no_system_header(tmp_path):
    files = {
        "k.cu": '#include "own.h"\n#include "own.h"\n#include <lib.h>\nstatic_assert(same(T(N)) == OWN, "");',
        "own.h": '#pragma once\n#include "cutlass/same.h"\nconstexpr T OWN = N;',
        "cutlass/same.h": "template <class T, int N = 0> __device__ constexpr T same(T x) { return x; }",
        "system/lib.h": 'template <class T> struct Box {};\nstatic_assert(NDEBUG == 1, "");',
        "system/cuda_runtime.h": "",
    }
    defines = {"T": np.dtype("int32"), "N": 3, "NDEBUG": 1}
    assert compile_cubin(write(tmp_path, files), defines, [f"-I{tmp_path / 'system'}"])


def test_an_error_names_the_tasks_own_file_and_line(tmp_path):
    source = write(
        tmp_path, {"k.cu": '#include "é h.h"', "é h.h": "#include <cuda_fp16.h>\nint x = nothing;"}
    )
    with pytest.raises(AssertionError, match=r"h\.h\(2\): error"):
        compile_cubin(source, {"T": 1})


def test_macros_do_not_reach_the_cycle_counter():
    defines = {
        "T": "float",
        "BYTES": 3,
        "start": 0,
        "SWEEP_FUNCTION": "twice<T>",
        "SWEEP_IN": "float",
        "SWEEP_OUT": "float",
    }
    source = "#define zero 0\ntemplate <class U> __device__ U twice(U x) { return x + x + zero; }"
    assert b"sweep_time_function" in compile_cubin(
        with_timing_kernel(source, ["T", "BYTES", "start"]), defines
    )


def test_concurrent_requests_build_once_and_a_failed_build_leaves_nothing():
    fills = []

    def fill(folder):
        fills.append(folder)
        (folder / "made").write_text("whole")

    with pytest.raises(ZeroDivisionError):
        cached_build("test", "key", lambda folder: 1 / 0)
    with ThreadPoolExecutor(8) as pool:
        [entry] = set(pool.map(lambda _: cached_build("test", "key", fill), range(8)))
    assert ((entry / "made").read_text(), len(fills), list(entry.parent.iterdir())) == ("whole", 1, [entry])


@needs_nvcc
def test_libraries_are_cached_by_defines_and_share_no_statics(tmp_path):
    files = {
        "l.cu": '#include "l.h"\nextern "C" int first() { return kept(N); }',
        "l.h": "#include <array>\ninline int kept(T x) { static T first = x; return first; }",
    }
    source = write(tmp_path, files)

    def build(n):
        return library.build_library(
            *prepare_source(source, {"T": np.dtype("int32"), "N": n, "value_type": 0}, []), (9, 0)
        )

    assert [ctypes.CDLL(build(n)).first() for n in (3, 4)] == [3, 4]
    assert build(3).stat().st_mtime_ns < build(4).stat().st_mtime_ns == build(4).stat().st_mtime_ns


def test_a_missing_nvcc_gets_its_remedy_and_the_cpu_skips(cpu, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(FileNotFoundError, match="install the CUDA Toolkit"):
        library.build_library("", [], (9, 0))
    with pytest.raises(sweep.Skip, match="device=cpu"):
        cpu.device.library("int x;")
