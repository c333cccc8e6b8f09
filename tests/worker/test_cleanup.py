"""No state that one point leaves in the process affects another point."""

import importlib.util
import os
from contextlib import closing

import pytest

from commands import QUICK_STOP, environment, rows_of, run_inline, run_sweep, write_task
from sweep.process_options.tracker import ProcessOptions
from sweep.worker.cleanup import JobImports, ProcessCleanup

OPTIONS = """
    import gc

    os.environ["SWEEP_TEST_MODULE"] = "1"

    @sweep.task
    def settings(device, change: bool = False, copy: int = 0):
        seen = ("SWEEP_TEST_FAST" in os.environ, "PATH" not in os.environ, not gc.isenabled())
        seen += (np.geterr()["over"] == "raise",)
        if change:
            os.environ["SWEEP_TEST_FAST"] = "1"
            del os.environ["PATH"]
            gc.disable()
            np.seterr(over="raise")
        return sweep.Case(int, metrics={"seen": sum(seen), "from_module": "SWEEP_TEST_MODULE" in os.environ})
"""
LEAKY = """
    import ctypes, subprocess, threading

    def spin():
        while True:
            time.sleep(0.01)

    @sweep.task
    def leaky(device, leave: str = "nothing", copy: int = 0):
        seen = {"pid": os.getpid()}
        if leave == "thread":
            threading.Thread(target=spin, daemon=True).start()
        if leave == "orphan":
            seen["child"] = int(subprocess.check_output("sleep 100 >/dev/null & echo $!", shell=True))
        if leave == "helper":
            import sets_a_flag
        if leave == "words":
            ctypes.CDLL(None).printf(b"from C\\n")
            subprocess.run(["echo", "from a child"])
            sys.stdout.buffer.write("from the buffer é\\n".encode())
        return sweep.Case(int, metrics=seen)
"""
TORCH = """
    def double(x):
        return x * 2

    @sweep.task
    def flags(device, how: str = "none", copy: int = 0):
        import torch

        matmul = torch.backends.cuda.matmul
        seen = matmul.allow_tf32 or torch.backends.cudnn.benchmark or not torch.is_grad_enabled()
        seen |= torch.ones(1).dtype != torch.float32
        if how == "old":
            matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
        if how == "new":
            matmul.fp32_precision = "tf32"
        if how == "others":
            torch.set_float32_matmul_precision("medium")
            torch.set_default_dtype(torch.float64)
            torch.set_grad_enabled(False)
        compiles = []
        if how == "compile":
            seen |= torch._dynamo.config.recompile_limit == 1
            torch._dynamo.config.recompile_limit = 1
            compiled = torch.compile(double, backend=lambda graph, inputs: compiles.append(1) or graph, dynamic=False)
            compiled(torch.ones(copy + 1))
        return sweep.Case(int, metrics={"seen": seen, "compiles": len(compiles)})
"""


def test_process_options_are_restored_and_those_of_the_tasks_module_stay(tmp_path):
    rows = run_inline(
        write_task(tmp_path / "settings.py", OPTIONS), "change=true,false", "copy=0,1,2", *QUICK_STOP
    )
    assert [(row["seen"], row["from_module"]) for row in rows] == [(0, True)] * 6
    assert not any("leftover" in row["warnings"] for row in rows)
    assert [os.getenv(f"SWEEP_TEST_{name}") for name in ("FAST", "MODULE")] == [None, None]


def test_what_one_tasks_module_sets_does_not_reach_another_task(tmp_path):
    first = write_task(tmp_path / "first.py", OPTIONS)
    second = write_task(tmp_path / "second.py", OPTIONS.replace('os.environ["SWEEP_TEST_MODULE"] = "1"', ""))
    rows = run_inline(f"{first},{second}", *QUICK_STOP, folder=tmp_path)
    assert [row["from_module"] for row in rows] == [True, False]


