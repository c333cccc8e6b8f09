from collections import Counter

import pytest

import caches
from commands import write_task
from planning import plan, values
from sweep.config.hydra_internals import ConfigLoaderImpl


@pytest.mark.parametrize(
    ("name", "count", "rule"),
    [
        ("xteam_quick", 30, "time(warmups=2, min_samples=10, min_time=1.0, batch=1)"),
        ("xteam_full", 674, "time(warmups=2, min_samples=10, min_time=1.0, batch=1)"),
        ("transform_tune", 175, "count(warmups=5, samples=10, batch=10)"),
        ("writer_chunks", 6, "precision("),
        ("libc_latency", 24, "converge("),
        ("roundtrip_scalars", 4, "precision("),
    ],
)
def test_built_in_experiments(name, count, rule):
    points = plan(f"experiment={name}").points
    assert len({point.id for point in points}) == len(points) == count
    assert all(point.method.stop_rule.startswith(rule) for point in points)


def test_the_command_line_overrides_an_experiments_axes_and_rule():
    assert {(p.timer, p.method.verify) for p in plan("experiment=xteam_quick").points} == {("wall", "each")}
    points = plan("experiment=XTEAM_QUICK n=1K teams=4 timer=hot stop=count stop.samples=3 verify=off").points
    assert len(points) == 15
    assert {(p.axes["n"], p.timer, p.method.verify, p.method.stop["samples"]) for p in points} == {
        (1000, "hot", "off", 3)
    }


def test_all_has_every_suite_and_task_picks_among_its_grids():
    tasks = Counter(values("experiment=all", "task"))
    assert list(tasks) == ["reduction", "transform", "writer", "latency", "roundtrip", "matmul"]
    assert values("experiment=all task=writer", "task") == ["writer"] * tasks["writer"]


def test_an_axis_applies_to_the_tasks_that_have_it():
    assert values(
        "-m task=transform,writer n=1,2 chunk=8 impl=cupy,plain", "task", "n", "chunk", "impl", "timer"
    ) == [
        ("transform", 1, None, "cupy", "hot"),
        ("transform", 2, None, "cupy", "hot"),
        ("writer", None, 8, "plain", "wall"),
    ]


MINE = """\
# @package _global_
# Größe
defaults:
  - override /stop: count
verify: off
n: [1e3, 2**11]
dtype: UINT, int
"""


@pytest.mark.parametrize(
    "content",
    [
        MINE,
        "\ufeff" + MINE.replace("\n", "\r\n"),
        MINE.partition("\n")[2],
        MINE.replace("n: [1e3, 2**11]\n", "hydra:\n  sweeper:\n    params:\n      +n: 1e3,2048\n").replace(
            "dtype: UINT, int\n", "      dtype: uint,int\n"
        ),
    ],
    ids=["clean", "bom-crlf", "no-package-line", "sweeper-params"],
)
def test_a_user_defined_experiment(experiment, content):
    arguments = experiment(content)
    assert values(arguments, "n", "dtype") == [(1000, "uint"), (1000, "int"), (2048, "uint"), (2048, "int")]
    method = plan(arguments).points[0].method
    assert (method.stop["name"], method.verify) == ("count", "off")


def test_a_users_experiment_shadows_a_built_in_one(experiment):
    assert values(experiment("n: 7", "all"), "n") == [7]


def test_a_union_drops_the_points_that_its_grids_share(experiment):
    assert values(experiment("n: 9\ngrids: [{n: [1, 2]}, {n: [2, 3]}, {}]"), "n") == [1, 2, 3, 9]


def test_a_point_of_two_grids_gets_the_repeats_and_the_time_that_each_asks_for(experiment):
    points = plan(experiment("grids: [{n: [1, 2], timeout: 500}, {n: 2, repeats: 3}]")).points
    assert [(p.axes["n"], p.method.repeats, p.method.timeout) for p in points] == [(1, 1, 500), (2, 3, 500)]


def test_interpolation(experiment):
    assert values("-m threads=32,64 'teams=${threads}'", "teams", "threads") == [(32, 32), (64, 64)]
    assert values("+sizes={small:4} 'n=${sizes.small}'", "n") == [4]
    assert values("-m +base=2,3 'n=${base}Ki'", "n") == [2048, 3072]
    assert values(experiment("sizes: [5, 6]\nn: ${sizes}\nteams: ${threads}"), "n", "teams") == [
        (5, 512),
        (6, 512),
    ]
    assert plan("'out=runs/${task}-${dtype}'").settings.out == "runs/reduction-double"


def test_hydra_composes_once_for_each_choice_of_groups(monkeypatch):
    caches.compositions.clear()
    calls, compose = [], ConfigLoaderImpl.load_configuration
    monkeypatch.setattr(
        ConfigLoaderImpl, "load_configuration", lambda *a, **k: calls.append(1) or compose(*a, **k)
    )
    assert len(plan("-m n=range(1,501) teams=1,2").points) == 1000
    assert len(calls) == 1
    assert len(plan("-m n=range(1,501) stop=time,count").points) == 1000
    assert len(calls) == 1 + 3
    assert len(plan("-m experiment=glob(xteam*)").points) == 674


def test_points_that_differ_only_in_method_stay_apart():
    points = plan("-m stop=count stop.samples=2,4 seed=1,2").points
    assert len({(point.id, point.settings_hash) for point in points}) == 4
    assert points[0].variant == "stop.samples=2 seed=1"
    assert [point.variant for point in plan("-m stop=time,count").points] == ["stop=time", "stop=count"]


