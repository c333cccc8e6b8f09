import pytest

from commands import write_task
from planning import plan, values


def test_a_baseline_is_the_same_point_with_the_given_values_replaced():
    points = plan("-m n=1,2 timer=cold baseline.teams=1Ki baseline.impl=Plain where=teams<1000").points
    assert len(points) == 2
    for point in points:
        other = point.baseline.point
        assert other.axes == {**point.axes, "impl": "plain", "teams": 1024}
        assert (other.task, other.timer, other.method) == (point.task, "cold", point.method)
        assert point.baseline.label == "impl=plain teams=1024"


def test_a_point_may_be_its_own_baseline():
    other, same = plan("-m impl=tuned,plain baseline.impl=plain").points
    assert other.baseline.point.id == same.baseline.point.id == same.id


@pytest.mark.parametrize("typed", ["baseline.teams=1", "baseline.impl=cupy"])
def test_a_task_that_lacks_the_axis_or_the_choice_gets_none(typed, caplog):
    points = plan(f"-m task=reduction,writer {typed}").points
    assert [point.baseline is not None for point in points] == [True, False]
    assert "task writer has no" in caplog.text


def test_a_baseline_can_come_from_another_task_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "new.py", "@sweep.task\ndef kernel(device, n=1, tile=4): pass")
    write_task(tmp_path / "old.py", "@sweep.task(timer='wall')\ndef kernel(device, a=2, b=3, n=5): pass")
    planned = plan("task=new.py n=7 baseline.task=old.py baseline.b=9")
    (point,) = planned.points
    other = point.baseline.point
    assert (point.task, other.axes, other.timer) == ("kernel", {"a": 2, "b": 9, "n": 7}, "hot")
    assert point.baseline.source_hash == planned.tasks[other.task].source_hash
    assert planned.tasks[other.task].source_hash != planned.tasks["kernel"].source_hash
    assert (list(planned.axes), point.baseline.label) == (["n", "tile"], "task=old.py b=9")
    assert (
        plan("task=new.py n=7 baseline.task=./old.py baseline.b=9").points[0].settings_hash
        == point.settings_hash
    )


def test_one_point_against_two_baselines_gives_two_rows(experiment):
    points = plan(experiment("grids: [{baseline: {impl: plain}}, {baseline.impl: cupy}]")).points
    assert [point.variant for point in points] == ["baseline=impl=plain", "baseline=impl=cupy"]
    assert points[0].settings_hash != points[1].settings_hash


def test_energy_is_off_unless_given_a_time():
    assert plan("").points[0].method.energy_time == 0
    points = plan("-m energy.time=0,500ms timer=trace").points
    assert [(p.method.energy_time, p.variant) for p in points] == [
        (0, "energy.time=0.0"),
        (0.5, "energy.time=0.5"),
    ]


def test_axes_named_like_the_namespaced_keys_keep_their_values(tmp_path, experiment):
    path = write_task(
        tmp_path / "t.py", "@sweep.task\ndef t(device, baseline='a', tune=1, energy=0.5, k=1): pass"
    )
    names = ("baseline", "tune", "energy")
    assert values([f"task={path}"], *names) == [("a", 1, 0.5)]
    in_a_file = [f"task={path}", *experiment("baseline: x\ntune: [2, 3]\nenergy: 4\nk: ${tune}")]
    assert values(in_a_file, *names, "k") == [("x", 2, 4, 2), ("x", 3, 4, 3)]
    (point,) = plan([*in_a_file, "tune=5", "energy.time=2", "baseline.baseline=y"]).points
    assert point.axes == {"baseline": "x", "tune": 5, "energy": 4, "k": 5}
    assert (point.method.energy_time, point.baseline.point.axes["baseline"]) == (2, "y")
    tuned = plan([f"task={path}", "tune=3", "tune.budget=20", "tune.over=k", "k=1,2"], tuning=True)
    assert (tuned.settings.tune.count, tuned.problems[0].axes["tune"]) == (20, 3)


def test_variables_named_like_the_namespaced_keys_keep_their_values(experiment, caplog):
    arguments = experiment("""
        baseline: {n: 5, teams: 6}
        energy: {time: 7}
        tune: [32, 64]
        grids: [{n: '${baseline.n}', teams: '${energy.time}'}, {n: 1, teams: 2, threads: '${tune}'}]
    """)
    points = plan(arguments).points
    assert [(p.axes["n"], p.axes["teams"], p.axes["threads"]) for p in points] == [
        (5, 7, 512),
        (1, 2, 32),
        (1, 2, 64),
    ]
    assert {(point.baseline, point.method.energy_time) for point in points} == {(None, 0)}
    first = plan([*arguments, "baseline.n=9", "baseline.impl=plain"]).points[0]
    assert (first.axes["n"], first.baseline.label) == (9, "impl=plain")
    assert "baseline.n is taken only as a variable" in caplog.text
