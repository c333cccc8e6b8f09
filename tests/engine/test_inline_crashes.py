"""Tests that a point which crashes an inline run is named, and that the next command skips it."""

import signal
import subprocess
import sys

import pytest

from commands import QUICK_STOP, environment, rows_of, run_sweep, write_task

INLINE = ("task=mine.py", "device=cpu", "cluster.address=inline", "out=mon été", *QUICK_STOP)
TASK = """
    import bdb, ctypes, itertools

    @sweep.task
    def mine(device, fault: str = "none"):
        print("é" * 5000, fault)
        ctypes.CDLL(None).printf(b"from C\\n")
        if fault == "segfault":
            ctypes.string_at(0)
        if fault == "exit":
            os._exit(3)
        if fault.startswith("SIG") and not os.path.exists("stopped"):
            os.mkdir("stopped")
            signal.raise_signal(signal.Signals[fault])
        if fault == "quit" and not os.path.exists("stopped"):
            os.mkdir("stopped")
            raise bdb.BdbQuit
        runs = itertools.count()

        def run():
            if fault == "rare" and next(runs) == 50:  # only a play-off runs it so often
                os.abort()
            return 1

        return sweep.Case(run=run, expected=1, measure=lambda count: 1e-6)  # so that all reach the play-off
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "mine.py", TASK)


def resume(*arguments):
    import sweep

    return sweep.run([*INLINE, *arguments]).to_pylist()


def test_a_grid_gets_past_each_point_that_crashes(tmp_path):
    arguments = ("-m", *INLINE, "fault=none,segfault,exit")
    stderrs = [
        subprocess.run(
            [sys.executable, "-m", "sweep", *arguments], env=environment(), capture_output=True, text=True
        ).stderr
        for _ in range(2)
    ]
    named = [line for text in stderrs for line in text.splitlines() if "crashed this process" in line]
    assert sorted(line.split()[3] for line in named) == ["fault=exit", "fault=segfault"]
    run_sweep(*arguments, cwd=tmp_path, status=1)
    fine, segfault, exited = rows_of("mon été")
    assert [row["status"] for row in (fine, segfault, exited)] == ["ok", "crashed", "crashed"]
    cause, outermost, *_ = segfault["message"].splitlines()
    assert cause == "the process died: Segmentation fault"
    assert outermost.startswith(f'  File "{tmp_path / "mine.py"}", line')
    assert "os._exit" in exited["message"]
    for row in (fine, segfault, exited):
        assert row["printed"] == f"{'é' * 5000} {row['fault']}\nfrom C\n"[-4000:]
    assert all(text.count("é segfault") + text.count("é exit") == 1 for text in stderrs)
    assert not (tmp_path / "mon été/.sweep-inline").exists()


@pytest.mark.parametrize(("fault", "death"), [("segfault", signal.SIGSEGV), ("rare", signal.SIGABRT)])
def test_a_search_loses_only_the_setting_that_crashes(tmp_path, fault, death):
    arguments = ("tune", *INLINE, f"fault=none,{fault},other", "tune.over=fault", "tune.budget=all")
    assert f"fault={fault} timer=" in run_sweep(*arguments, cwd=tmp_path, status=-death).stderr
    run_sweep(*arguments, cwd=tmp_path)
    rows = rows_of("mon été")
    assert {(row["fault"], row["status"]) for row in rows if row["status"] != "ok"} == {(fault, "crashed")}
    assert (tmp_path / "mon été/best.json").exists()


def test_a_baseline_that_crashes_costs_only_the_speed_up(tmp_path):
    done = run_sweep(*INLINE, "baseline.fault=exit", cwd=tmp_path, status=3)
    assert "the baseline mine fault=exit" in done.stderr
    run_sweep(*INLINE, "baseline.fault=exit", cwd=tmp_path)
    (row,) = rows_of("mon été")
    assert (row["status"], row["speedup"]) == ("ok", None)
    assert "the baseline ended as crashed" in row["message"]


def test_an_edited_task_is_tried_again(tmp_path):
    run_sweep(*INLINE, "fault=exit", cwd=tmp_path, status=3)
    write_task(tmp_path / "mine.py", TASK.replace("os._exit(3)", "pass"))
    assert [row["status"] for row in resume("fault=exit")] == ["ok"]


@pytest.mark.parametrize("fault", ["SIGINT", "quit"])
def test_an_interrupt_is_not_recorded_as_a_crash(fault, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    with pytest.raises(KeyboardInterrupt):
        resume(f"fault={fault}")
    assert [row["status"] for row in resume(f"fault={fault}")] == ["ok"]


def test_an_unhandled_sigterm_is_not_recorded_as_a_crash():
    program = f"import sweep; sweep.run({[*INLINE, 'fault=SIGTERM']})"
    done = subprocess.run([sys.executable, "-c", program], env=environment(), capture_output=True, text=True)
    assert done.returncode == -signal.SIGTERM
    assert "crashed" not in done.stderr
    assert [row["status"] for row in resume("fault=SIGTERM")] == ["ok"]


def test_a_point_that_breaks_the_context_is_left_out_by_the_next_command(tmp_path):
    breaking = """
        def broken(self):
            raise RuntimeError("an illegal memory access")

        @sweep.task
        def mine(device, fault: int = 0):
            if fault:
                type(device._backend).synchronize = broken
            return sweep.Case(run=lambda: None)
    """
    write_task(tmp_path / "mine.py", breaking)
    arguments = ("-m", *INLINE, "fault=0,1")
    assert "error: mine fault=1 timer=" in run_sweep(*arguments, cwd=tmp_path, status=1).stderr
    assert "broke this process" not in run_sweep(*arguments, cwd=tmp_path, status=1).stderr
    assert [row["status"] for row in rows_of("mon été")] == ["ok", "error"]
