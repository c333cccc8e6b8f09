"""`sweep tune` of a task without tuning axes, on stand-ins for the kernels."""

import json
import re

import pytest

import sweep
from commands import QUICK_STOP, rows_of, run_inline, run_sweep
from report.row_commands import run_row_command
from sweep.errors import UsageError

TWO_KERNELS = """
    @autotune({first}, key=["n"])
    def double(x, y, n, MODE):
        work(MODE)
        if MODE == "fails":
            raise RuntimeError("out of resources")
        if MODE == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        half = n // 2 if MODE == "wrong_half" else n  # the other half keeps what its memory held
        y[:half] = 2 * x[:half] + (MODE == "wrong")

    @autotune({second})
    def negate(x, y, MODE):
        work(MODE)
        y[:] = -x + (MODE == "wrong")

    def op(x):
        doubled, negated = torch.empty_like(x), torch.empty_like(x)
        double[(1,)](x, doubled, len(x))
        negate[(1,)](doubled, negated)
        return doubled, negated

    @sweep.task
    def task(device, n: int = 64):
        x = torch.rand(n) + 1
        return sweep.Case({case})
"""
CHECKED = "lambda: op(x)[1], expected=-2 * x"


def two_kernels(write, first=("slow", "fast"), second=("slow", "fast"), case=CHECKED):
    return write("task.py", TWO_KERNELS.format(first=first, second=second, case=case))


def mode(config):
    return re.match(r"MODE=(\w+)", config)[1]


def statuses(rows, kernel):
    searched = (row for row in rows if row["triton.kernel"] == kernel and not row["settings_variant"])
    return {mode(row["triton.config"]): row["status"] for row in searched}


def winners(tmp_path):
    entries = json.loads((tmp_path / "tuned" / "best.json").read_text())["winners"]
    return sorted((one["group"]["triton.kernel"], mode(one["best"]["triton.config"])) for one in entries)


@pytest.mark.parametrize("case", [CHECKED, "lambda: op(x)[1], reference=lambda: -2 * x, inputs=x"])
def test_each_config_is_a_row_and_a_failure_costs_only_itself(write, tune, tmp_path, case):
    task = two_kernels(write, first=("fails", "wrong", "slow", "wrong_half", "fast"), case=case)
    rows = tune(task)
    failures = {"fails": "error", "wrong": "wrong", "wrong_half": "wrong"}
    assert statuses(rows, "double") == failures | {"slow": "ok", "fast": "ok"}
    assert statuses(rows, "negate") == {"slow": "ok", "fast": "ok"}
    assert winners(tmp_path) == [("double", "fast"), ("negate", "fast")]
    assert all(
        row["verified"] and "weak_check" not in row["warnings"] for row in rows if row["status"] == "ok"
    )


def test_only_the_kernel_is_timed(write):
    task = write(
        "task.py",
        """
        @autotune(["a", "b"])
        def kernel(MODE):
            pass

        def run():
            runs.append(kernel[(1,)]())
            assert len(runs) < 1000, "the wrapper was timed too"

        runs = []

        @sweep.task
        def task(device):
            return sweep.Case(run)
        """,
    )
    keys = [f"task={task}", "device=cpu", "cluster.address=inline", f"out={task.parent / 'tuned'}"]
    rows = sweep.tune([*keys, *QUICK_STOP[:-1], "stop.batch=500"]).to_pylist()
    assert {row["status"] for row in rows} == {"ok"}


def test_a_finished_search_resumes_without_measuring_and_a_budget_continues(write, tune):
    task = two_kernels(write, first=("slow", "fast", "other"))
    assert len(statuses(tune(task, "tune.budget=2"), "double")) == 2
    rows = tune(task)
    assert len(statuses(rows, "double")) == 3
    assert [row["started_at"] for row in tune(task)] == [row["started_at"] for row in rows]


def test_without_a_reference_the_first_config_that_runs_is_a_weak_one(write, tune, tmp_path):
    rows = tune(two_kernels(write, ("fails", "slow", "wrong", "wrong_half", "fast"), case="lambda: op(x)[1]"))
    assert winners(tmp_path) == [("double", "fast"), ("negate", "fast")]
    assert [name for name, status in sorted(statuses(rows, "double").items()) if status == "wrong"] == [
        "wrong",
        "wrong_half",
    ]
    for row in (row for row in rows if row["status"] == "ok"):
        assert "weak_check" in row["warnings"]
        assert "first config, MODE=slow" in row["message"]


