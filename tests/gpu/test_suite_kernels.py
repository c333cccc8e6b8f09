import numpy as np
import pytest

import latency
import roundtrip
import sweep
import transform
import writer
from harness import stop_rule
from sweep.api.dtypes import DTYPES
from sweep.measure.check.outputs import WrongOutputError

pytestmark = pytest.mark.gpu
ONCE = stop_rule("count", samples=1, warmups=0, batch=1)
CHAIN = """
__device__ float chain(float x) {
#pragma unroll
  for (int step = 0; step < K; ++step) x = fma(x, x, x);
  return x;
}
"""


def check(gpu, task, **axes):
    assert gpu.measure(task(gpu.device, **axes), task.timer, ONCE)["verified"]


@pytest.mark.parametrize("dtype", ["long", "int", "short", "int8", "double", "float", "half"])
def test_transform_at_sizes_that_are_no_multiple_of_the_tile(gpu, dtype):
    for threads, items in [(0, 0), (33, 3), (1024, 16)]:
        for n in (1, 31, 4097, 1_000_003):
            check(gpu, transform.transform, dtype=DTYPES[dtype], n=n, threads=threads, items_per_thread=items)
    check(gpu, transform.transform, dtype=DTYPES[dtype], n=1001, impl="cupy")


def test_transform_past_two_to_the_32(gpu):
    if gpu.device.properties.memory_bytes < 16 * 2**30:
        pytest.skip("needs 13 GiB of GPU memory")
    check(gpu, transform.transform, dtype="int8", n=2**32 + 77)


@pytest.mark.parametrize("impl", ["plain", "tuned"])
@pytest.mark.parametrize(
    ("chunk", "buffer"), [(1000, 4096), (3000, 4097), (4096, 4096), (5000, 4096), (777, 0), (3, 10**9)]
)
def test_writer_at_the_edges(gpu, impl, chunk, buffer):
    check(gpu, writer.writer, total=100_003, chunk=chunk, buffer=buffer, impl=impl)


@pytest.mark.parametrize("impl", ["separate", "tuned"])
@pytest.mark.parametrize("program", ["add_two", "add_many"])
def test_roundtrip(gpu, program, impl):
    check(gpu, roundtrip.roundtrip, program=program, impl=impl)


@pytest.mark.parametrize("way", [roundtrip._mapped, roundtrip._separate])
def test_every_roundtrip_sends_its_arguments_and_holds_their_sums_when_it_returns(gpu, way):
    arguments, rng = np.empty(10, np.float32), np.random.default_rng(0)
    run, results = way(gpu.device, "add_many", arguments, 5)
    outlast_the_polls = gpu.spin_kernel(0.05)
    for call in range(2000):
        arguments[:] = rng.integers(1000, size=10)
        if call == 1000:
            outlast_the_polls()
        run()
        assert results.tolist() == (arguments[::2] + arguments[1::2]).tolist()


@pytest.mark.parametrize("fn", ["isalnum", "isalpha", "sin", "exp", "sqrt"])
def test_latency_with_a_block_that_is_no_multiple_of_a_warp(gpu, fn):
    case = latency.latency(gpu.device, fn=fn, threads=45)
    row = gpu.measure(case, rule=stop_rule("converge"))
    cycles = case.metrics()
    assert (row["verified"], row["timer"], cycles["active_threads"]) == (True, "self", 45)
    assert 5 < cycles["cycles_min"] <= cycles["cycles_mean"] <= cycles["cycles_max"] < 2000
    assert row["median_s"] * row["sm_clock_mhz"] * 1e6 == pytest.approx(cycles["cycles_mean"], rel=0.1)


def chain_cycles(gpu, k, dtype=np.float32):
    start = -np.ones(1, dtype)
    source = CHAIN if dtype is np.float32 else CHAIN.replace("float", "double")
    case = sweep.time_device_function(
        gpu.device, source, "chain", inputs=start, expected=start * (k == 0), defines={"K": k}
    )
    assert gpu.measure(case, rule=stop_rule("converge"))["verified"]
    return case.metrics()["cycles_mean"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_latency_of_nothing_is_zero_and_of_a_chain_is_a_straight_line(gpu, dtype):
    lengths = [1, 2, 4, 8, 16, 32, 64, 128]
    empty, *cycles = (chain_cycles(gpu, k, dtype) for k in [0, *lengths])
    slope, offset = np.polyfit(lengths, cycles, 1)
    print(f"{dtype.__name__}: empty {empty}, chains {cycles}, {slope:.2f} cycles a step")
    assert abs(empty) <= 2
    assert slope >= 2
    assert cycles == pytest.approx([offset + slope * k for k in lengths], abs=3, rel=0.02)


@pytest.mark.parametrize(
    ("module", "right", "wrong", "axes"),
    [
        (transform, "i < n;", "i < n - 1;", {"n": 1_000_003}),
        (transform, "static_cast<T>(5)", "static_cast<T>(4)", {"n": 100_000, "dtype": "float16"}),
        (latency, "< 26", "< 2", {"fn": "isalpha"}),
        (roundtrip, "pair.x + pair.y", "pair.x + pair.x", {"program": "add_many"}),
        (
            roundtrip,
            "sums[threadIdx.x] =",
            "if (threadIdx.x < 4) sums[threadIdx.x] =",
            {"program": "add_many"},
        ),
        (roundtrip, "*sum = *x + *x;", "*sum = *x;", {"impl": "separate"}),
    ],
)
def test_a_broken_kernel_is_wrong(gpu, tmp_path, monkeypatch, module, right, wrong, axes):
    broken = tmp_path / "broken.cu"
    broken.write_text(module.SOURCE.read_text().replace(right, wrong))
    monkeypatch.setattr(module, "SOURCE", broken)
    with pytest.raises(WrongOutputError):
        check(gpu, getattr(module, module.__name__), **axes)


def test_an_edited_header_is_compiled_again(gpu, tmp_path):
    source = tmp_path / "é kernel.cu"
    source.write_text(
        '#include "value.cuh"\ntemplate <class U> __global__ void put(U* out) { *out = VALUE; }'
    )
    out = gpu.device.xp.zeros(1, np.int32)
    for value in (1, 2):
        (tmp_path / "value.cuh").write_text(f"#define VALUE {value}\n")
        gpu.device.kernel(source, "put<int>")((1,), (1,), (out,))
        assert out.item() == value
