"""`Case(reference=)`: a remembered answer is wrong, and an honest kernel never is."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.device.memory.arrays import view_of
from sweep.measure.check.fresh_values import contracted, rearranged, reduced
from sweep.measure.check.outputs import WrongOutputError

TWO_SAMPLES = stop_rule("count", samples=2, warmups=0, batch=1)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def harness(request):
    return request.getfixturevalue(request.param)


def measure(harness, run, **case):
    return harness.measure(sweep.Case(run, **case), "hot", TWO_SAMPLES)


def verdict(row):
    return row["verified"], "weak_check" in row["warnings"]


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f4")


def integers(high, *shape):
    return np.random.default_rng(shape).integers(high, size=shape)


def root(parents):
    node = 0
    while parents[node] != node:
        node = parents[node]
    return parents[parents] + node


# For each kernel: its inputs.
KERNELS = {
    "positive": (np.log, [abs(floats(99)) + 2]),
    "ones": (np.cumsum, [np.ones(99)]),
    "whole floats": (np.sum, [np.arange(99.0)]),
    "minimum": (np.min, [abs(floats(99)) + 2]),
    "unchanged by scale": (np.argsort, [floats(99)]),
    "unchanged by order": (np.sort, [integers(1000, 99)]),
    "histogram": (np.bincount, [integers(9, 99)]),
    "range": (np.square, [np.arange(99)]),
    "gather": (np.take, [floats(9), integers(9, 99)]),
    "permutation": (np.argsort, [np.argsort(floats(99))]),
    "offsets": (np.diff, [np.cumsum(integers(9, 99))]),
    "tree": (root, [np.minimum(np.arange(99) + 1 + integers(30, 99), 98)]),
    "mask": (np.flatnonzero, [floats(99) > 0]),
    "compaction": (lambda x: x[x > 1], [floats(99)]),
    "positive definite": (np.linalg.cholesky, [floats(9, 20) @ floats(9, 20).T]),
    "complex": (np.fft.fft, [floats(64).view("F")]),
    "no axes": (np.exp, [np.array(2.0)]),
    "two outputs": (np.divmod, [integers(1000, 99), integers(9, 99) + 1]),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_passes_unless_it_remembers_its_answer(cpu, name):
    kernel, originals = KERNELS[name]
    inputs = [array.copy() for array in originals]
    run = functools.partial(kernel, *inputs)
    assert verdict(measure(cpu, run, reference=run, inputs=inputs)) == (True, False)
    remembered = functools.cache(run)

    def copy():
        answer = remembered()
        return tuple(map(np.copy, answer)) if isinstance(answer, tuple) else answer.copy()

    with pytest.raises(WrongOutputError, match="remembers"):
        measure(cpu, copy, reference=run, inputs=inputs)
    for array, original in zip(inputs, originals, strict=True):
        np.testing.assert_array_equal(array, original)


def test_an_answer_from_the_set_up_or_from_later_runs_or_for_a_part_is_wrong(cpu):
    x, workspace, seen = floats(99), np.zeros(7), []
    answer = np.exp(x)

    def after_three_runs():
        seen.append(np.exp(x) if len(seen) < 3 else seen[-1])
        return seen[-1].copy()

    for run in (
        lambda: answer + workspace[0].astype("f4"),
        after_three_runs,
        lambda: np.concatenate([np.exp(x[:50]), answer[50:]]),
    ):
        with pytest.raises(WrongOutputError, match="earlier values of inputs"):
            measure(cpu, run, reference=lambda: np.exp(x), inputs=x)


def changed(change, values):
    new = change(view_of(values, np), np)
    assert (new != values).any()
    return new


def test_fresh_floats_keep_their_range_signs_order_and_special_values():
    for values in (
        np.sort(floats(99)),
        np.sort(abs(floats(99))) + 1,
        np.arange(-50.0, 49),
        np.arange(1.0, 100),
    ):
        new = changed(contracted, values)
        assert values.min() <= new.min() <= new.max() <= values.max()
        assert (np.sign(new) == np.sign(values)).all()
        assert (np.diff(new) >= 0).all()
        assert (new % 1 == 0).all() == (values % 1 == 0).all()
    special = np.array([0, 1, 2.5, -np.inf, np.nan])
    np.testing.assert_array_equal(changed(contracted, special), special / 2)
    weights = abs(floats(4, 9))
    for kept in (np.float32([0, -1e9, 0]), weights / weights.sum(1, keepdims=True), integers(9, 9)):
        assert contracted(view_of(kept, np), np) is None


def test_fresh_integers_keep_their_structure():
    offsets = np.uint32([0, 3, 3, 10, 12])
    assert changed(rearranged, offsets).tolist() == [0, 2, 9, 9, 12]
    assert changed(reduced, offsets).tolist() == [0, 0, 3, 3, 12]
    for values in (np.argsort(floats(99)), integers(9, 99), integers(1000, 4, 9)):
        assert sorted(changed(rearranged, values).flat) == sorted(values.flat)
    table = np.array([[4, 7, -1], [2, -1, -1], [9, 1, 5], [3, 8, -1]])
    for change in (rearranged, reduced):
        assert ((changed(change, table) == -1) == (table == -1)).all()
        assert change(view_of(2**46 + 256 * integers(99, 9), np), np) is None  # pointers
    assert not np.triu(changed(rearranged, np.tril(integers(9, 9, 9))), 1).any()


def test_data_that_the_set_up_derived_gives_a_warning(cpu):
    x, w = floats(9, 9), floats(9, 5)
    packed, scale = w.T.copy(), abs(w).max()
    row = measure(cpu, lambda: x @ packed.T, reference=lambda: x @ w, inputs=(x, w, packed), atol=1e-5)
    assert verdict(row) == (True, False)  # both changed alike
    row = measure(cpu, lambda: x @ packed.T, reference=lambda: x @ w, inputs={"x": x, "w": w}, atol=1e-5)
    assert (verdict(row), "did not follow inputs['w']" in row["message"]) == ((True, True), True)
    row = measure(cpu, lambda: packed.T * len(w), reference=lambda: 9 * w, inputs=w)
    assert verdict(row) == (False, True)
    row = measure(cpu, lambda: w / scale, reference=lambda: w / abs(w).max(), inputs=w)
    assert verdict(row) == (True, False)


def test_a_copy_of_the_input_or_a_workspace_is_not_taken_for_a_remembered_answer(harness):
    xp, x = harness.device.xp, floats(99)
    staged, workspace, y = xp.array(x), xp.empty(99, "f4"), xp.empty(99, "f4")
    for run, reference in (
        (lambda: xp.copyto(y, staged), x.copy),
        (lambda: xp.copyto(y, xp.add(staged, staged, out=workspace)), lambda: 2 * x),
    ):
        row = measure(harness, run, output=y, reference=reference, inputs=x)
        assert (verdict(row), "did not follow inputs" in row["message"]) == ((False, True), True)
        assert y.tolist() == reference().tolist()


def test_a_kernel_that_rejects_fresh_values_gives_a_warning(cpu):
    x = floats(99)
    original = x.copy()

    def strict():
        np.testing.assert_array_equal(x, original)
        return 2 * x

    row = measure(cpu, strict, reference=lambda: 2 * x, inputs=x)
    assert (verdict(row), "AssertionError" in row["message"]) == ((False, True), True)


def test_a_kernel_that_takes_its_scale_from_the_run_before_is_not_wrong(cpu):
    x = floats(99)
    limits = [abs(x).max()]

    def run():
        limits.append(abs(x).max())
        return x.clip(-limits[-2], limits[-2])

    assert verdict(measure(cpu, run, reference=x.copy, inputs=x)) == (True, False)


def test_a_reference_that_does_not_read_the_inputs_gives_a_warning(cpu):
    x = floats(99)
    host = x.copy()
    for inputs in (x, None):
        row = measure(cpu, lambda: 2 * x, reference=lambda: 2 * host, inputs=inputs)
        assert (verdict(row), "not checked on fresh values" in row["message"]) == ((True, True), True)


def test_views_and_aliases_among_the_inputs_and_in_the_reference(harness):
    xp = harness.device.xp
    whole = xp.asarray(floats(300, 600))
    original, left, row = whole.copy(), whole[:, ::2], xp.broadcast_to(whole[0, :300], (300, 300))
    y = xp.empty_like(left)
    for case in (
        {"run": lambda: left + row, "reference": lambda: left + row, "inputs": (left, row, left.T, whole)},
        {"run": lambda: xp.copyto(y, left.T), "output": y, "reference": lambda: left.T, "inputs": left},
        {"run": lambda: xp.exp(left, y), "output": y, "reference": lambda: xp.exp(left, y), "inputs": left},
    ):
        assert verdict(measure(harness, **case)) == (True, False)
        assert (whole == original).all()


@pytest.mark.parametrize("listed", ["x", "start", "x start"])
@pytest.mark.parametrize("read", ["x", "start"])
def test_an_in_place_kernel(harness, listed, read):
    xp = harness.device.xp
    start = xp.asarray(floats(99))
    x, answer = start.copy(), 2 * start
    arrays = {"x": x, "start": start}
    case = {
        "reset": lambda: xp.copyto(x, start),
        "output": x,
        "reference": lambda: 2 * arrays[read],
        "inputs": [arrays[name] for name in listed.split()],
    }
    is_blind = (listed, read) == ("x", "start")
    assert verdict(measure(harness, lambda: xp.add(x, x, out=x), **case)) == (True, is_blind)
    assert (x == answer).all()  # `metrics` may read it
    if not is_blind:
        with pytest.raises(WrongOutputError, match="remembers"):
            measure(harness, lambda: xp.copyto(x, answer), **case)


def test_an_input_that_run_returns_is_left_alone_despite_a_reset(cpu):
    x = floats(99)
    row = measure(cpu, lambda: (2 * x, x), reference=lambda: (2 * x, x), inputs=x, reset=int)
    assert row["verified"]
    assert not measure(cpu, lambda: x, reference=x.copy, inputs=x, reset=int)["verified"]
    np.testing.assert_array_equal(x, floats(99))


def test_counters_and_outputs_are_not_restored_after_fresh_indices(cpu):
    x, indices, y = floats(9), integers(9, 99), np.zeros(99, "f4")
    counter, launches, seen = np.zeros(1, int), [], set()

    def counts():
        y[:] = x[indices] * (counter[0] == len(launches))
        launches.append(counter.__iadd__(1))

    def stops():
        seen.add(indices.tobytes())
        if len(seen) == 1 or (indices != integers(9, 99)).any():
            y[:] = x[indices]

    case = {"output": y, "reference": lambda: x[indices], "inputs": indices}
    assert verdict(measure(cpu, counts, **case)) == (True, False)
    with pytest.raises(WrongOutputError, match="after a run on fresh inputs"):
        measure(cpu, stops, **case)


def test_what_a_run_writes_at_fresh_indices_is_restored(harness):
    xp = harness.device.xp
    cache, positions = xp.asarray(floats(4, 16)), xp.array([3, 9, 5, 12])

    def append_and_sum(cache):
        cache[xp.arange(4), positions] = 1
        return (cache * (xp.arange(16) <= positions[:, None])).sum(1)

    append_and_sum(cache)
    before = cache.copy()
    case = {"reference": lambda: append_and_sum(cache.copy()), "inputs": positions}
    assert verdict(measure(harness, lambda: append_and_sum(cache), **case)) == (True, False)
    assert (cache == before).all()


def test_misuse_is_an_error(cpu):
    x = floats(9)
    for case, said in (
        ({"reference": x}, "must be a function"),
        ({"reference": x.copy, "expected": x}, "only one"),
        ({"reference": lambda: None}, "returned None"),
        ({"reference": lambda: x.__iadd__(1), "inputs": [x]}, r"reference wrote into inputs\[0\]"),
    ):
        with pytest.raises((TypeError, ValueError), match=said):
            measure(cpu, x.copy, **case)


def test_the_inputs_are_restored_after_an_interrupt(cpu):
    x = floats(9)

    def run():
        if x[0] != floats(9)[0]:
            raise KeyboardInterrupt
        return x.copy()

    with pytest.raises(KeyboardInterrupt):
        measure(cpu, run, reference=x.copy, inputs=x)
    np.testing.assert_array_equal(x, floats(9))


def honest_and_remembering(harness, kernel, x):
    row = measure(harness, lambda: kernel(x), reference=lambda: kernel(x), inputs=x)
    assert verdict(row) == (True, False), row["message"]
    model = SimpleNamespace(answer=kernel(x))
    with pytest.raises(WrongOutputError, match="remembers"):
        measure(harness, lambda: model.answer * 1, reference=lambda: kernel(x), inputs=x)


@pytest.mark.parametrize("side", [8, 300])
@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "int32"])
def test_pytorch(harness, side, name):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(9 * floats(side, side)).to(harness.device.kind, getattr(torch, name)).T
    original = x.float().clone()
    honest_and_remembering(harness, lambda x: x.float() + 1, x.requires_grad_(name == "float32"))
    assert torch.equal(x.float(), original)


@pytest.mark.parametrize("side", [8, 300])
@pytest.mark.parametrize("name", ["float32", "bfloat16", "int32"])
def test_jax(harness, monkeypatch, side, name):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.numpy.asarray(9 * floats(side, side), name)
    original, address = np.array(x), x.unsafe_buffer_pointer()
    honest_and_remembering(harness, jax.jit(lambda x: x + 1), x)
    assert not measure(harness, jax.jit(lambda: x + 1), reference=lambda: x + 1, inputs=x)["verified"]
    assert x.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(x, original)
