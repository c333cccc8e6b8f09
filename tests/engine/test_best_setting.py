import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import sweep
from commands import environment
from sweep.device.monitoring import nvml

H100, A100, A10 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB", "NVIDIA A10"

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside the tuned range")


def winner(tile, gpu=H100, task="matmul", **group):
    """Return a best.json entry with only the fields that the first release wrote."""
    origin = {"task": task, "device": "cuda", "gpu_name": gpu, "timer": "hot"}
    return {**origin, "group": {**group, "timer_requested": "hot"}, "best": {"tile": tile}}


@pytest.fixture
def lookup(tmp_path, monkeypatch):
    monkeypatch.setattr(nvml, "gpu_names", list)

    def among(*winners):
        path = tmp_path / "my winners.json"
        path.write_text(json.dumps({"format_version": 1, "winners": winners}))
        return lambda **problem: sweep.best_setting(path, **problem)["tile"]

    return among


def test_a_size_goes_to_the_nearest_on_a_log_scale(lookup):
    tile = lookup(winner(0, n=0), winner(1, n=1000), winner(2, n=1_000_000))
    sizes = [0, 1, 30_000, 40_000, "4Gi", np.int64(999), 2e3]
    assert [tile(n=n) for n in sizes] == [0, 1, 1, 2, 2, 1, 1]


def test_a_shape_goes_to_the_nearest_in_all_its_parts(lookup):
    tile = lookup(winner(1, shape="4096x4096x128"), winner(2, shape="128x4096x4096"))
    shapes = [(3000, 5000, 200), [64, 4096, 2048], "4Ki X 4Ki X 1", "128x4096x4096"]
    assert [tile(shape=shape) for shape in shapes] == [1, 2, 1, 2]
    with pytest.raises(ValueError, match="no winner for shape"):
        tile(shape=(4096, 4096))


def test_a_dtype_matches_in_any_spelling_and_never_another_dtype(lookup):
    tile = lookup(
        winner(1, dtype="float", n=8), winner(2, dtype="bfloat16", n=10**9), winner(3, dtype="half", n=8)
    )
    dtypes = ["float32", np.float32, np.dtype("float16"), ml_dtypes.bfloat16, "BFloat16", "torch.float16"]
    assert [tile(dtype=dtype, n=8) for dtype in dtypes] == [1, 1, 3, 2, 2, 3]
    with pytest.raises(ValueError, match=r"no winner for dtype=double.*float, bfloat16, half"):
        tile(dtype="double", n=8)


def test_strings_and_flags_must_match_exactly(lookup):
    tile = lookup(winner(1, op="sum", fused=True, path=1), winner(2, op="max", fused=False, path=1))
    assert tile(op="max", path=2) == tile(fused=False) == 2
    for problem in ({"op": "min"}, {"op": "sum", "fused": False}):
        with pytest.raises(ValueError, match="no winner"):
            tile(**problem)


def test_what_is_left_out_or_misspelt_is_named(lookup):
    tile = lookup(winner(1, size=1), winner(2, size=2), winner(3, size=2, task="other"))
    assert tile(size=2, task="other") == tile(task="other") == 3
    with pytest.raises(ValueError, match="several values of size"):
        tile(task="matmul")
    with pytest.raises(ValueError, match="several values of task"):
        tile(size=1)
    with pytest.raises(ValueError, match="did you mean 'size'"):
        tile(sise=1)


def test_a_gpu_is_the_named_one_or_this_machines(lookup, monkeypatch):
    tile = lookup(winner(1, H100), winner(2, A100), winner(3, A10))
    assert [tile(gpu_name=name) for name in ("h100", A100, "A10")] == [1, 2, 3]
    for problem in ({}, {"gpu_name": "H200"}, {"gpu_name": "NVIDIA"}):
        with pytest.raises(ValueError, match="give gpu_name="):
            tile(**problem)
    monkeypatch.setattr(nvml, "gpu_names", lambda: [A100, A100])
    assert tile() == 2


