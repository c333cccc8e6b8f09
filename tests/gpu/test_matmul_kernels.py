import pytest

import matmul
from harness import stop_rule
from sweep.api.dtypes import dtype_from_name
from sweep.measure.check.outputs import WrongOutputError

pytestmark = pytest.mark.gpu
ONCE = stop_rule("count", samples=1, warmups=0, batch=1)
# The first two have rows that no descriptor can describe. The last has more tiles than a GPU has SMs.
SHAPES = [(1, 1, 1), (301, 515, 129), (300, 520, 136), (8, 8, 100_000), (2100, 4104, 200)]
SMALL = {"block_m": 64, "block_n": 64, "block_k": 32, "warps": 4}


def check(gpu, shape, dtype, impl, **axes):
    for name in matmul.LIBRARIES[impl]:
        pytest.importorskip(name)
    case = matmul.matmul(gpu.device, shape, dtype_from_name(dtype), impl, **axes)
    row = gpu.measure(case, "wall", ONCE)
    assert row["verified"]


@pytest.mark.parametrize("dtype", ["half", "bfloat16", "float", "double"])
@pytest.mark.parametrize("impl", ["cublas", "cuda"])
def test_shapes_that_no_tile_divides(gpu, impl, dtype):
    for shape in SHAPES:
        check(gpu, shape, dtype, impl)


@pytest.mark.parametrize(("tile", "patch"), [(16, 4), (32, 1), (128, 4)])
def test_other_tiles(gpu, tile, patch):
    check(gpu, SHAPES[1], "half", "cuda", tile=tile, patch=patch)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("dtype", "axes"),
    [
        ("bfloat16", {}),
        ("half", {**SMALL, "persistent": False, "subtile": False, "group": 1, "stages": 2}),
        ("float", SMALL),
    ],
)
def test_triton(gpu, dtype, axes, shape):
    check(gpu, shape, dtype, "triton", **axes)


def test_stages_are_chosen_to_fit_where_storing_a_tile_needs_more_room(gpu):
    check(gpu, SHAPES[2], "bfloat16", "triton", block_m=64)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("b_step < k", "b_step < k - 1"), ("if (row < m &&", "if (blockIdx.x != 3 && row < m &&")],
)
def test_a_kernel_that_loses_a_step_or_a_tile_is_wrong(gpu, tmp_path, monkeypatch, right, wrong):
    broken = tmp_path / "broken.cu"
    broken.write_text(matmul.SOURCE.read_text().replace(right, wrong))
    monkeypatch.setattr(matmul, "SOURCE", broken)
    with pytest.raises(WrongOutputError):
        check(gpu, (512, 512, 4096), "bfloat16", "cuda")
