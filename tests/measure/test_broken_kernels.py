"""Broken kernels that a plain comparison would pass, on the CPU and on the GPU."""

import functools
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.api.dtypes import dtype_from_name
from sweep.measure.check.case_checks import CaseChecks
from sweep.measure.check.outputs import WrongOutputError

THREE_SAMPLES = stop_rule("count", samples=3, warmups=0, batch=1)
SIZES = (100, 70_001)  # the GPU compares the larger itself
KEYS = itertools.count()


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def harness(request):
    return request.getfixturevalue(request.param)


def measure(harness, task):
    return harness.measure_task(task, "wall", THREE_SAMPLES)


def check_warnings(row):
    return {"weak_check", "cache_changed"} & set(row["warnings"])


def to_device(device, host):
    return device.xp.asarray(host.view(f"u{min(host.itemsize, 8)}")).view(host.dtype)


def writes(got, expected, **case):
    """Return a task whose run copies `got` into the output."""

    def task(device):
        source, output = to_device(device, got), to_device(device, np.zeros_like(got))

        def run():
            if device.kind == "cpu":
                output[...] = source
            else:
                output.data.copy_from_device_async(source.data, source.nbytes)

        return sweep.Case(run, output=output, expected=expected, **case)

    return task


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(
    ("got", "expected", "case", "said"),
    [
        (0.0, 2e-4, {"atol": 1e-2}, "tolerance is wider"),
        (5.0, 5.0, {"rtol": 1.0}, "tolerance is wider"),
        (0, 0, {}, "reference is zero"),
        (np.nan, np.nan, {}, "all NaN or infinite"),
        (np.inf, np.inf, {}, "all NaN or infinite"),
    ],
)
def test_a_weak_check_says_why(harness, n, got, expected, case, said):
    row = measure(harness, writes(np.full(n, got), np.full(n, expected), **case))
    assert (check_warnings(row), row["verified"]) == ({"weak_check"}, True)
    assert said in row["message"]


@pytest.mark.parametrize("n", SIZES)
def test_one_significant_element_is_enough_and_the_worst_error_is_kept(harness, n):
    expected = np.zeros(n)
    expected[[0, 1, -1]] = np.nan, np.inf, 8
    row = measure(harness, writes(expected * 1.03125, expected, rtol=0.1))
    assert (check_warnings(row), row["max_error"]) == (set(), 0.25)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("dtype", "?bBhHiIlLefdFD")
def test_every_type_is_compared_and_poisoned(harness, n, dtype):
    right = (np.arange(n) % 7 - 1).astype(dtype)
    assert measure(harness, writes(right, right))["max_error"] == 0
    wrong = right.copy()
    wrong[[-9, -2]] = right[[-9, -2]] == 0
    with pytest.raises(WrongOutputError, match=rf"index {n - 9} \(2 of {n} differ\)"):
        measure(harness, writes(wrong, right))
    with pytest.raises(WrongOutputError, match=f"{n} of {n} differ"):
        measure(
            harness,
            lambda device: sweep.Case(lambda: None, output=to_device(device, right.copy()), expected=right),
        )


@pytest.mark.parametrize("n", SIZES)
def test_long_integers_are_exact(harness, n):
    for got, expected in (
        (np.int64(2**62 + 1), 2.0**62),
        (np.uint64(2**64 - 2), 2**64 - 1),
        (np.uint64(2**64 - 1), -1),
    ):
        with pytest.raises(WrongOutputError, match=f"got {got}"):
            measure(harness, writes(np.full(n, got), expected))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3", "float8_e5m2"])
def test_narrow_floats_pass_when_rounded_and_fail_when_off(harness, n, name):
    exact, dtype = np.linspace(-3, 3, n), dtype_from_name(name)
    row = measure(harness, writes(exact.astype(dtype), exact))
    assert (row["verified"], check_warnings(row)) == (True, {"weak_check"})  # for the default rtol
    assert row["max_error"] == np.abs(exact.astype(dtype).astype(float) - exact).max()
    with pytest.raises(WrongOutputError, match=r"got -6\.0, expected -3\.0"):
        measure(harness, writes((2 * exact).astype(dtype), exact.astype(dtype)))