@pytest.mark.parametrize("case", ["lambda: op(x)[0], expected=2 * x", "lambda: op(x) and None"])
def test_a_kernel_that_the_output_does_not_show_is_checked_by_what_it_writes(write, tune, case):
    rows = tune(two_kernels(write, second=("slow", "wrong", "fast"), case=case))
    assert statuses(rows, "negate") == {"slow": "ok", "wrong": "wrong", "fast": "ok"}
    passed = [row for row in rows if row["triton.kernel"] == "negate" and row["status"] == "ok"]
    assert all("written arguments were only compared" in row["message"] for row in passed)


def test_a_config_that_damages_the_inputs_does_not_fail_the_next(write, tune):
    task = write(
        "task.py",
        """
        @autotune(["first", "damages", "a", "b", "c"])
        def copy(x, y, MODE):
            y[:] = x
            x += MODE == "damages"

        @sweep.task
        def task(device):
            x, y = torch.rand(8), torch.empty(8)
            return sweep.Case(lambda: copy[(1,)](x, y), output=y, expected=x.clone(), inputs=x)
        """,
    )
    failed = {mode(row["triton.config"]) for row in tune(task) if row["status"] != "ok"}
    assert failed == {"damages"}


def test_keys_pruning_heuristics_and_subclasses_are_honoured(write, tune):
    task = write(
        "task.py",
        """
        class Counting(triton.runtime.Autotuner):
            def run(self, *args, **kwargs):
                return super().run(*args, **kwargs, FROM_SUBCLASS=1)

        def prune(configs, named_args, **kwargs):
            return [one for one in configs if one.kwargs["MODE"] != f"not_for_{named_args['n']}"]

        @triton.heuristics({"EVEN": lambda args: args["n"] % 2 == 0})
        @autotune(["a", "not_for_3"], ["n", "EVEN"], Counting, prune_configs_by={"early_config_prune": prune})
        @triton.heuristics({"LETTERS": lambda args: len(args["MODE"])})
        @Kernel
        def fill(y, n, EVEN, MODE, LETTERS, FROM_SUBCLASS):
            y[:] = n * FROM_SUBCLASS + LETTERS - len(MODE)

        @sweep.task
        def task(device):
            ys = torch.empty(3), torch.empty(3), torch.empty(4, dtype=torch.float64)
            return sweep.Case(lambda: [fill[(1,)](y, len(y)) for y in ys], output=ys, expected=(3, 3, 4))
        """,
    )
    rows = [row for row in tune(task) if not row["settings_variant"]]
    assert sorted((row["triton.key"], mode(row["triton.config"]), row["status"]) for row in rows) == [
        ("n=3 EVEN=False float32*1", "a", "ok"),
        ("n=4 EVEN=True float64*1", "a", "ok"),
        ("n=4 EVEN=True float64*1", "not_for_3", "ok"),
    ]


@pytest.mark.parametrize(
    ("modes", "options", "start"),
    [
        ("'ab'", "restore_value=['y']", 0),
        ("'ab'", "reset_to_zero=['y']", 7),
        ("'ab'", "pre_hook=lambda args, reset_only=False: args['y'].zero_()", 7),
        ("[triton.Config({'MODE': m}, pre_hook=lambda args: args['y'].zero_()) for m in 'ab']", "", 7),
    ],
)
def test_hooks_give_every_launch_its_starting_values(write, tune, modes, options, start):
    task = write(
        "task.py",
        f"""
        @autotune({modes}, {options})
        def accumulate(x, y, MODE):
            assert not y.any()
            y += x

        @sweep.task
        def task(device):
            x, y = torch.rand(8) + 1, torch.full((8,), {start}.0)
            return sweep.Case(lambda: accumulate[(1,)](x, y), output=y, reference=lambda: x, inputs=x)
        """,
    )
    assert {(row["status"], row["verified"]) for row in tune(task)} == {("ok", True)}


@pytest.mark.parametrize("is_output", [False, True])
def test_a_workspace_that_the_set_up_has_filled_verifies_nothing(write, tune, is_output):
    case = (
        "lambda: op(x, y), output=y, expected=2 * x" if is_output else "lambda: op(x, y), expected=2 * x + 1"
    )
    task = write(
        "task.py",
        f"""
        @autotune(["right", "half", "wrong"])
        def double(x, y, MODE):
            part = slice(4 if MODE == "half" else None)
            y[part] = 2 * x[part] + (MODE == "wrong")

        def op(x, y):
            double[(1,)](x, y)
            return y + 1

        @sweep.task
        def task(device):
            x, y = torch.rand(8) + 1, torch.empty(8)
            op(x, y)
            return sweep.Case({case})
        """,
    )
    rows = tune(task)
    assert statuses(rows, "double") == {
        "right": "ok",
        "half": "wrong" if is_output else "ok",
        "wrong": "wrong",
    }
    for row in (row for row in rows if row["status"] == "ok"):
        assert row["verified"] == is_output
        assert ("set-up already launches it" in (row["message"] or "")) != is_output