def test_two_tasks_with_one_name_are_named_by_their_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("old.py", "new.py"):
        write_task(tmp_path / name, "@sweep.task\ndef kernel(device): pass")
    assert values("-m task=old.py,new.py,./old.py:kernel", "task") == ["old.py", "new.py"]
    assert values("task=old.py", "task") == ["kernel"]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ('"teams*threads<=n"', [(1000, "double"), (1000, "uint"), (10**6, "double"), (10**6, "uint")]),
        ("n\N{NO-BREAK SPACE}>= 1M\n&& dtype == Float64", [(10**6, "double")]),
        ("10 < n <= 2**10 and dtype not in ('double', long)", [(1000, "uint")]),
        ("not (n > 10 or dtype != uint) and timer == hot", [(10, "uint")]),
    ],
)
def test_where(where, kept):
    assert (
        values(["-m", "n=10,1K,1M", "dtype=double,uint", "teams=1", f"where={where}"], "n", "dtype") == kept
    )


@pytest.mark.parametrize(
    ("where", "kept", "warning"),
    [
        ("label<3", ["1", "10"], "by the alphabet"),
        ("2<=label<9.5", ["9"], "by the alphabet"),
        ("label>=a", ["b"], None),
        ("label==n", [], "never equal"),
        ("label in (9, n+1)", ["9"], "never equal"),
        ("n!='big' and label==b", ["b"], "never equal"),
        ("label==max(label, other)", ["b"], None),
        ("min(label, other, '5')=='5'", ["9", "b"], None),
    ],
)
def test_where_orders_text_by_the_alphabet_and_no_text_equals_a_number(
    tmp_path, caplog, where, kept, warning
):
    source = "@sweep.task\ndef a(device, label: str, other: str = 'a', n: int = 1): ..."
    write_task(tmp_path / "labelled.py", source)
    arguments = [
        "-m",
        f"task={tmp_path}/labelled.py",
        "label=1,9,10,b,c",
        f"where=({where}) and label!=c or label==c",
    ]
    assert values(arguments, "label") == [*kept, "c"]
    assert caplog.text.count(warning) == 1 if warning else not caplog.text


def test_where_does_not_filter_tasks_without_its_axes():
    assert values("-m task=reduction,writer n=1,2 'where=n>1'", "task", "n") == [
        ("reduction", 2),
        ("writer", None),
    ]


def test_a_task_without_the_choice_is_left_out_with_a_notice(caplog):
    assert values("-m task=reduction,writer impl=cupy", "task") == ["reduction"]
    assert "writer has no impl=cupy" in caplog.text


def test_picking_a_task_keeps_the_grids_that_name_none(experiment):
    arguments = experiment("grids: [{op: max}, {task: reduction, op: min}, {task: writer}]")
    assert values([*arguments, "task=reduction"], "op") == ["max", "min"]


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("transform", [("transform", 1)]),
        ("reduction", [("reduction", 2)]),
        ("writer,Reduction", [("reduction", 2), ("writer", None)]),
    ],
)
def test_a_grid_that_names_no_task_is_picked_by_its_files(experiment, typed, kept):
    arguments = experiment("task: transform\ngrids: [{n: 1}, {task: reduction, n: 2}, {task: writer}]")
    assert values([*arguments, "-m", f"task={typed}"], "task", "n") == kept


def test_a_command_line_task_applies_to_grids_that_name_none(experiment):
    arguments = experiment("task: transform\ngrids: [{n: 1}, {n: 2}]")
    assert values([*arguments, "task=reduction"], "task", "n") == [("reduction", 1), ("reduction", 2)]


@pytest.mark.parametrize("others", ["stop=count", "stop=count,time", "experiment=all task=writer"])
def test_keys_in_braces_apply_with_any_other_override(others):
    assert plan(f"-m {others} cluster={{workers:2}}").settings.cluster.workers == 2


def test_an_experiments_rule_and_keys_can_be_overridden_or_deleted(experiment):
    arguments = experiment(
        "defaults: [override /stop: count]\nstop: {samples: 20}\nn: ['geom(1,4)', 9]\nteams: 1"
    )
    assert plan(arguments).points[0].method.stop["samples"] == 20
    points = plan([*arguments, "stop=precision", "~teams"]).points
    assert [(p.method.stop["name"], p.axes["teams"], p.axes["n"]) for p in points] == [
        ("precision", 208, n) for n in (1, 2, 4, 9)
    ]


@pytest.mark.parametrize(
    ("typed", "kept", "is_warned"),
    [("n<3", [1, 2], True), ("null", [1, 2, 3], True), ("n > 1 and n<3", [2], False), (None, [2, 3], False)],
)
def test_replacing_an_experiments_where_gives_a_warning(experiment, caplog, typed, kept, is_warned):
    arguments = experiment("n: [1, 2, 3]\nwhere: n>1")
    assert values([*arguments, *([f"where={typed}"] if typed else [])], "n") == kept
    assert ("replaces the experiment's (n>1)" in caplog.text) == is_warned


def test_the_limit_counts_what_where_leaves():
    found = values(
        "-m n=range(1,1e9) teams=range(1,1001) threads=range(1,1001) where=n*teams*threads==6", "n", "teams"
    )
    assert found == [(1, 1), (1, 2), (1, 3), (1, 6), (2, 1), (2, 3), (3, 1), (3, 2), (6, 1)]


def test_where_sees_interpolated_values():
    assert values("-m threads=32,64 'teams=${threads}' where=teams>32", "threads") == [64]


def test_thousands_of_settings_and_values_are_planned():
    assert [point.variant for point in plan("-m seed=range(0,8000)").points] == [
        f"seed={s}" for s in range(8000)
    ]
    assert values("-m n=range(1,5000),1Gi", "n") == [*range(1, 5000), 2**30]
