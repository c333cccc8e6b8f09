"""`sweep tune` and `sweep export` on real `triton.autotune` kernels, forward and backward."""

import importlib.util
import subprocess
import sys

import pytest

import sweep
from commands import QUICK_STOP, environment, run_inline, write_task
from sweep.cli import result_commands

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton"),
]

KERNELS = """
import torch, triton, triton.language as tl

def configs(*blocks):
    return [triton.Config({"BLOCK": block}) for block in blocks]

@triton.autotune(configs(100, 256, 512), key=["n"], reset_to_zero=["total"])  # 100 does not compile
@triton.jit
def sum_of_squares(x, total, n, BLOCK: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(total, tl.sum(values * values))

@triton.autotune(configs(256, 512, 8192), key=["n"])  # 8192 leaves the end unwritten
@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))

class SumOfSquares(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        total = x.new_zeros(())
        sum_of_squares[lambda config: (len(x) // config["BLOCK"],)](x, total, len(x))
        return total

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        y = torch.empty_like(x)
        twice[lambda config: (len(x) // config["BLOCK"],)](x, y, len(x))
        return y

def step(x):
    total = SumOfSquares.apply(x)
    return total.detach(), *torch.autograd.grad(total, x)
"""
TASK = """
    import torch
    from square_kernels import step

    @sweep.task
    def task(device):
        x = torch.rand(2**16 + 512, device="cuda", requires_grad=True)
        return sweep.Case(lambda: step(x), expected=(x.detach().square().sum(), 2 * x.detach()), rtol=1e-4)
"""
PROGRAM = """
import torch, triton, square_kernels, tuned_configs
tuned_configs.apply()
triton.runtime.Autotuner._bench = None  # any tuning would fail
x = torch.ones(2**16 + 512, device="cuda", requires_grad=True)
total, gradient = square_kernels.step(x)
assert total == len(x) and (gradient == 2).all()
print(square_kernels.sum_of_squares.best_config.kwargs["BLOCK"], square_kernels.twice.best_config.kwargs["BLOCK"])
"""


def block(row):
    return int(row["triton.config"].split()[0].removeprefix("BLOCK="))


def test_tuning_and_exporting(tmp_path):
    (tmp_path / "square_kernels.py").write_text(KERNELS)
    task, out = write_task(tmp_path / "task.py", TASK), tmp_path / "tuned"
    keys = [f"task={task}", "timer=rotate", "cluster.address=inline", f"out={out}", *QUICK_STOP]
    rows = sweep.tune(keys).to_pylist()
    assert {(row["triton.kernel"], block(row), row["status"], row["timer"]) for row in rows} == {
        ("sum_of_squares", 100, "error", None),
        ("sum_of_squares", 256, "ok", "cold"),
        ("sum_of_squares", 512, "ok", "cold"),
        ("twice", 256, "ok", "rotate"),
        ("twice", 512, "ok", "rotate"),
        ("twice", 8192, "wrong", None),
    }
    assert result_commands.main("export", [str(out), str(tmp_path / "tuned_configs.py")]) == 0
    command = [sys.executable, "-W", "error::UserWarning", "-c", PROGRAM]
    used = subprocess.check_output(command, cwd=tmp_path, env=environment(), text=True).split()
    winners = [sweep.best_setting(out, **{"triton.kernel": name}) for name in ("sum_of_squares", "twice")]
    assert list(map(int, used)) == list(map(block, winners))


def test_a_point_does_not_inherit_the_config_that_triton_chose_for_another(tmp_path):
    task = write_task(
        tmp_path / "task.py",
        """
        import torch, triton, triton.language as tl

        def keep_exact(configs, arguments, **keywords):
            return [config for config in configs if config.kwargs["BLOCK"] == arguments["width"]]

        @triton.autotune(
            [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], [], {"early_config_prune": keep_exact}
        )
        @triton.jit
        def fill(y, width, BLOCK: tl.constexpr):
            tl.store(y, BLOCK)

        @sweep.task
        def task(device, width: int = 32):
            y = torch.empty(1, device="cuda")
            return sweep.Case(lambda: fill[(1,)](y, width), output=y, expected=width)
        """,
    )
    rows = run_inline(task, "width=64,32", "baseline.width=64", *QUICK_STOP, device="cuda")
    assert [(row["status"], bool(row["speedup"])) for row in rows] == [("ok", True)] * 2