def test_a_returned_array_that_is_no_argument_of_the_kernel_is_poisoned(write, tune):
    task = write(
        "task.py",
        """
        y = torch.empty(8)

        @autotune(["right", "idle"])
        def double(x, MODE):
            if MODE == "right":
                y[:] = 2 * x

        @sweep.task
        def task(device):
            x = torch.rand(8) + 1
            return sweep.Case(lambda: double[(1,)](x) or y, expected=2 * x)
        """,
    )
    rows = tune(task)
    assert statuses(rows, "double") == {"right": "ok", "idle": "wrong"}
    assert all(row["verified"] for row in rows if row["status"] == "ok")


def test_a_finalist_that_is_right_only_with_the_hook_gets_a_warning(write, tune):
    task = write(
        "task.py",
        """
        @autotune(["stores", "adds"], reset_to_zero=["y"])
        def copy(x, y, MODE):
            y[:] = x + y if MODE == "adds" else x

        def op(x):
            copy[(1,)](x, y := torch.empty(8))
            return y

        @sweep.task
        def task(device):
            x = torch.rand(8) + 1
            return sweep.Case(lambda: op(x), expected=x)
        """,
    )
    finalists = {mode(row["triton.config"]): row for row in tune(task) if row["settings_variant"]}
    assert "weak_check" not in finalists["stores"]["warnings"]
    assert "wrong without reset_to_zero" in finalists["adds"]["message"]


def test_a_first_config_that_crashes_costs_only_itself(write, tmp_path):
    task = two_kernels(write, first=("crashes", "fast"))
    run_sweep("tune", f"task={task}", "device=cpu", *QUICK_STOP, "out=tuned", cwd=tmp_path)
    assert statuses(rows_of(tmp_path / "tuned"), "double") == {"crashes": "crashed", "fast": "ok"}
    assert winners(tmp_path) == [("double", "fast"), ("negate", "fast")]


@pytest.mark.parametrize(
    ("case", "arguments", "message"),
    [
        ("lambda: x + 1", [], r"launches no triton\.autotune kernel.*tune\.over"),
        ("lambda: 1 / 0", [], "cannot be tuned: ZeroDivisionError"),
        (CHECKED, ["baseline.n=8"], "timed one by one"),
    ],
)
def test_a_task_that_cannot_be_tuned_says_why(write, tune, case, arguments, message):
    with pytest.raises(UsageError, match=message):
        tune(two_kernels(write, case=case), *arguments)


def test_another_release_of_triton_is_refused(write, tune, monkeypatch):
    monkeypatch.setattr("triton.__version__", "3.1.0")
    with pytest.raises(UsageError, match=r"needs Triton 3\.2 to 3\.\d+, and this is 3\.1\.0"):
        tune(two_kernels(write))


KEY_WITHOUT_WIDTH = """
    @autotune(["narrow", "wide"])
    def kernel(width, MODE):
        work(MODE, fast=width)

    @sweep.task
    def task(device, width: str = "narrow"):
        def run():
            kernel[(1,)](width)
            used.add(kernel.best_config.kwargs["MODE"])

        used = set()
        return sweep.Case(run, metrics=lambda: {"used_mode": "".join(used), "last": str(kernel.best_config)})
"""


@pytest.mark.parametrize("pair", [[], ["baseline.width=wide"]])
def test_tritons_own_tuning_does_not_pass_from_one_point_to_another(write, pair):
    rows = run_inline(write("task.py", KEY_WITHOUT_WIDTH), "width=wide,narrow", *pair, *QUICK_STOP)
    assert [row["used_mode"] for row in rows] == ["wide", "narrow"]
    assert all(row["width"] in row["last"] for row in rows)


def test_best_setting_reads_a_kernels_winner(write, tune, tmp_path):
    tune(two_kernels(write))
    setting = sweep.best_setting(tmp_path / "tuned", **{"triton.kernel": "double"})
    assert mode(setting["triton.config"]) == "fast"


def test_the_command_of_a_wrong_config_finds_it_wrong_again(write, tune, tmp_path):
    rows = tune(two_kernels(write, first=("fast", "wrong")), "n=32")
    index = [row["status"] for row in rows].index("wrong")
    again = run_row_command(sweep.load(tmp_path / "tuned"), index, tmp_path / "again")
    names = ("point_id", "settings_hash", "status")
    assert [rows[index][name] for name in names] in [[row[name] for name in names] for row in again]
