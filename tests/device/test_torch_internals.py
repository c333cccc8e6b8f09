"""Test PyTorch's private names, and that unsafe captures are refused.

The last tests need PyTorch but no GPU. `scripts/test-versions torch` runs them under the oldest and newest.
"""

from types import SimpleNamespace

import pytest

from sweep.device.frameworks import torch_internals
from sweep.device.frameworks.torch_internals import GraphPool
from sweep.process_options.frameworks import OPTIONS_BY_MODULE


class FakeTorch:
    """Logs the calls to the allocator, which a real PyTorch accepts only on a GPU."""

    def __init__(self, version, end="endAllocateToPool"):
        self.__version__, self.calls, self.allocations = version, [], 0
        self.Tensor = type("Tensor", (), {"record_stream": lambda *_: "recorded"})
        names = {"beginAllocateToPool": "begin", end: "end", "releasePool": "release"}
        self._C = SimpleNamespace(
            **{f"_cuda_{name}": lambda *_, call=call: self.calls.append(call) for name, call in names.items()}
        )
        self.cuda = SimpleNamespace(
            current_device=int,
            graph_pool_handle=tuple,
            memory_stats=lambda: {"allocation.all.allocated": self.allocations},
        )


@pytest.mark.parametrize(
    ("version", "end"),
    [
        ("2.6.0+cu124", "endAllocateCurrentStreamToPool"),
        ("2.8.0a0+git5228986", "endAllocateToPool"),
        ("2.16.0", "endAllocateToPool"),
    ],
)
def test_pool_use_ends_after_a_failure_and_the_pool_is_released_with_its_last_reference(version, end):
    torch = FakeTorch(version, end)
    use = GraphPool(torch).use
    with use():
        torch.allocations += 1
    with pytest.raises(ZeroDivisionError), use():
        _ = 1 / 0
    assert torch.calls == ["begin", "end"] * 2
    del use
    assert torch.calls[4:] == ["release"] * 2


@pytest.mark.parametrize("torch", [FakeTorch("2.5.1"), FakeTorch("3.0.0"), FakeTorch("2.12.0", "renamed")])
def test_an_unknown_release_is_captured_unless_the_run_allocates(torch):
    use = GraphPool(torch).use
    with use():
        pass
    with (
        pytest.raises(RuntimeError, match=f"needs PyTorch 2.6 to .*, and this is {torch.__version__}"),
        use(),
    ):
        torch.allocations += 1
    assert torch.calls == []


def test_record_stream_is_refused_only_in_a_capture_and_only_from_2_13():
    old, new = FakeTorch("2.12.1"), FakeTorch("2.13.0")
    with GraphPool(old).use():
        assert old.Tensor().record_stream(None) == "recorded"
    with pytest.raises(RuntimeError, match=r"record_stream .* PyTorch 2\.13\.0"), GraphPool(new).use():
        new.Tensor().record_stream(None)
    assert new.Tensor().record_stream(None) == "recorded"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_the_real_pool_functions_take_a_device_and_a_pool(torch):
    if not torch.version.cuda:
        pytest.skip("needs a PyTorch that is built for CUDA")
    functions = torch_internals.pool_functions(torch)
    assert [function.__doc__.partition("\n")[0].count("arg") for function in functions] == [2, 2, 2]


def test_the_real_record_stream_is_refused_and_restored(torch):
    original = torch.Tensor.record_stream
    with pytest.raises(RuntimeError, match="not safe"), torch_internals._refusing_record_stream(torch):
        torch.nn.Parameter(torch.ones(1)).record_stream(None)
    assert torch.Tensor.record_stream is original


def test_the_real_options_can_be_read_and_written(torch):
    dtype = OPTIONS_BY_MODULE["torch"](torch, False)["torch default_dtype"]
    assert dtype.read() is torch.float32
    for name in torch_internals.COMPILE_CONFIG_MODULES:
        [option] = OPTIONS_BY_MODULE[name](pytest.importorskip(name), False).values()
        option.write(values := option.read())
        assert option.read() == values
    assert torch_internals.is_compiler_loaded()
