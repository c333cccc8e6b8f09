"""Test `sweep.run` with a function as its task, as in a notebook."""

import linecache
import re
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import sweep
from commands import QUICK_STOP, ROOT, environment, run_sweep, write_task
from results.inline_runs import INLINE, columns, new_rows, run
from sweep.engine import invocation
from sweep.errors import UsageError
from sweep.taskfile.loading.from_function import task_from_function
from sweep.worker.worker_task import WorkerTask

CELL = """
    import dataclasses, enum, functools, pathlib, re
    import numpy as np
    import sweep

    SCALE, WORDS, TABLE, PATTERN = 2, {"a", "b", "c"}, np.arange(3), re.compile("a")

    class Mode(enum.Enum):
        FAST = 1

    @dataclasses.dataclass
    class Tile:
        size: int = 4
        @property
        def area(self):
            return self.size ** 2

    @functools.cache
    def count(n):
        return n and 1 + count(n - 1)

    def make(offset):
        @sweep.task(timer="wall")
        def mine(device, i: int = 0):
            parts = [SCALE * i, offset, len(WORDS), TABLE.sum(), Tile().area, count(3), Mode.FAST.value]
            return sweep.Case(run=lambda: PATTERN.match("a"), metrics={"total": sum(parts)})
        return mine

    mine = make(100)
"""
TOTAL = 100 + 3 + 3 + 16 + 3 + 1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def execute(cell):
    """Run a cell as Jupyter does: under a new file name each time, with its text in `linecache`."""
    name, text, names = f"/cells/{len(linecache.cache)}.py", textwrap.dedent(cell), {"__name__": "__main__"}
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), names)
    return names["mine"]


def test_a_function_is_measured_with_its_closure_and_again_only_once_it_differs():
    first = run("i=0,1", task=execute(CELL))
    assert columns(first, "task", "total", "timer_requested") == [
        ("mine", TOTAL + 2 * i, "wall") for i in (0, 1)
    ]
    assert run("i=0,1", task=execute(f"\n\n    # moved down\n{CELL}")).equals(first)
    assert new_rows(first, run("i=1", task=execute(CELL.replace("(100)", "(200)"))), "total") == [
        (TOTAL + 102,)
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2,", "= 2.0,"),
        ('"c"', '"d"'),
        ("arange(3)", "arange(4)"),
        ("** 2", "** 3"),
        ("= 4", "= 5"),
        ("1 + c", "1 - c"),
        ("FAST = 1", "FAST = 2"),
        ('compile("a")', 'compile("b")'),
        ("sum(parts)", "max(parts)"),
    ],
)
def test_a_functions_hash_covers_everything_that_it_references(old, new):
    hashes = [task_from_function(execute(cell)).source_hash for cell in (CELL, CELL, CELL.replace(old, new))]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_script_runs_through_ray_and_resumes_in_another_process(tmp_path):
    ending = f"""
    print(sweep.run(["device=cpu", "out=run", *{QUICK_STOP}], task=mine).select(["total", "elapsed_s"]).to_pylist())
    """
    script = write_task(tmp_path / "script.py", CELL + ending)
    first, second = (
        subprocess.check_output([sys.executable, script], env=environment(PYTHONHASHSEED=seed), text=True)
        for seed in "12"
    )
    assert f"'total': {TOTAL}," in first
    assert first == second


def test_files_that_a_function_references_are_bundled_and_hashed(tmp_path, monkeypatch):
    cell = """
        import pathlib, sweep
        SOURCE = pathlib.Path("kernel.cu").absolute()
        def mine(device):
            from nearby import WORD
            return [WORD, SOURCE.read_text(), open("data.txt").read()]
    """
    files = {"nearby.py": "WORD = 'near'", "kernel.cu": "// one", "data.txt": "1 2"}
    for name, text in files.items():
        Path(name).write_text(text)
    found = task_from_function(execute(cell))
    Path("kernel.cu").write_text("// two")
    assert task_from_function(execute(cell)).source_hash != found.source_hash
    for name in files:
        Path(name).unlink()
    with WorkerTask(found.bundle, tmp_path / "node", on_driver_host=False).active() as task:
        assert task(None) == ["near", "// one", "1 2"]


def test_a_triton_kernel_in_a_cell_is_bundled_with_its_source(tmp_path):
    pytest.importorskip("triton")
    cell = """
        import triton, triton.language as tl
        @triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=[])
        @triton.jit(do_not_specialize=["n"])
        def kernel(x, n):
            tl.store(x, n)
        def mine(device):
            return kernel.fn
    """
    found, again = (task_from_function(execute(cell)) for _ in range(2))
    assert found.bundle["function"]["pickle_error"] is None
    linecache.clearcache()
    with WorkerTask(found.bundle, tmp_path, on_driver_host=False).active() as task:
        assert ("tl.store(x, n)" in task(None).src, task(None).do_not_specialize) == (True, ["n"])
    assert found.source_hash == again.source_hash


def test_an_unpicklable_function_is_rejected_for_ray_but_runs_inline(monkeypatch):
    lock = threading.Lock()

    def locked(device):
        return sweep.Case(run=lock.locked)

    with pytest.raises(UsageError, match=r"cannot be sent.*lock.*inline"):
        sweep.run(["device=cpu"], task=locked)
    assert run(task=locked)["status"].to_pylist() == ["ok"]
    with pytest.raises(UsageError, match="takes a function"):
        sweep.run([], task="mine.py")
    monkeypatch.setattr(invocation, "MAX_BYTES_SENT", 100)
    with pytest.raises(UsageError, match="put the data that mine refers to on the nodes"):
        sweep.run(["cluster.address=127.0.0.1:1"], task=execute(CELL))


