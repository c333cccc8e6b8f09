"""`sweep.bench` on a GPU: what it measures, and what it leaves as it was."""

import pytest

import sweep

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_it_keeps_cupys_stream_and_cached_memory(cupy):
    x, pool, previous = cupy.ones(2**20), cupy.get_default_memory_pool(), cupy.cuda.get_current_stream()
    cupy.empty(2**27, "u1")
    cached, stream = pool.free_bytes(), cupy.cuda.Stream(non_blocking=True).use()
    try:
        result = sweep.bench(sweep.Case(lambda: x + 1, expected=2, inputs=x))
        assert cupy.cuda.get_current_stream() == stream
    finally:
        previous.use()
    assert (result.timer, result.verified, result.kernel_count) == ("hot", True, 1)
    assert pool.free_bytes() > cached - 2**26


def test_it_neither_empties_nor_grows_pytorchs_cache(torch):
    x = torch.ones(2**24, device="cuda")
    sweep.bench(torch.neg, x)
    torch.empty(2**28, dtype=torch.uint8, device="cuda")
    before = torch.cuda.memory_reserved()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        result = sweep.bench(torch.neg, x, baseline=lambda x: x.neg().neg())
        assert torch.cuda.current_stream() == stream
    assert (result.timer, result.speedup_low > 1) == ("hot", True)
    assert before <= torch.cuda.memory_reserved() <= before + 2 * x.nbytes


def test_a_function_that_synchronises_falls_back_and_one_that_raises_leaves_the_gpu_usable(torch):
    x, stream = torch.ones(1000, device="cuda"), torch.cuda.current_stream()
    result = sweep.bench(lambda: x.sum().item())
    assert f"{result.timer}_fallback" in result.warnings
    calls = iter(range(5))
    with pytest.raises(StopIteration):
        sweep.bench(lambda: x + next(calls))
    assert (torch.cuda.current_stream(), x.sum().item()) == (stream, 1000)
    assert sweep.bench(x.sum).timer == "hot"


def test_what_the_function_stores_is_a_real_result_outside_the_graphs(torch):
    x, stored, captured = torch.ones(2**20, device="cuda"), [], []

    def function():
        stored[:] = [x + 1]
        captured.append(torch.cuda.is_current_stream_capturing())

    sweep.bench(function)
    assert (any(captured), captured[-1], stored[0].sum().item()) == (True, False, 2**21)
