"""PyTorch's and JAX's arrays as outputs, references, inputs and cached data."""

import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.measure.check.outputs import WrongOutputError

THREE_SAMPLES = stop_rule("count", samples=3, warmups=0, batch=1)
SIDES = (8, 300)  # the GPU compares the larger square itself


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def harness(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jnp(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax.numpy")


def measure(harness, run, **case):
    return harness.measure(sweep.Case(run, **case), "wall", THREE_SAMPLES)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", ["float32", "int64", "bool", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_strided_tensors_against_references_on_either_device(harness, torch, side, name):
    right = (torch.arange(side * side).reshape(side, side) % 5).to(getattr(torch, name))
    x = right.to(harness.device.kind)
    y = torch.empty(side, 2 * side, dtype=x.dtype, device=x.device)[:, ::2].T
    for expected in (right, x):
        assert measure(harness, lambda: y.copy_(x), output=y, expected=expected, inputs=x)["verified"]
    with pytest.raises(WrongOutputError, match=rf"\({side} of {side * side} differ"):
        measure(harness, lambda: y[1:].copy_(x[1:]), output=y, expected=right)
    with pytest.raises(WrongOutputError, match="changed input"):
        measure(harness, lambda: y[0, :1].copy_(x[0, 1:2]), inputs=y.copy_(x))


@pytest.mark.parametrize("side", SIDES)
def test_a_forward_and_backward_pass(harness, torch, side):
    x = torch.full((side, side), 3.0, device=harness.device.kind, requires_grad=True)

    def run():
        loss = (x * x).mean()
        return {"loss": loss, "gradients": list(torch.autograd.grad(loss, x))}

    row = measure(harness, run, expected={"loss": 9, "gradients": [2 * x / side**2]}, inputs=[x])
    assert row["verified"]
    assert row["max_error"] < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["wall", "hot"])
def test_a_tensor_left_unwritten_fails_though_the_allocator_holds_right_answers(gpu, torch, timer):
    x = torch.rand(1000, device="cuda")
    expected = (2 * x).cpu()
    freed = [2 * x for _ in range(50)]
    del freed

    def run():
        y = torch.empty_like(x)
        torch.mul(x[1:], 2, out=y[1:])
        return y

    with pytest.raises(WrongOutputError, match="index 0"):
        gpu.measure(sweep.Case(run, expected=expected), timer, THREE_SAMPLES)


def test_a_cached_model_is_watched(harness, torch):
    def task(device, learns):
        model = device.cached("model", lambda: torch.nn.Sequential(torch.nn.Linear(4, 4)).to(device.kind))
        x = torch.ones(4, device=device.kind)
        device.cached("odd", lambda: [x.to("meta"), x.byte().view(torch.bits8), x.expand(9, 4)])
        return sweep.Case(lambda: model[0].bias.data.add_(1) if learns else model(x))

    rows = [
        harness.measure_task(lambda device, on=on: task(device, on), "wall", THREE_SAMPLES)
        for on in (False, True)
    ]
    assert ["cache_changed" in row["warnings"] for row in rows] == [False, True]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_jax_arrays_are_checked_and_never_written(harness, jnp, side, name):
    host = np.arange(side * side).reshape(side, side) % 5
    x = jnp.asarray(host.astype(getattr(jnp, name)))
    assert measure(harness, lambda: {"y": x + x}, expected={"y": jnp.asarray(2 * host)}, inputs=x)["verified"]
    with pytest.raises(WrongOutputError, match=r"got 2\.0, expected 1 at index 1"):
        measure(harness, lambda: x + x, expected=host)
    assert not measure(harness, lambda: x, expected=host)["verified"]
    assert not measure(harness, lambda: None, output=x, expected=host)["verified"]
    np.testing.assert_array_equal(np.asarray(x + 0, float), host)