def test_a_notebook_gets_one_bar_and_an_interrupt_keeps_the_rows(monkeypatch, caplog):
    shown = []

    def display(content, raw, display_id):
        return SimpleNamespace(update=lambda content, raw: shown.append(content))

    shell = SimpleNamespace(kernel=object())
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=SimpleNamespace(display=display))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    calls = []

    def interrupted(device, i: int = 0):
        calls.append(i)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return sweep.Case(run=lambda: None)

    with pytest.raises(KeyboardInterrupt):
        run("i=range(0,4)", task=interrupted)
    assert shown[-1]["text/html"].startswith('<progress value="2" max="4">')
    assert "'out=run'], task=interrupted)" in caplog.messages[-1]
    kept = sweep.load("run")
    assert len(kept) == len(new_rows(kept, run("i=range(0,4)", task=interrupted))) == 2


def test_a_second_thread_waits_for_the_first():
    with ThreadPoolExecutor(2) as threads:
        tables = list(threads.map(lambda out: run("i=0,1,2", task=execute(CELL), out=out), "ab"))
    earlier, later = sorted(table["started_at"].to_pylist() for table in tables)
    assert max(earlier) < min(later)


def test_importing_sweep_loads_nothing_heavy():
    script = "import sys, sweep; print({'ray', 'pyarrow', 'hydra', 'cloudpickle'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True) == "set()\n"


def test_the_command_does_not_import_pandas(tmp_path):
    done = run_sweep("task=latency", *INLINE, cwd=tmp_path, env=environment(PYTHONPROFILEIMPORTTIME="1"))
    assert "pyarrow.lib" in done.stderr
    assert "pandas.core" not in done.stderr


def test_the_manuals_example_runs(monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/runs.md").read_text(), re.DOTALL)
    real_run, names = sweep.run, {"__name__": "__main__"}
    monkeypatch.setattr(sweep, "run", lambda overrides, task: real_run([*overrides, *INLINE], task))
    exec(example, names)
    assert columns(names["rows"], "n", "status") == [(2**10, "ok"), (2**20, "ok")]


def test_what_a_cell_sets_in_a_module_is_measured_and_an_edit_needs_a_reload(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("tiling.py").write_text("TILE = 1\ndef tile(): return TILE")
    cell = """
        import sweep, tiling
        tiling.TILE = {}
        def mine(device):
            return sweep.Case(run=int, metrics=dict(tile=tiling.tile()))
    """
    try:
        assert [run(task=execute(cell.format(tile)))["tile"][0].as_py() for tile in (64, 128)] == [64, 128]
        Path("tiling.py").write_text("TILE = 2")
        with pytest.raises(UsageError, match=r"importlib\.reload"):
            run(task=execute(cell.format(1)))
    finally:
        del sys.modules["tiling"]


SETTINGS = """
import collections, dataclasses, enum, threading, types
Mode, Pair = enum.Enum("Mode", "A B C"), collections.namedtuple("Pair", "a b")
@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    tile: int = 1
class Plain:
    TILE = 1
    def __init__(self, **values):
        vars(self).update(values)
MODE, PAIR, FROZEN, SPAN = Mode.A, Pair(1, 1), Frozen(), range(1)
PLAIN, SPACE = Plain(tile=1), types.SimpleNamespace(inner=[Plain(tile=1)])
UNSET, LOCKED = Plain(), Plain(lock=threading.Lock())
def is_unset(value=UNSET):
    return value is UNSET
"""


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ("s.MODE = s.Mode({})", "s.MODE.value"),
        ("s.PAIR = s.Pair(1, {})", "s.PAIR.b"),
        ("s.FROZEN = s.Frozen({})", "s.FROZEN.tile"),
        ("s.SPAN = range({})", "len(s.SPAN)"),
        ("s.PLAIN.tile = {}", "s.PLAIN.tile"),
        ("s.Plain.TILE = {}", "s.Plain.TILE"),
        ("s.SPACE.inner[0].tile = {}", "s.SPACE.inner[0].tile"),
    ],
)
def test_what_a_cell_sets_in_a_modules_objects_and_classes_is_measured(tmp_path, monkeypatch, change, read):
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_settings.py").write_text(SETTINGS)
    cell = f"""
        import sweep, my_settings as s
        {change}
        def mine(device):
            assert s.is_unset()
            return sweep.Case(run=int, metrics=dict(tile={read}))
    """
    try:
        first, second, again = (run(task=execute(cell.format(tile))) for tile in (2, 3, 3))
    finally:
        del sys.modules["my_settings"]
    assert columns(first, "tile") + columns(second, "tile") == [(2,), (3,)]
    assert again.equals(second)


def test_a_loaded_library_in_a_cell_runs_inline_only():
    cell = "import ctypes, sweep\nC = ctypes.CDLL(None)\ndef mine(device): return sweep.Case(run=C.getpid)"
    assert run(task=execute(cell))["status"].to_pylist() == ["ok"]
    with pytest.raises(UsageError, match="the loaded library"):
        sweep.run(["device=cpu"], task=execute(cell))