def test_the_only_gpu_serves_another_with_a_warning(lookup, monkeypatch, recwarn):
    tile = lookup(winner(1, H100))
    assert tile() == 1
    monkeypatch.setattr(nvml, "gpu_names", lambda: [A100])
    assert tile(gpu_name="H100") == 1
    assert not recwarn
    with pytest.warns(UserWarning, match="tuned on NVIDIA H100") as caught:
        assert tile() == 1
    assert caught[0].filename == __file__


@pytest.mark.parametrize("text", [None, "", "[]", '{"winners": []}', '{"winners": [{"group": {}}]}'])
def test_a_file_without_winners_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "odd.json").write_text(text)
    with pytest.raises(ValueError, match=r"odd\.json"):
        sweep.best_setting(tmp_path / "odd.json")


def test_a_json_file_needs_none_of_the_large_libraries(tmp_path):
    (tmp_path / "best.json").write_text(json.dumps({"winners": [winner(7, n=1)]}))
    code = "import sys, sweep; print(sweep.best_setting('.', n=5, gpu_name='H100'), *sys.modules)"
    options = {"cwd": tmp_path, "env": environment(), "text": True}
    printed = subprocess.check_output([sys.executable, "-c", code], **options)
    assert printed.startswith("{'tile': 7}")
    assert not {"ray", "pyarrow", "hydra", "scipy"} & set(printed.split())


def test_a_shape_of_one_extent_is_a_shape_and_a_null_axis_may_be_named(lookup):
    tile = lookup(winner(1, shape="8"), winner(2, shape="4096"), winner(3, shape="8x8"))
    assert [tile(shape=shape, limit=None) for shape in ((8,), (3000,), (9, 9))] == [1, 2, 3]


def test_a_timer_must_be_named_if_several_were_asked_for(lookup):
    cold = winner(2) | {"timer": "cold", "group": {"timer_requested": "cold"}}
    tile = lookup(winner(1), cold)
    assert tile(timer="cold") == 2
    with pytest.raises(ValueError, match="several values of timer; give one: hot, cold"):
        tile()
    assert lookup(winner(1, n=1), winner(2, n=9) | {"timer": "wall"})(n=8) == 2


@pytest.mark.parametrize("read", [sweep.best_setting, sweep.load])
def test_a_home_that_does_not_exist_is_a_missing_path(read):
    with pytest.raises(ValueError, match="name a run's folder"):
        read("~no-such-user/run")


def test_a_size_far_outside_the_tuned_range_gets_a_warning(lookup, recwarn):
    tile = lookup(winner(1, n=64, shape="8x64"), winner(2, n=2**20, shape="8x128"))
    assert [tile(n=n, shape=(16, 100)) for n in (17, 4000, 4_000_000)] == [1, 1, 2]
    assert not recwarn
    for n, shape, words in (
        (16, "8x64", "n=16 is far outside .* 64 to 1048576"),
        (64, "8x1Ki", r"shape\[1\]=1024"),
    ):
        with pytest.warns(UserWarning, match=words) as caught:
            tile(n=n, shape=shape)
        assert [one.filename for one in caught] == [__file__]


def test_exact_names_the_axes_and_extents_that_must_be_equal(lookup):
    tile = lookup(winner(1, n=8, shape="1024x64"), winner(2, n=8, shape="128x128"))
    assert tile(n=9, shape=(1024, 128)) == 1
    assert [tile(n=9, shape=(256, 64), exact=exact) for exact in (["shape[1]"], "shape[-1]")] == [1, 1]
    assert tile(n="8", shape=(256, 100), exact=("n",)) == tile(shape=(256, 100), exact=None) == 2
    mistakes = {
        "n": "no exact winner for n=9",
        "shape": "no exact winner for shape",
        "shape[2]": "no such extent",
        "shap[0]": "did you mean 'shape'",
    }
    for word, message in mistakes.items():
        with pytest.raises(ValueError, match=message):
            tile(n=9, shape=(256, 64), exact=[word])
    with pytest.raises(ValueError, match="give n= too"):
        tile(shape=(256, 64), exact=["n"])


def test_an_axis_named_exact_keeps_working(lookup):
    tile = lookup(winner(1, exact=True, n=8), winner(2, exact=False, n=16))
    assert (tile(exact=True, n=16), tile(exact=False, n=8), tile(n=8, exact=["n"])) == (1, 2, 1)
