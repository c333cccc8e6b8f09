import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reduction
import reduction_data
import sweep
from harness import stop_rule
from periodic import PERIOD
from reduction_shape import choose_shape
from sweep.device.backend import Properties
from sweep.measure.check.outputs import WrongOutputError

ONCE = stop_rule("count", samples=1, warmups=0, batch=1)
H100 = Properties("GPU", 0, 132, 2048, 50 * 2**20)
OPS = [op for op in reduction.Op.__args__ if op != "pi"]
DTYPES = ["float64", "float32", "uint32", "int32", "uint64", "int64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS)
def test_the_closed_form_agrees_with_numpy_on_the_whole_array(cpu, op, dtype):
    for n in (1, 2, 31, PERIOD, PERIOD + 1, 1_000_003):
        assert cpu.measure(reduction.reduction(cpu.device, op=op, dtype=dtype, n=n), rule=ONCE)["verified"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS)
def test_the_data_exposes_lost_elements(cpu, op, dtype):
    n = 1_000_003
    case = reduction.reduction(cpu.device, op=op, dtype=dtype, n=n)
    x, y = reduction.inputs(cpu.device, op, np.dtype(dtype), n)
    losses = [slice(n - 1), slice(n // 2)]
    if op not in ("max", "min") and (op, dtype) != ("mult", "float32"):
        losses.append(slice(1, n))
    assert case.expected != 0
    for kept in losses:
        case.run = reduction.library_call(np, op, x[kept], y[kept], n)
        with pytest.raises(WrongOutputError):
            cpu.measure(case, rule=ONCE)


def test_pi(cpu):
    for n in (1, 2, 99_999, 100_000, 3_000_001):
        assert cpu.measure(reduction.reduction(cpu.device, op="pi", n=n), rule=ONCE)["verified"]
    assert 1e-11 < abs(reduction_data.leibniz(5_000_000_000) - math.pi) < 1e-6


@pytest.mark.parametrize("axes", [{"op": "pi", "dtype": "uint32"}, {"dtype": "float16"}, {"n": 10**15}])
def test_points_that_do_not_apply(cpu, axes):
    with pytest.raises(sweep.Skip):
        reduction.reduction(cpu.device, **axes)


def test_bytes_are_the_size_of_the_input_arrays(cpu):
    cases = (reduction.reduction(cpu.device, op=op, n=10) for op in ("sum", "dot", "combined_separate", "pi"))
    assert [case.bytes_processed for case in cases] == [80, 160, 80, None]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    n=st.integers(0, 36).flatmap(lambda bits: st.integers(1, 2**bits)),
    item_bytes=st.sampled_from([4, 8]),
    arrays=st.integers(0, 2),
    teams=st.sampled_from([0, 0, 1, 208]) | st.integers(1, 100_000),
    threads=st.sampled_from([0, 512]) | st.integers(0, 1024),
    sm_count=st.sampled_from([1, 20, 132]),
)
def test_a_shape_honours_what_was_asked_and_covers_the_array(n, item_bytes, arrays, teams, threads, sm_count):
    shape = choose_shape(Properties("GPU", 0, sm_count, 2048, 2**25), n, item_bytes, arrays, teams, threads)
    assert (shape.teams, shape.threads) == (teams or shape.teams, threads or shape.threads)
    assert 1 <= shape.workers <= shape.threads <= 1024
    assert 1 <= shape.busy_teams <= shape.teams
    assert shape.workers == shape.threads or (shape.teams == 1 and shape.workers.bit_count() == 1)
    assert 0 <= shape.section_tiles < 2**32
    if shape.one_pass:
        assert shape.busy_teams == shape.teams
        vectors, tail = divmod(n, 16 // item_bytes)
        assert shape.teams * shape.workers * shape.loads >= vectors
        assert shape.workers >= tail


@pytest.mark.parametrize(
    ("n", "teams", "busy"),
    [
        (100, 10_400, 1),
        (10**6, 10_400, 245),
        (177_777_777, 208, 208),
        (177_777_777, 400, 396),
        (177_777_777, 100_000, 21_701),
        (177_777_777, 10_400, 10_400),
    ],
)
def test_the_number_of_busy_teams_is_limited_by_the_work(n, teams, busy):
    assert choose_shape(H100, n, 8, 1, teams, 512).busy_teams == busy


def test_scalar_loads_keep_fewer_teams_busy():
    busy = [choose_shape(H100, 177_777_777, 8, 0, teams, 512).busy_teams for teams in (10_400, 100_000)]
    assert busy == [10_400, 10_850]


def test_arithmetic_gives_each_sm_the_same_number_of_teams():
    shapes = [choose_shape(H100, 5 * 10**9, 8, 0, teams, 512, True) for teams in (100, 208, 300, 100_000)]
    assert [shape.busy_teams for shape in shapes] == [100, 132, 264, 3168]


def test_one_kernel_serves_every_size_and_count_of_teams():
    shapes = [
        choose_shape(H100, 10**power, 8, 1, teams, 512) for power in range(10) for teams in (208, 10_400)
    ]
    assert len({str(shape.defines()) for shape in shapes}) == 1


def test_cases_that_exist_together_do_not_change_each_others_data(cpu):
    cases = [reduction.reduction(cpu.device, op=op, n=1000) for op in ("sum", "min", "max", "dot")]
    assert all(cpu.measure(case, rule=ONCE)["verified"] for case in cases)


@pytest.mark.parametrize("seen", [slice(-1, None), slice(1, None), slice(None, None, 1000)])
def test_a_maximum_that_reads_part_of_the_array_is_wrong(cpu, monkeypatch, seen):
    monkeypatch.setattr(reduction, "library_call", lambda xp, op, x, y, n: x[seen].max)
    with pytest.raises(WrongOutputError):
        cpu.measure(reduction.reduction(cpu.device, op="max", n=100_001), rule=ONCE)
