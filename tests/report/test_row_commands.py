"""The command that the page gives for a row measures that row again."""

import pytest

import sweep
from commands import QUICK_STOP, write_task
from report.row_commands import row_arguments, run_row_command
from report.synthetic import paired, table
from sweep.analysis.rows import Rows
from sweep.report.html.row_command import PROFILER, RowCommands

INLINE = ["cluster.address=inline", "device=cpu", *QUICK_STOP]
TASK = """
    @sweep.task
    def first(device):
        raise AssertionError

    @sweep.task
    def echo(device, label="a", scale=1.0, flag=False, limit: int | None = 4, shape: tuple[int, int] = (1, 1)):
        return sweep.Case(run=lambda: None)
"""
LABELS = [
    "a b, c",
    'é\'s "x"',
    "1.10",
    "null",
    "$HOME `x`",
    "c:\\dir\\",
    "range(1,3)",
    "[1]",
    "a=b",
    "",
]
RARE_FAULT = """
    @sweep.task(tune={"bad_call": [0, 8]})
    def rare(device, bad_call: int = 0):
        import itertools, numpy
        calls, y = itertools.count(1), numpy.zeros(4)
        def run():
            y[:] = 1 + (numpy.isnan(y[0]) and next(calls) == bad_call)  # only checked runs count
        cost = 1e-3 if bad_call else 2e-3
        return sweep.Case(run, output=y, expected=numpy.ones(4), measure=lambda count: run() or cost)
"""
SAME = ("point_id", "settings_hash", "status", "overrides")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_rows_command_names_its_point_alone_from_any_folder(tmp_path, monkeypatch):
    write_task(tmp_path / "my conf" / "é k.py", TASK)
    (tmp_path / "my conf" / "experiment").mkdir()
    (tmp_path / "my conf" / "experiment" / "mine.yaml").write_text(
        "task: é k.py:echo\nscale: 1.0e-7\nflag: true\nlimit: [null, 2]\nshape: 4x8\nseed: 7\n", "utf-8"
    )
    measured = sweep.run(["--config-dir", "my conf", "experiment=mine", *INLINE])
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    rows = Rows(measured)
    for index, label in [(0, "a"), *((1, label) for label in LABELS)]:
        rows["label"][index] = label
        (planned,) = sweep.run([*row_arguments(rows, index), "dry_run=true"]).to_pylist()
        names = ["task", *rows.axes, "seed", "timer_requested"]
        assert [planned[name] for name in names] == [rows[name][index] for name in names]


def test_a_wrong_row_comes_back_wrong(tmp_path):
    task = write_task(tmp_path / "rare.py", RARE_FAULT)
    keys = ["bad_call=8", "verify=ends,each", "seed=3", "stop=rocprim", "stop.batch=1", "timeout=9"]
    measured = sweep.run([f"task={task}", *keys, *INLINE[:2], "out=first"])
    assert measured["status"].to_pylist() == ["ok", "wrong"]
    for index, row in enumerate(measured.to_pylist()):
        (again,) = run_row_command(measured, index, f"again{index}")
        assert [again[name] for name in SAME] == [row[name] for name in SAME]


def test_a_finalist_that_failed_its_further_checks_fails_again(tmp_path):
    task = write_task(tmp_path / "rare.py", RARE_FAULT)
    measured = sweep.tune([f"task={task}", *INLINE, "out=first"])
    index = measured["status"].to_pylist().index("wrong")
    assert measured["settings_variant"][index].as_py() == "play-off"
    again = run_row_command(measured, index, "again")
    assert [(row["bad_call"], row["status"]) for row in again] == [(8, "ok"), (8, "wrong")]


def test_a_pair_keeps_its_baseline_energy_and_stop_rule_from_any_folder(tmp_path, monkeypatch):
    for name in ("new.py", "my old.py"):
        write_task(tmp_path / name, TASK)
    keys = [
        "task=new.py:echo",
        "baseline.task=my old.py:echo",
        "baseline.label='a n=1'",
        "baseline.limit=null",
    ]
    measured = sweep.run([*keys, "energy.time=1ms", "stop.max_time=0.02", *INLINE[:2], "out=first"])
    monkeypatch.chdir(tmp_path / "first")
    (planned,) = sweep.run([*row_arguments(Rows(measured), 0), "dry_run=true"]).to_pylist()
    assert planned["settings_hash"] == measured["settings_hash"][0].as_py()


def test_a_row_of_format_2_takes_its_keys_from_its_run_and_is_profiled_alone():
    stop_rule = "count(warmups=2, samples=5, batch=0)"
    made = paired(2.0, impl="new", seed=1, stop_rule=stop_rule, settings_variant="verify=each")
    typed = "python -m sweep -m impl=new verify=ends,each baseline.impl=old energy.time=1s"
    rows = Rows(table([made], specs={"first": {"demo": "demo"}}, commands={"first": [typed]}))
    repeat, profile = RowCommands(rows).commands(0)
    start = "python -m sweep task=demo timer=hot device=cuda seed=1 stop=count stop.samples=5 verify=each"
    assert repeat.start == f"{start} baseline.impl=old energy.time=1s"
    assert "last command" in repeat.note
    assert profile.start == f"{PROFILER} {start} cluster.address=inline"