def test_what_cannot_be_undone_gets_a_fresh_process_and_all_output_shows(tmp_path):
    write_task(tmp_path / "leaky.py", LEAKY)
    (tmp_path / "sets_a_flag.py").write_text("import numpy\nnumpy.seterr(all='raise')")
    grid = ("task=leaky.py", "leave=thread,orphan,helper,words,nothing", "device=cpu", "out=run")
    done = run_sweep("-m", *grid, "repeats=1", *QUICK_STOP, cwd=tmp_path)
    rows = sorted(rows_of(tmp_path / "run"), key=lambda row: row["started_at"])
    for row, following in zip(rows, rows[1:], strict=False):  # noqa: RUF007
        assert (row["pid"] == following["pid"]) == (row["leave"] in ("words", "nothing")), row["leave"]
    (child,) = filter(None, (row["child"] for row in rows))
    assert not os.path.exists(f"/proc/{child}/cwd")
    assert all(words in done.stderr for words in ("from C", "from a child", "from the buffer é"))


def test_inline_warns_of_what_it_cannot_undo(tmp_path):
    (tmp_path / "sets_a_flag.py").write_text("import numpy\nnumpy.seterr(all='raise')")
    write_task(tmp_path / "leaky.py", LEAKY)
    grid = (
        "task=leaky.py",
        "leave=helper",
        "copy=0,1,2",
        "device=cpu",
        "cluster.address=inline",
        "out=run",
    )
    run_sweep("-m", *grid, *QUICK_STOP, cwd=tmp_path)
    rows = sorted(rows_of(tmp_path / "run"), key=lambda row: row["started_at"])
    assert ["leftover" in row["warnings"] for row in rows] == [False, True, True]
    assert "the module sets_a_flag" in rows[-1]["message"]


@pytest.mark.parametrize("where", ["import flagging", ""], ids=["in the module", "in the function"])
def test_what_a_library_sets_as_it_is_imported_holds_for_every_point(tmp_path, where):
    (library := tmp_path / "site-packages").mkdir()
    (library / "flagging.py").write_text("import numpy\nnumpy.seterr(over='raise')")
    body = "@sweep.task\ndef uses(device, copy=0):\n    import flagging\n"
    body += "    return sweep.Case(int, metrics=np.geterr())"
    for name in ("first", "second"):
        write_task(tmp_path / f"{name}.py", f"{where}\n{body}")
    variables = environment()
    variables["PYTHONPATH"] += f":{library}"
    grid = ("task=first.py,second.py", "copy=0,1", "device=cpu", "cluster.address=inline", "out=run")
    run_sweep("-m", *grid, *QUICK_STOP, cwd=tmp_path, env=variables)
    assert [(row["over"], row["message"]) for row in rows_of(tmp_path / "run")] == [("raise", None)] * 4


def test_pytorchs_flags_and_compiled_code_do_not_reach_the_next_point(tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    write_task(tmp_path / "flags.py", TORCH)
    grid = ("task=flags.py", "how=none,old,new,others,compile", "copy=0,1,2", "device=cpu", "out=run")
    run_sweep("-m", *grid, "cluster.address=inline", *QUICK_STOP, cwd=tmp_path)
    rows = rows_of(tmp_path / "run")
    assert [(row["seen"], row["message"]) for row in rows] == [(False, None)] * 15
    assert [row["compiles"] for row in rows[-3:]] == [1] * 3


def test_a_slow_leak_adds_up(cpu, monkeypatch):
    backend, percents = cpu.backend, [1]
    monkeypatch.setattr(
        backend, "untracked_bytes", lambda: sum(percents) * backend.properties.memory_bytes // 100
    )
    with closing(JobImports(ProcessOptions(backend.frameworks))) as imports:
        cleanup, found = ProcessCleanup(backend, imports), []
        for _ in range(3):
            percents.append(2)
            found.append(cleanup.clean_up())
    assert found[:2] == [None, None]
    assert found[2].endswith("of the GPU's memory")
