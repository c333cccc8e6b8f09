import random
import sys

import pytest

from commands import write_task
from planning import plan, values
from sweep.config.settings import TuneSettings
from sweep.errors import UsageError
from sweep.taskfile.loading.lookup import find_task

BODY = """
    @sweep.task(tune={"unroll": (4, 1, 2), "threads": range(32, 129, 32)}, where=["threads * unroll <= n"])
    def kernel(device, threads=64, n=256, unroll=1, fused=False, tile=0): pass
"""


@pytest.fixture
def task(tmp_path):
    return f"task={write_task(tmp_path / 'kernel.py', BODY)}"


def settings(problem):
    space = problem.space
    return sorted(tuple(space.values(setting).values()) for setting in space.sample(1000, random.Random(0)))


def test_each_combination_of_the_other_axes_is_a_problem(task):
    planned = plan([task, "n=64,96", "baseline.fused=true"], tuning=True)
    small, large = planned.problems
    assert (planned.points, planned.varying) == ([], {"n", "threads", "unroll"})
    assert (small.axes, planned.tuning_axes) == (
        {"n": 64, "fused": False, "tile": 0},
        {"kernel": ["threads", "unroll"]},
    )
    assert small.space.candidates == {"threads": range(32, 129, 32), "unroll": [1, 2, 4]}
    assert settings(small) == [(32, 1), (32, 2), (64, 1)]
    assert settings(large) == [(32, 1), (32, 2), (64, 1), (96, 1)]
    assert small.point(small.space.default) == plan([task, "n=64", "baseline.fused=true"]).points[0]


def test_the_command_line_narrows_candidates_and_adds_constraints(task):
    (problem,) = plan([task, "threads=128,32", "where=unroll!=2"], tuning=True).problems
    assert (settings(problem), problem.space.default) == ([(32, 1), (32, 4), (128, 1)], None)


def test_tune_over_names_other_axes_and_keeps_their_default(task):
    (problem,) = plan([task, "tune.over=tile,fused", "tile=8,4"], tuning=True).problems
    assert problem.axes == {"threads": 64, "n": 256, "unroll": 1}
    assert settings(problem) == [(False, 0), (False, 4), (False, 8), (True, 4), (True, 8)]


def test_a_problem_without_a_valid_setting_is_left_out_by_name(task, caplog):
    (problem,) = plan([task, "n=1,32"], tuning=True).problems
    assert (settings(problem), problem.space.default) == ([(32, 1)], None)
    assert "'threads * unroll <= n' of task kernel, for kernel n=1 " in caplog.text


def test_a_plain_grid_honours_the_constraints_and_sweeps_no_candidates(task):
    assert values([task, "-m", "unroll=1,4,8"], "threads", "unroll") == [(64, 1), (64, 4)]
    assert plan([task]).tuning_axes == {"kernel": ["threads", "unroll"]}
    assert plan([task, "baseline.unroll=8"]).points[0].baseline.point.axes["unroll"] == 8


def test_a_given_task_replaces_the_key(task):
    assert list(plan("n=128", task=find_task(task.removeprefix("task="))).tasks) == ["kernel"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ([], (100, None, None, None, False)),
        (["tune.budget=1K", "tune.by=energy_j"], (1000, None, "energy_j", None)),
        (["tune.budget=2min", "tune.start_from=a, b (2)"], (None, 120, None, "a, b (2)")),
        (["tune.budget=All"], (None, None, None, None)),
    ],
)
def test_the_tune_keys(task, typed, expected):
    assert plan([task, *typed], tuning=True).settings.tune == TuneSettings(*expected)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("tune.budget=0", "no budget"),
        ("tune.budget=1,2", "cannot be swept"),
        ("tune.budgit=5", "did you mean 'tune.budget'"),
        ("tune.over=thread", "did you mean 'threads'"),
        ("tune.over=tile", "no candidates for tile"),
        ("where=unroll>4", "to meet where=unroll>4, for kernel"),
        ("where=threads*unroll>256", "of task kernel together with where="),
        ("tile=${threads}", "which is tuned"),
    ],
)
def test_usage_error(task, typed, message):
    with pytest.raises(UsageError) as raised:
        plan([task, typed], tuning=True)
    assert message in str(raised.value)


def test_without_triton_a_task_that_declares_nothing_needs_tune_over(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    path = write_task(tmp_path / "t.py", "@sweep.task\ndef t(device, n=1): pass")
    with pytest.raises(UsageError, match=r"tune\.over"):
        plan([f"task={path}"], tuning=True)
