"""What a task does to the `time` module changes no measurement."""

import sys
import time

from commands import write_task
from results.inline_runs import run

TASK = """
import sys, time
sleep = time.sleep
# As freezegun does, wherever a module has the function under a name.
clocks = [time.perf_counter, time.monotonic, time.time, time.time_ns]

@sweep.task
def mine(device, i: int = 0):
    for module in [time, *(module for name, module in sys.modules.items() if name.startswith('sweep.'))]:
        for name, value in list(vars(module).items()):
            if any(value is clock for clock in clocks):
                sys.replace_for_the_test(module, name, lambda: 0)
    return sweep.Case(run=lambda: sleep(0.002))
"""


def test_a_task_that_stops_the_clocks_is_timed_all_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "mine.py", TASK)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "replace_for_the_test", patch.setattr, raising=False)
        rows = run("task=mine.py", "i=0,1").to_pylist()
        assert time.perf_counter() == 0
    assert [row["elapsed_s"] > row["median_s"] >= 0.002 for row in rows] == [True, True]
