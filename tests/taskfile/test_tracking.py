"""The tracking of used files changes neither a task's times nor what its code can do."""

from pathlib import Path

import pytest

from commands import write_task
from results.inline_runs import run


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_time_of_a_measure_that_was_tracked_is_discarded():
    Path("data").write_text("1")
    source = """
        @sweep.task
        def task(device):
            times = iter([9e-3])
            return sweep.Case(int, measure=lambda runs: next(times, float(open("da" + "ta".lower()).read()) * 1e-3))
    """
    write_task(Path("task.py"), source)
    for value in (1, 2):
        Path("data").write_text(str(value))
        assert run("task=task.py", out="out")["max_s"].to_pylist() == [value * 1e-3]


def test_a_task_can_pickle_the_environment_while_it_is_tracked():
    source = """
        import cloudpickle

        @sweep.task
        def task(device):
            copy = cloudpickle.loads(cloudpickle.dumps(os.environ))
            assert dict(copy) == dict(os.environ)
            return sweep.Case(int)
    """
    write_task(Path("task.py"), source)
    assert run("task=task.py", out="out")["status"].to_pylist() == ["ok"]


def test_a_measure_that_is_repeated_after_tracking_is_reset_first():
    source = """
        @sweep.task
        def task(device):
            total = np.zeros(1)

            def measure(runs=1):
                open(__file__).close()
                total[0] += 1
                return 1e-3

            return sweep.Case(measure, measure=measure, output=total, expected=1, reset=lambda: total.fill(0))
    """
    write_task(Path("task.py"), source)
    assert run("task=task.py", "verify=each", out="out")["status"].to_pylist() == ["ok"]
