"""Tolerances that prove little, tolerances for each output, and runs that change their own data."""

import ml_dtypes
import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.measure.check.outputs import WrongOutputError

TWO_SAMPLES = stop_rule("count", samples=2, warmups=0, batch=1)
X = np.linspace(1, 2, 100, dtype="f4")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def harness(request):
    return request.getfixturevalue(request.param)


def weakness(harness, run, **case):
    row = harness.measure(sweep.Case(run, **case), "wall", TWO_SAMPLES)
    assert row["verified"]
    return row["message"] if "weak_check" in row["warnings"] else ""


@pytest.mark.parametrize("n", [1000, 300_001])
@pytest.mark.parametrize(
    ("low", "high", "last", "case", "said"),
    [
        (0.48, 0.52, 0.5, {"atol": 0.011, "rtol": 0.02}, "a constant output would pass"),
        (-0.52, -0.48, -0.5, {"atol": 0.021}, "range of -0.52 to -0.48"),
        (0.48, 0.52, 0.5, {"atol": 0.009, "rtol": 0.02}, ""),
        (0.48, 0.52, 0.6, {"atol": 0.021}, ""),
        (0.48, 0.52, -np.inf, {"atol": 0.021}, ""),
        (2, 2, 2, {"atol": 0.1}, ""),
        (1e-5, 1e-3, 1, {"atol": 0.02}, "zeros would pass for all but 1 of"),
        (1e-5, 1e-3, 1, {"atol": 5e-4}, ""),
        (0, 0, 1, {"atol": 0.02}, ""),
    ],
)
def test_a_tolerance_that_hides_the_reference(harness, n, low, high, last, case, said):
    expected = np.append(np.linspace(low, high, n), last)
    found = weakness(harness, harness.device.xp.asarray(expected).copy, expected=expected, **case)
    assert said in found if said else not found


@pytest.mark.parametrize(("count", "is_weak"), [(400, False), (4000, True)])
def test_a_float_output_whose_tolerance_spans_several_integers(cpu, count, is_weak):
    indices = np.arange(count)
    assert ("looser" in weakness(cpu, lambda: indices.astype("f2"), expected=indices)) == is_weak


def test_a_tolerance_may_be_a_tensor_with_no_axes(cpu):
    x = pytest.importorskip("torch").from_numpy(X)
    assert not weakness(cpu, lambda: x + 1e-3, expected=x, atol=1e-3 * x.max())


@pytest.mark.parametrize(
    ("data", "output", "reference", "case", "is_weak"),
    [
        ("f4", "f2", "f4", {}, True),
        ("f4", ml_dtypes.bfloat16, "f2", {}, True),
        ("f8", "f4", "f8", {}, True),
        ("f4", "f2", "f4", {"rtol": 2e-3}, False),
        ("f4", "f4", "f8", {}, False),
        ("f4", "f2", "f2", {}, False),
    ],
)
def test_an_output_of_lower_precision(cpu, data, output, reference, case, is_weak):
    x = X.astype(data)
    found = weakness(cpu, lambda: x.astype(output), expected=x.astype(reference), **case)
    assert ("looser default" in found) == is_weak


def test_each_output_has_its_own_tolerance(cpu):
    small = X.astype(ml_dtypes.float8_e4m3fn)

    def check(factor, **case):
        def run():
            return small.copy(), {"sum": factor * X, "max": X + 0}

        return weakness(cpu, run, expected=(small, {"sum": 2 * X, "max": X}), **case)

    assert "give one for each output" in check(2.2, rtol=0.13)
    assert not check(2, rtol=(0.13, None))
    assert not check(2.01, rtol=[0.13, {"sum": 0.01}])
    assert not check(2.01, atol=(None, {"sum": 0.03, "max": 0}))
    with pytest.raises(WrongOutputError, match="output 1 'sum'"):
        check(2.2, rtol=(0.13, {"max": 0.13}))
    for rtol in ((0.1, 0.1, 0.1), {"sum": 0.1}, (0.1, {"mean": 0.1}), ((0.1, 0.1), 0.1)):
        with pytest.raises(ValueError, match="give one number, or one for each"):
            check(2, rtol=rtol)


@pytest.mark.parametrize("written", [0, 7])
def test_a_run_that_changes_expected_is_wrong(harness, written):
    expected = harness.device.xp.asarray(2 * X)

    def run():
        expected.fill(written)
        return harness.device.xp.zeros_like(expected)

    with pytest.raises(WrongOutputError, match="run wrote into expected"):
        weakness(harness, run, expected=expected)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("is_returned", [False, True])
def test_a_kernel_that_accumulates_is_told_to_reset(cpu, dtype, is_returned):
    total = np.zeros(9, dtype)
    with pytest.raises(WrongOutputError, match="give reset="):
        weakness(cpu, lambda: total.__iadd__(3), output=None if is_returned else total, expected=3)


def test_a_kernel_that_is_simply_wrong_is_not_told_to_reset(cpu):
    y = np.zeros(9)
    with pytest.raises(WrongOutputError) as raised:
        weakness(cpu, lambda: y.fill(2), output=y, expected=3)
    assert "reset" not in str(raised.value)


def test_a_reset_may_draw_new_data_and_a_new_answer(cpu):
    x, expected, rng = X.copy(), X.copy(), np.random.default_rng(0)

    def reset():
        x[:] = rng.random(len(x))
        expected[:] = np.sort(x)

    assert not weakness(cpu, x.sort, output=x, expected=expected, reset=reset)


@pytest.mark.parametrize("n", [9, 300_001])
def test_an_array_as_atol_gives_each_element_its_own(harness, n):
    x = np.linspace(1, 100, n)
    on_device = harness.device.xp.asarray(x)
    assert not weakness(harness, lambda: 1.0005 * on_device, expected=x, atol=1e-3 * x)
    with pytest.raises(WrongOutputError, match="at index 0"):
        weakness(harness, lambda: on_device + 0.01, expected=x, atol=1e-3 * x)
