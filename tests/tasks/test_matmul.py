import importlib.util

import numpy as np
import pytest

import matmul
import sweep
from harness import stop_rule
from matmul_data import operands_and_product
from planning import plan
from sweep.api.dtypes import dtype_from_name
from sweep.measure.check.outputs import WrongOutputError

ONCE = stop_rule("count", samples=1, warmups=0, batch=1)
DTYPES = ["half", "bfloat16", "float", "double"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_on_the_whole_matrices_agrees_with_the_reference(cpu, dtype):
    for m, n, k in [(1, 1, 1), (3, 5, 7), (300, 515, 129), (2, 3, 300_000)]:
        row = cpu.measure(matmul.matmul(cpu.device, (m, n, k), dtype_from_name(dtype)), rule=ONCE)
        assert row["verified"]


def test_flops_and_bytes_are_counted(cpu):
    case = matmul.matmul(cpu.device, (2, 3, 5), dtype_from_name("half"))
    assert (case.flops, case.bytes_processed) == (60, 2 * (10 + 15 + 6))


@pytest.mark.parametrize("k", [4096, 1_000_000])
def test_sums_are_exact_in_a_float_in_any_order(k):
    a, b, product = operands_and_product((2, 2, k), np.dtype("float32"), 0)
    terms = a[:, None, :] * b.T
    assert terms.all()
    for ordered in (terms, terms[..., ::-1]):
        assert np.array_equal(np.cumsum(ordered, axis=2)[..., -1], product)


def lose_a_tile(a, b, c):
    c[:-1], c[-1, :-1] = a[:-1] @ b, a[-1] @ b[:, :-1]


def lose_a_step(a, b, c):
    c[:] = a[:, :-1] @ b[:-1]


def lose_a_step_in_one_tile(a, b, c):
    c[:] = a @ b
    c[:4, :4] = a[:4, 1:] @ b[1:, :4]


def misplace_the_tiles(a, b, c):
    c[:] = np.roll(a @ b, 256, axis=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fault", [lose_a_tile, lose_a_step, lose_a_step_in_one_tile, misplace_the_tiles])
def test_a_faulty_product_is_wrong(cpu, dtype, fault):
    case = matmul.matmul(cpu.device, (512, 8, 4096), dtype_from_name(dtype))
    a, b = (operand.astype(np.float32) for operand in case.inputs)
    case.run = lambda: fault(a, b, case.output)
    with pytest.raises(WrongOutputError):
        cpu.measure(case, rule=ONCE)


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"dtype": "int32"}, "takes half"),
        ({"shape": (1, 0, 1)}, "from 1"),
        ({"shape": (10**9,) * 3}, "memory"),
    ],
)
def test_points_that_do_not_apply(cpu, axes, reason):
    with pytest.raises(sweep.Skip, match=reason):
        matmul.matmul(cpu.device, **axes)


@pytest.mark.parametrize(("impl", "absent"), [("cublas", "torch"), ("triton", "triton")])
def test_an_impl_without_its_library_is_skipped(cpu, monkeypatch, impl, absent):
    monkeypatch.setattr(cpu.device, "kind", "cuda")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != absent)
    with pytest.raises(sweep.Skip, match=f"impl={impl} needs {absent} on this node"):
        matmul.matmul(cpu.device, impl=impl)


@pytest.mark.parametrize(
    ("axes", "min_count", "max_count"),
    [
        ("impl=cublas", 1, 1),
        ("impl=cuda", 10, 20),
        ("impl=triton", 1000, 5000),
        ("impl=triton dtype=float", 200, 2000),
    ],
)
def test_each_impl_is_tuned_over_its_own_axes_with_the_default_among_them(axes, min_count, max_count):
    candidates = (f"{name}={','.join(map(str, values))}" for name, values in matmul.matmul.tune.items())
    (default,) = plan(f"task=matmul {axes}").points
    settings = [point.axes for point in plan(f"-m task=matmul {axes} {' '.join(candidates)}").points]
    assert min_count <= len(settings) <= max_count
    assert default.axes in settings
