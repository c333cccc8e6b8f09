import shutil

import numpy as np
import pytest

import reduction
from harness import stop_rule
from reduction_shape import Shape
from sweep.measure.check.outputs import WrongOutputError

pytestmark = pytest.mark.gpu
ONCE = stop_rule("count", samples=1, warmups=0, batch=1)
OPS = [op for op in reduction.Op.__args__ if op != "pi"]
DTYPES = ["float64", "float32", "uint32", "int32", "uint64", "int64"]
SHAPES = [(0, 0), (0, 512), (0, 2), (0, 100), (1, 1), (3, 33), (9, 96), (7, 1000), (5000, 31), (2, 1024)]


def check(gpu, **axes):
    row = gpu.measure(reduction.reduction(gpu.device, **axes), "wall", ONCE)
    assert row["verified"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS)
def test_every_op_and_type_at_awkward_sizes(gpu, op, dtype):
    for n in (1, 2, 31, 513, 8193, 5_000_011):
        check(gpu, op=op, dtype=dtype, n=n)
    for n in (31, 100_003):
        check(gpu, op=op, dtype=dtype, n=n, teams=0)


@pytest.mark.parametrize(("teams", "threads"), SHAPES)
@pytest.mark.parametrize(
    ("op", "dtype"), [("sum", "uint32"), ("dot", "float64"), ("combined_separate", "int64")]
)
def test_awkward_shapes(gpu, op, dtype, teams, threads):
    for n in (1, 2, 31, 513, 8193, 100_003, 1_000_003):
        check(gpu, op=op, dtype=dtype, n=n, teams=teams, threads=threads)


@pytest.mark.parametrize(("op", "dtype"), [("sum", "uint32"), ("dot", "float64"), ("combined", "int64")])
def test_any_number_of_teams_of_which_some_are_idle(gpu, op, dtype):
    for n in (100, 1_000_003, 4_194_304, 100_000_007):
        for teams in (131, 400, 3000, 10_400, 100_000):
            check(gpu, op=op, dtype=dtype, n=n, teams=teams)


@pytest.mark.parametrize("impl", ["plain", "cupy"])
@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.parametrize("op", OPS)
def test_the_other_impls_are_right(gpu, op, dtype, impl):
    for n in (1, 31, 513, 1_000_003):
        check(gpu, op=op, dtype=dtype, n=n, impl=impl, teams=5, threads=100)


@pytest.mark.parametrize(("op", "impl"), [("sum", "tuned"), ("max", "tuned"), ("sum", "plain")])
def test_past_two_to_the_32(gpu, op, impl):
    if gpu.device.properties.memory_bytes < 20 * 2**30:
        pytest.skip("needs 17 GiB of GPU memory")
    check(gpu, op=op, dtype="uint32", n=2**32 + 12_345, impl=impl, teams=0)


@pytest.mark.parametrize("n", [1, 2, 99_999, 100_000, 5_000_000_001])
def test_pi(gpu, n):
    check(gpu, op="pi", n=n, teams=10400)


@pytest.mark.parametrize(("teams", "threads"), SHAPES)
def test_pi_in_awkward_shapes(gpu, teams, threads):
    for n in (3, 4, 5, 1000, 1_000_003):
        check(gpu, op="pi", n=n, teams=teams, threads=threads)


@pytest.mark.parametrize("axes", [{"op": "pi"}, {"impl": "plain"}])
def test_scalar_loads_with_idle_teams(gpu, axes):
    for teams in (400, 100_000):
        check(gpu, n=100_000_007, teams=teams, **axes)


def test_an_extreme_is_found_wherever_it_lies(gpu):
    n = 70_001
    x = gpu.device.xp.ones(n)
    run, _ = reduction.kernel_launcher(gpu.device, "max", "tuned", x, x, n, Shape(7, 96, 5, 96, 4))
    for position in [0, n - 1, *np.random.default_rng(0).integers(0, n, 50)]:
        x[position] = 7
        assert run().item() == 7
        x[position] = 1


def test_sums_that_depend_on_their_order_give_the_same_bits_every_time(gpu):
    host = np.random.default_rng(0).standard_normal(3_000_001).astype(np.float32)
    x = gpu.device.xp.asarray(host)
    run, _ = reduction.kernel_launcher(
        gpu.device, "sum", "tuned", x, x, len(host), Shape(3000, 256, 1000, 256, 4)
    )
    (total,) = {run().item() for _ in range(200)}
    assert total == pytest.approx(host.sum(dtype=np.float64), abs=0.05)


def test_the_launch_has_the_teams_and_threads_asked_for(gpu, monkeypatch):
    launches = []
    monkeypatch.setattr(gpu.device, "kernel", lambda *_, **__: lambda *launch: launches.append(launch[:2]))
    reduction.reduction(gpu.device, n=1000, teams=13, threads=77).run()
    chosen = reduction.reduction(gpu.device, n=10**6, teams=0, threads=0)
    chosen.run()
    assert launches == [((13,), (77,)), ((chosen.metrics["teams_used"],), (chosen.metrics["threads_used"],))]


@pytest.mark.parametrize("op", OPS)
def test_a_kernel_that_drops_the_tail_is_wrong(gpu, op, tmp_path, monkeypatch):
    shutil.copytree(reduction.SOURCE.parent, tmp_path, dirs_exist_ok=True)
    broken = tmp_path / "reduction.cu"
    broken.write_text(
        reduction.SOURCE.read_text().replace("thread_share<OP>(x, y, n,", "thread_share<OP>(x, y, n - 1,")
    )
    monkeypatch.setattr(reduction, "SOURCE", broken)
    with pytest.raises(WrongOutputError):
        check(gpu, op=op, n=1_000_001)
