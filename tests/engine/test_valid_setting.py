"""Tests that `best_setting` returns only a setting that meets the constraints for the problem asked."""

import json

import numpy as np
import pytest

import sweep
from commands import write_task

INLINE = ("device=cpu", "cluster.address=inline", "stop=count", "stop.samples=6")
TASK = """
WHERE = "shape[-1] % tile == 0 && (dtype != HALF || unroll == 1)"

@sweep.task(tune={"tile": (16, 32, 64), "unroll": (1, 2)}, where=WHERE)
def tiled(device, shape: tuple[int, ...] = (8, 64), dtype="float", tile: int = 16, unroll: int = 1):
    return sweep.Case(run=lambda: 1.0, expected=1.0, measure=lambda count: 1 / tile / unroll)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("valid")
    task = f"task={write_task(folder / 'tiled.py', TASK)}"
    # Only the last condition is about settings. The first one chooses the problems.
    where = "where=shape[1] <= 1Ki and shape[0] >= 4 * unroll"
    sweep.tune([task, "shape=8x64,8x1Ki,8x4Ki", "dtype=float,half", where, *INLINE, f"out={folder}/run"])
    return folder / "run"


@pytest.mark.parametrize("source", ["best.json", "results.arrow"])
@pytest.mark.parametrize(
    ("shape", "dtype", "setting"),
    [
        ((8, 128), "float", (64, 2)),
        ("8x2Ki", np.float32, (64, 2)),
        (np.array([8, 96]), "float", (32, 2)),
        ([8, 48], "torch.float16", (16, 1)),
        ((4, 48), "float", (16, 1)),
    ],
)
def test_the_best_valid_setting_is_returned(run, source, shape, dtype, setting):
    assert tuple(sweep.best_setting(run / source, shape=shape, dtype=dtype).values()) == setting


def test_a_size_without_a_valid_setting_raises(run):
    with pytest.raises(ValueError, match=r"no setting .* meets 'shape\[-1\] % tile == 0' at shape=8x50"):
        sweep.best_setting(run, shape="8x50", dtype="float")


def test_an_entry_of_an_earlier_release_is_checked_by_the_others_or_taken_as_it_is(run, tmp_path):
    stored, file = json.loads((run / "best.json").read_text()), tmp_path / "old.json"
    for shape, tile in (("8x64", 16), ("8x1024", 64)):
        for entry in (one for one in stored["winners"] if one["group"]["shape"] == shape):
            del entry["constraints"], entry["fallbacks"]
        file.write_text(json.dumps(stored))
        assert sweep.best_setting(file, shape=(8, 48), dtype="float")["tile"] == tile