def test_a_zero_flag_beside_a_result_is_not_a_weak_check(cpu):
    row = cpu.measure(sweep.Case(lambda: (np.ones(3), 0), expected=(1, 0)), rule=THREE_SAMPLES)
    assert (row["verified"], check_warnings(row)) == (True, set())


class Copying:
    """An array-like object that gives a copy of its values, so it cannot be poisoned."""

    def __init__(self, is_reused):
        self.staging, self.is_reused = np.empty(3), is_reused

    def __array__(self, dtype=None, copy=None):
        self.staging[:] = 2
        return self.staging if self.is_reused else self.staging.copy()


@pytest.mark.parametrize("is_returned", [False, True])
@pytest.mark.parametrize("output", [Copying(False), Copying(True), np.broadcast_to(2.0, 3)])
def test_what_cannot_be_poisoned_is_not_verified(cpu, output, is_returned):
    row = cpu.measure(
        sweep.Case(lambda: output, output=None if is_returned else output, expected=2), rule=THREE_SAMPLES
    )
    assert (row["verified"], check_warnings(row)) == (False, {"weak_check"})


def test_a_wrapper_that_shares_its_memory_is_verified(cpu):
    output = bytearray(2)
    assert cpu.measure(sweep.Case(lambda: output.__setitem__(slice(2), b"aa"), output=output, expected=97))[
        "verified"
    ]


def test_nested_outputs_are_checked_by_key_and_index(cpu):
    def run():
        return {"b": [np.ones(2), (np.full(2, 2), None)], "a": 3}

    assert cpu.measure(sweep.Case(run, expected={"a": 3, "b": (1, [2, None])}), rule=THREE_SAMPLES)[
        "verified"
    ]
    with pytest.raises(WrongOutputError, match="wrong output 'b' 1 0 before timing: got 2, expected 5"):
        cpu.measure(sweep.Case(run, expected={"a": 3, "b": (1, (5, None))}))
    with pytest.raises(WrongOutputError, match=r"got the keys \['b', 'a'\], expected the keys \['a'\]"):
        cpu.measure(sweep.Case(run, expected={"a": 3}))


def test_a_new_array_cannot_pass_on_an_answer_left_in_its_memory(cpu):
    free = [np.ones(4), np.ones(4)]

    class Block(np.ndarray):
        def __del__(self):
            free.append(self.base)

    with pytest.raises(WrongOutputError, match="before timing"):
        cpu.measure(sweep.Case(lambda: free.pop().view(Block), expected=1), rule=THREE_SAMPLES)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("is_warmed_up", [False, True])
def test_a_cached_workspace_serves_no_other_point(harness, n, is_warmed_up):
    key = next(KEYS)

    def task(device, does_the_work):
        workspace, output = device.cached(key, lambda: device.xp.zeros(n)), device.xp.empty(n)

        def run():
            if does_the_work:
                workspace.fill(3)
            output[:] = workspace

        if is_warmed_up:
            run()
        return sweep.Case(run, output=output, expected=3)

    row = measure(harness, lambda device: task(device, True))
    assert check_warnings(row) == (set() if is_warmed_up else {"cache_changed"})
    with pytest.raises(WrongOutputError):
        measure(harness, lambda device: task(device, False))


@pytest.mark.parametrize(
    "remember",
    [
        lambda device, memo: memo.setdefault("answer", 3),
        lambda device, memo: memo["holder"].__dict__.setdefault("answer", np.array(3)) + 0,
        lambda device, memo: device.cached("answer", lambda: 3),
    ],
)
def test_a_run_that_keeps_its_answer_in_the_cache_is_warned_of(cpu, remember):
    def task(device):
        memo = device.cached("memo", lambda: {"holder": Copying(False)})
        return sweep.Case(lambda: remember(device, memo), expected=3)

    assert [check_warnings(measure(cpu, task)) for _ in range(2)] == [{"cache_changed"}] * 2


