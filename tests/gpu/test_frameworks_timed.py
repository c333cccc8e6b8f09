"""Test PyTorch, Triton and JAX under the device timers and the trace timer, with loose bounds."""

import pytest

import sweep
from harness import stop_rule
from sweep.device.frameworks import torch_internals

pytestmark = pytest.mark.gpu
QUICK = stop_rule("count", samples=5)
WORK_S = 200e-6


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def traced(gpu):
    pytest.importorskip("cupti")
    yield gpu
    gpu.backend.release_memory()


@pytest.mark.parametrize("timer", ["hot", "cold"])
def test_a_pytorch_run_that_allocates(gpu, torch, timer):
    a, b = torch.ones(2, 1024, 1024, device="cuda", dtype=torch.bfloat16)
    row = gpu.measure(sweep.Case(lambda: (a @ b) + 8, expected=1032.0), timer, QUICK, verify="each")
    assert (row["timer"], row["verified"], row["kernel_count"]) == (timer, True, 2)


def test_a_backward_pass(gpu, torch):
    weights = torch.ones(512, 512, device="cuda", requires_grad=True)
    x = torch.ones(64, 512, device="cuda")
    row = gpu.measure(
        sweep.Case(lambda: torch.autograd.grad((x @ weights).sum(), weights)[0], expected=64.0), rule=QUICK
    )
    assert (row["timer"], row["verified"]) == ("hot", True), row["message"]
    assert gpu.measure(sweep.Case(lambda: (x @ weights).sum().backward()), rule=QUICK)["timer"] == "hot"


def test_a_graphs_memory_goes_back_to_the_gpu(gpu, torch):
    import gc

    x = torch.ones(2**26, device="cuda")
    gpu.backend.release_memory()
    before = torch.cuda.memory_reserved()
    gpu.measure(sweep.Case(lambda: x + 1), rule=QUICK)
    gc.collect()
    gpu.backend.release_memory()
    assert torch.cuda.memory_reserved() <= before


@pytest.mark.parametrize("how", ["item", "random"])
def test_pytorch_works_on_after_a_run_that_cannot_be_captured(traced, torch, how):
    x = torch.ones(2**20, device="cuda")
    run = {"item": lambda: x.sum().item(), "random": lambda: torch.rand_like(x)}[how]
    row = traced.measure(sweep.Case(run), rule=QUICK)
    assert (row["timer"], "trace_fallback" in row["warnings"]) == ("trace", True)
    assert traced.measure(sweep.Case(lambda: x + 1, expected=2.0), rule=QUICK)["timer"] == "hot"


def test_an_unknown_pytorch_is_captured_only_if_the_run_allocates_nothing(gpu, torch, monkeypatch):
    monkeypatch.setattr(torch_internals, "NEWEST", (2, 0))
    x, y = torch.ones(2, 2**20, device="cuda")
    row = gpu.measure(sweep.Case(lambda: x + 1, expected=2.0), rule=QUICK)
    assert (row["timer"] in ("trace", "wall"), row["verified"]) == (True, True)
    assert "capturing allocations needs PyTorch" in row["message"]
    row = gpu.measure(sweep.Case(lambda: torch.add(x, 1, out=y), output=y, expected=2.0), rule=QUICK)
    assert (row["timer"], row["verified"]) == ("hot", True)
    gpu.backend.release_memory()


def test_record_stream_falls_back_where_the_allocator_is_unaware_of_the_capture(gpu, torch, monkeypatch):
    monkeypatch.setattr(torch_internals, "_UNAWARE_OF_CAPTURE", (2, 0))
    x, side = torch.ones(2**20, device="cuda"), torch.cuda.Stream()

    def run():
        y = x + 1
        y.record_stream(side)
        return y

    row = gpu.measure(sweep.Case(run, expected=2.0), rule=QUICK)
    assert (row["timer"] in ("trace", "wall"), row["verified"]) == (True, True)
    assert "record_stream" in row["message"]
    gpu.backend.release_memory()
    assert gpu.measure(sweep.Case(lambda: x + 1, expected=2.0), rule=QUICK)["timer"] == "hot"


def test_a_compiled_function(gpu, torch):
    x = torch.ones(2**20, device="cuda")
    fused = torch.compile(lambda x: (x * 2 + 1).relu())
    row = gpu.measure(sweep.Case(lambda: fused(x), expected=3.0), rule=QUICK)
    assert (row["timer"], row["verified"], row["kernel_count"]) == ("hot", True, 1)
    assert row["kernel_name"].startswith("triton")


def test_an_autotuned_triton_kernel_is_tuned_outside_the_timing(gpu, torch):
    import triton
    import triton.language as tl

    globals()["tl"] = tl

    @triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 1024)], key=[])
    @triton.jit
    def add_one(x, y, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + offsets, tl.load(x + offsets) + 1)

    x, y = torch.ones(2, 2**20, device="cuda")
    case = sweep.Case(lambda: add_one[lambda meta: (2**20 // meta["BLOCK"],)](x, y), output=y, expected=2.0)
    row = gpu.measure(case, rule=QUICK)
    assert (row["timer"], row["verified"], row["kernel_name"]) == ("hot", True, "add_one")
    assert row["max_s"] < 20e-6


def test_jax_falls_back_to_the_trace(traced):
    jax = pytest.importorskip("jax")
    x, step = jax.numpy.ones(2**26), jax.jit(lambda x: x + 1)
    row = traced.measure(sweep.Case(lambda: step(x), expected=2.0, bytes_processed=2 * x.nbytes), rule=QUICK)
    assert (row["timer"], row["verified"], row["kernel_count"]) == ("trace", True, 1)
    assert 0.5 < row["peak_fraction"] < 1


def test_the_trace_leaves_out_gaps_and_counts_overlapping_kernels_once(traced):
    work_s = 10 * WORK_S  # far longer than a slow host takes between two launches
    spin, cuda = traced.spin_kernel(work_s), traced.device.xp.cuda
    other = cuda.Stream(non_blocking=True)

    def overlapping():
        spin()
        with other:
            spin()

    def with_a_gap():
        for _ in range(2):
            spin()
            cuda.Device().synchronize()

    once, twice = (traced.measure(sweep.Case(run), "trace", QUICK) for run in (overlapping, with_a_gap))
    assert (once["timer"], once["message"], once["kernel_count"]) == ("trace", None, 2)
    assert work_s < once["median_s"] < 1.3 * work_s
    assert twice["median_s"] == pytest.approx(2 * work_s, rel=0.015)


def test_the_trace_counts_copies_and_a_run_without_gpu_work_uses_the_wall_timer(traced):
    x = traced.device.xp.ones(2**22)
    copied = traced.measure(sweep.Case(x.get), rule=QUICK)
    assert (copied["timer"], copied["kernel_count"]) == ("trace", 0)
    assert copied["median_s"] > x.nbytes / 1e12
    assert traced.measure(sweep.Case(int), "trace", QUICK)["timer"] == "wall"


def test_a_traced_point_leaves_less_than_a_mebibyte(traced):
    case, untracked = sweep.Case(traced.spin_kernel(0)), []
    for _ in range(21):
        assert traced.measure(case, "trace", QUICK)["timer"] == "trace"
        traced.backend.release_memory()
        untracked.append(traced.backend.untracked_bytes())
    assert untracked[-1] - untracked[0] < 20 * 2**20
