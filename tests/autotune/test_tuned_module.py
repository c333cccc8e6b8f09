"""The module that `sweep export RUN FILE.py` writes."""

import json
import subprocess
import sys

import pytest

from commands import QUICK_STOP, run_inline, write_task
from sweep.cli import result_commands
from sweep.errors import UsageError

KERNELS = """
import triton
from stand_ins import autotune, work

class Filtering(triton.runtime.Autotuner):
    def prune_configs(self, kwargs):
        return self.configs

@autotune(["slow", "fast"], key=["n", "label"], kind=Filtering)
def scale(x, y, n, label, MODE):
    work(MODE)
    y[:] = 2 * x

def op(x, label="'\\"\\n{1/0} é"):
    y = x.clone()
    scale[(1,)](x, y, len(x), label)
    return y
"""
TASK = """
    from kernels import op

    @sweep.task
    def task(device, n: int = 8):
        x = torch.rand(n)
        return sweep.Case(lambda: op(x), expected=2 * x)
"""
PROGRAM = """
import importlib, json, pathlib, sys, warnings
sys.modules["sweep"] = None
sys.dont_write_bytecode = True
import torch, tuned_configs
tuned_configs.apply()
import kernels, stand_ins

def launch(n):
    stand_ins.benchmarked.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernels.op(torch.rand(n))
    return len(stand_ins.benchmarked), [str(one.message) for one in caught]

def start_again(old="", new=""):
    path = pathlib.Path("kernels.py")
    path.write_text(path.read_text().replace(old, new))
    importlib.reload(kernels)
    tuned_configs._warned = False

results = {"tuned": launch(8), "winner": kernels.scale.best_config.kwargs["MODE"]}
results |= {"other key": launch(9), "one more": launch(10), "tuned too": launch(16)}
start_again("import triton", "import triton\\n\\n")
results["moved"] = launch(8)
start_again("2 * x", "x + x + 0")
results["edited"] = launch(8)
start_again("x + x + 0", "2 * x")
tuned_configs.gpu_name = lambda: "another GPU"
results["other GPU"] = launch(8)
print(json.dumps(results))
"""


def export(run, path):
    return result_commands.main("export", [str(run), str(path)])


def test_the_module_uses_the_winners_and_otherwise_lets_triton_tune(write, tune, tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    tune(write("task.py", TASK), "n=8,16")
    for _ in range(2):  # the second replaces the first
        assert export(tmp_path / "tuned", tmp_path / "tuned_configs.py") == 0
    with pytest.raises(UsageError, match="would be lost"):
        export(tmp_path / "tuned", tmp_path / "kernels.py")
    command = [sys.executable, "-c", "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''" + PROGRAM]
    results = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    assert results["winner"] == "fast"
    assert results["tuned"] == results["tuned too"] == results["moved"] == [0, []]
    assert results["one more"] == [2, []]
    for case, reason in (("other key", "n=9"), ("edited", "its source"), ("other GPU", "another GPU")):
        benchmarked, (warning,) = results[case]
        assert benchmarked == 2
        assert reason in warning


def test_problems_that_share_a_key_get_a_config_that_is_right_for_all(write, tune, tmp_path):
    task = write(
        "task.py",
        """
        @autotune(["slow", "fast"])
        def copy(x, y, MODE):
            work(MODE)
            y[: 8 if MODE == "fast" else None] = x[: 8 if MODE == "fast" else None]

        @sweep.task
        def task(device, n: int = 8):
            x, y = torch.rand(n), torch.empty(n)
            return sweep.Case(lambda: copy[(1,)](x, y), output=y, expected=x)
        """,
    )
    tune(task, "n=8,16")
    export(tmp_path / "tuned", tmp_path / "tuned_configs.py")
    text = (tmp_path / "tuned_configs.py").read_text()
    assert "MODE=slow" in text
    assert "MODE=fast" not in text


def test_a_key_is_left_out_if_one_of_its_problems_has_no_winner(write, tune, tmp_path):
    task = write(
        "task.py",
        """
        @autotune(["a", "b"], key=["is_small"])
        def copy(x, y, is_small, MODE):
            y[:8] = x[:8]

        @sweep.task
        def task(device, n: int = 8):
            x, y = torch.rand(n), torch.empty(n)
            return sweep.Case(lambda: copy[(1,)](x, y, n < 8), output=y, expected=x)
        """,
    )
    tune(task, "n=4,8,16")
    export(tmp_path / "tuned", tmp_path / "tuned_configs.py")
    text = (tmp_path / "tuned_configs.py").read_text()
    assert "is_small=True" in text
    assert "is_small=False" not in text
    task.write_text(task.read_text().replace("[:8]", "[:]"))
    tune(task, "n=32")
    export(tmp_path / "tuned", tmp_path / "tuned_configs.py")
    assert "is_small=False" in (tmp_path / "tuned_configs.py").read_text()


def test_a_run_without_such_winners_is_refused(tmp_path):
    task = write_task(tmp_path / "task.py", "@sweep.task\ndef t(device): return sweep.Case(int)")
    (tmp_path / "runs").mkdir()
    run_inline(task, *QUICK_STOP, folder=tmp_path / "runs")
    with pytest.raises(UsageError, match=r"no winner for a triton\.autotune kernel"):
        export(next((tmp_path / "runs").iterdir()), tmp_path / "tuned_configs.py")