@pytest.mark.parametrize(
    "holder", [lambda x: lambda: x.fill(1), lambda x: functools.partial(np.copyto, x, 1)]
)
def test_a_workspace_inside_a_cached_function_is_watched(cpu, holder):
    row = measure(cpu, lambda device: sweep.Case(device.cached("run", lambda: holder(np.zeros(3)))))
    assert check_warnings(row) == {"cache_changed"}


def test_normal_use_of_any_cached_value_is_not_warned_of(cpu):
    def task(device):
        odd = (np.broadcast_to(1, 2**28), np.array(["a", None]), np.zeros(0), np.nan, b"", list(range(10**5)))
        held = device.cached("held", lambda: SimpleNamespace(device=device, calls=0, odd=odd))
        return sweep.Case(lambda: setattr(held, "calls", held.calls + 1))

    assert not check_warnings(measure(cpu, task))


@pytest.mark.parametrize("n", SIZES)
def test_setting_one_element_keeps_the_cache_entry_without_a_warning(harness, n):
    key, made = next(KEYS), []

    def set_up(value):
        checks = CaseChecks(harness.backend, harness.device._cache, "ends")
        with checks.setting_up():
            x = harness.device.cached(key, lambda: made.append(1) or harness.device.xp.zeros(n))
            x[-1:].fill(value)
        checks.watch(sweep.Case(lambda: None))
        checks.check_side_effects("before timing")
        return checks

    for checks in [set_up(1), set_up(2)]:
        checks.check_side_effects("after timing")
        checks.add_columns(row := {"warnings": []})
        assert not check_warnings(row)
    assert made == [1]


def swap_far_apart(x):
    x[0], x[-1] = x[-1].copy(), x[0].copy()


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("change", [swap_far_apart, lambda x: x.__imul__(-1), lambda x: x[-1:].fill(0)])
def test_a_run_that_changes_its_input_is_wrong_unless_reset_restores_it(harness, n, change):
    def task(device, restores):
        start = device.xp.asarray(np.arange(1.0, n + 1))
        x = start.copy()
        reset = {None: None, False: lambda: None, True: lambda: device.xp.copyto(x, start)}[restores]
        return sweep.Case(lambda: change(x), inputs={"start": start, "x": x}, reset=reset)

    for restores in (None, False):
        with pytest.raises(WrongOutputError, match=r"wrote into inputs\['x'\]"):
            measure(harness, lambda device, restores=restores: task(device, restores))
    assert measure(harness, lambda device: task(device, True))["status"] == "ok"


def test_an_input_that_changes_late_is_caught(cpu):
    x, calls = np.zeros(9, np.uint8), itertools.count()
    with pytest.raises(WrongOutputError, match="changed input after timing"):
        cpu.measure(sweep.Case(lambda: x[1:].fill(next(calls)), inputs=x[1:]), rule=THREE_SAMPLES)


@pytest.mark.parametrize("is_cached", [False, True])
def test_an_output_that_is_a_view_of_an_input_leaves_it_unchanged(harness, is_cached):
    host = np.arange(6.0).reshape(2, 3)

    def task(device):
        x = device.xp.array(host)
        x = device.cached(next(KEYS), lambda: x) if is_cached else x
        return sweep.Case(lambda: x.T, expected=host.T, inputs=None if is_cached else x)

    row = measure(harness, task)
    assert (row["verified"], check_warnings(row)) == (False, {"weak_check"})


@pytest.mark.parametrize("n", SIZES)
def test_an_output_interleaved_with_its_input_is_verified(harness, n):
    def task(device):
        x, y = device.xp.ones((n, 2)).T
        return sweep.Case(lambda: device.xp.add(x, x, out=y), output=y, expected=2, inputs=x)

    assert measure(harness, task)["verified"]
