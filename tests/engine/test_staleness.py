"""A row is measured again when something that it used has changed, and only then."""

import dataclasses
import functools
import importlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import sweep
from commands import QUICK_STOP, environment, run_sweep, write_task
from results.inline_runs import INLINE, columns, new_rows, run
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.device.backend import Backend
from sweep.device.monitoring import nvml
from sweep.engine import run as run_module
from sweep.engine.invocation import Invocation
from sweep.engine.run import Run
from sweep.errors import UsageError
from sweep.taskfile.loading.lookup import find_task
from sweep.taskfile.tracking import used_files

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Create a working folder, and beside it a folder `lib` that is on the import path."""
    for name in ("work", "lib"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(run_module, "write_page", lambda table, path: None)
    yield
    unload_helpers()


def unload_helpers():
    for name in [name for name in sys.modules if name.startswith("aid")]:
        del sys.modules[name]
    importlib.invalidate_caches()


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def define(body, top=""):
    """Write the task `mine` with this function body, and with `top` at module level."""
    head = f"import ctypes, functools, importlib, subprocess\n{top}\n@sweep.task\ndef mine(device, i: int = 0):\n"
    write_task(
        Path("mine.py"), head + textwrap.indent(f"{body}\nreturn sweep.Case(run=lambda: None)\n", "    ")
    )


@functools.cache
def composed():
    """Return the application and its plan. They are cached, because Hydra takes longer than the run."""
    application = Application(["-m", "task=mine.py", "i=0,1", "out=run", *INLINE])
    return application, make_plan(application)


def rerun():
    """Run the sweep again, and return the values of `i` that it measured."""
    application, plan = composed()
    unload_helpers()
    earlier = sweep.load("run") if Path("run").exists() else None
    again = Run(Invocation(application, dataclasses.replace(plan, tasks={"mine": find_task("mine.py")})))
    again.execute()
    table = again.table
    assert columns(table, "status", "message") == [("ok", None)] * 2
    return [i for (i,) in (new_rows(earlier, table, "i") if earlier else columns(table, "i"))]


@pytest.mark.parametrize(
    ("top", "body", "changed"),
    [
        ("import aid", "", "../lib/aid.py"),
        ("from aid import ONE", "", "../lib/aid_deep/inner.py"),
        ("import aid", "", "../lib/at import.txt"),
        ("", "importlib.import_module('aid_' + 'near')", "aid_near.py"),
        ("", "__import__('a' + 'id')", "../lib/aid.py"),
        ("", "from aid_space import member", "../lib/aid_space/member.py"),
        ("import runpy", "runpy.run_path('../lib/a' + 'id.py')", "../lib/aid.py"),
        ("", "np.loadtxt(os.path.abspath('../lib/nu' + 'mbers é=.txt'))", "../lib/numbers é=.txt"),
        ("", "np.memmap('da' + 'ta.txt')", "data.txt"),
        (
            "from multiprocessing.pool import ThreadPool",
            "with ThreadPool(1) as pool: pool.map(np.loadtxt, ['da' + 'ta.txt'])",
            "data.txt",
        ),
        ("import io", "io.FileIO('da' + 'ta.txt').close()", "data.txt"),
        ("", "return sweep.Case(run=lambda: open('da' + 'ta.txt').close())", "data.txt"),
        (
            "",
            "return sweep.Case(run=int, measure=lambda runs: float(np.loadtxt('da' + 'ta.txt')))",
            "data.txt",
        ),
        ("", "return sweep.Case(run=int, metrics=lambda: {'x': np.loadtxt('da' + 'ta.txt')})", "data.txt"),
        ("importlib.import_module('AID'.lower())", "", "../lib/aid.py"),
        ("DATA = pathlib.Path('da' + 'ta.txt').read_text()", "", "data.txt"),
        ("", "device.cached(0, pathlib.Path('da' + 'ta.txt').read_text)", "data.txt"),
        ("", "ctypes.CDLL(None).access(b'', 0), 'data.txt'", "data.txt"),
        ("", "subprocess.run('cat k' + '.cpp > /dev/null', shell=True)", "k.h"),
        (
            "from sweep.device.compiler.cuda_source import prepare_source",
            "prepare_source(pathlib.Path('k' + '.cpp'), {}, ())",
            "k.h",
        ),
    ],
)
def test_a_changed_file_is_noticed(top, body, changed, caplog):
    reads_at_import = "import pathlib; pathlib.Path(__file__).with_name('at import.txt').read_text()"
    put("../lib/aid.py", f"from aid_deep.inner import ONE\n{reads_at_import}")
    put("../lib/aid_deep/inner.py", "ONE = 1")
    put("k.cpp", '#include "k.h"')
    for name in ("aid_deep/__init__.py", "aid_space/member.py", "at import.txt", "numbers é=.txt"):
        put(f"../lib/{name}", "1")
    for name in ("aid_near.py", "data.txt", "k.h"):
        put(name, "1")
    define(body, top)
    assert [rerun(), rerun()] == [[0, 1], []]
    put(changed, Path(changed).read_text() + "\n")
    assert rerun() == [0, 1]
    assert "2 rows out of date" in caplog.text
    assert any(part in caplog.text for part in (Path(changed).stem, Path(changed).parent.name or "?"))


def test_a_task_has_pythons_own_functions_and_its_timed_runs_are_not_watched():
    top = """
import io, pickle, types
def look():
    functions = [open, io.open, io.open_code, os.open, os.rename, os.replace, os.system]
    assert all(type(function) is types.BuiltinFunctionType for function in functions)
    assert pickle.loads(pickle.dumps(functions)) == functions and os.open in os.supports_dir_fd
look()
"""
    body = """
look()
calls = []
def run():
    look()
    open(f'{min(len(calls), 1)}.dat').close()
    os.getenv(f'KNOB_{min(len(calls), 1)}')
    calls.append(None)
return sweep.Case(run=run)
"""
    put("0.dat", "")
    put("1.dat", "")
    define(body, top)
    rerun()
    used = {entry.partition("=")[0] for entries in sweep.load("run")["used"].to_pylist() for entry in entries}
    assert used - {"module:numpy", "module:cupy"} == {"cwd:0.dat", "env:KNOB_0"}


def test_another_folder_on_the_path_is_noticed(monkeypatch, tmp_path):
    put("../lib/aid.py", "A = 1")
    put("../other/aid.py", "A = 2")
    define("import aid")
    rerun()
    monkeypatch.syspath_prepend(tmp_path / "other")
    assert [rerun(), rerun()] == [[0, 1], []]


def test_a_long_lived_process_measures_an_edited_module_anew():
    put("../lib/aid.py", "A = 1")
    define("assert aid.A == 1, 'the new one'", "import aid")
    rerun()
    put("../lib/aid.py", "A = 22")
    assert all("the new one" in text for text in run("task=mine.py", "i=0,1")["message"].to_pylist())


@needs_gcc
def test_a_library_that_the_task_builds_counts_once_it_is_rebuilt_by_hand():
    put("k.c", "int k() { return 1; }")
    put("build", "[ -e lib$1.so ] || gcc -shared -fPIC -o lib$1.so k.c")
    define("os.system(f'sh build {i}'); ctypes.CDLL(f'./lib{i}' + '.s' + 'o')")
    assert [rerun(), rerun()] == [[0, 1], []]
    put("k.c", "int k() { return 2; }")
    subprocess.run("rm lib0.so lib1.so; sh build 0; sh build 1", shell=True, check=True)
    with pytest.raises(UsageError, match="has changed since this process loaded it"):
        rerun()


def test_a_file_that_an_axis_names_counts():
    put("data.bin", "1")
    write_task(Path("mine.py"), "@sweep.task\ndef mine(device, data: str): return sweep.Case(run=int)")
    first = run("task=mine.py", "data=data.bin")
    put("data.bin", "2")
    assert len(new_rows(first, run("task=mine.py", "data=data.bin"))) == 1


def test_a_new_version_of_a_library_is_named(caplog):
    put("../lib/aid_blas/__init__.py", "import os; os.environ.get('HOME')")
    put("../lib/fast_blas-1.0.dist-info/RECORD", "aid_blas/__init__.py,,\n")
    define("import aid_blas")
    rerun()
    (row,) = sweep.load("run").slice(1).to_pylist()
    assert row["libraries"][0] == row["used"][0].removeprefix("module:").replace("=", " ") == "aid_blas 1.0"
    Path("../lib/fast_blas-1.0.dist-info").rename("../lib/fast_blas-1.1.dist-info")
    assert rerun() == [0, 1]
    assert "the module aid_blas went from 1.0 to 1.1" in caplog.text


def test_a_new_driver_is_named(monkeypatch, caplog):
    monkeypatch.setattr(
        Backend, "identity", lambda self: {"device": "cpu", "driver_version": nvml.driver_version()}
    )
    define("")
    for version in ("570.1", "580.2"):
        monkeypatch.setattr(nvml, "driver_version", lambda version=version: version)
        assert [rerun(), rerun()] == [[0, 1], []]
    assert "the NVIDIA driver went from 570.1 to 580.2" in caplog.text


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("", "os.getenv('MY_' + 'KNOB')"),
        ("KNOB = 'MY_KNOB' in os.environ", ""),
        ("import aid", ""),
        ("", "os.environ.setdefault('MY_KNOB', 'x')"),
        ("", "dict(os.environ).get('MY_KNOB'), os.environ.copy(), {**os.environ}"),
    ],
)
def test_a_variable_is_noticed_and_its_value_is_not_stored(top, body, monkeypatch, caplog):
    put("../lib/aid.py", "import os; KNOB = os.environ.get('MY_KNOB')")
    monkeypatch.setenv("MY_KNOB", "one")
    monkeypatch.setenv("UNREAD", "one")
    define(body, top)
    rerun()
    monkeypatch.setenv("UNREAD", "two")
    assert rerun() == []
    monkeypatch.setenv("MY_KNOB", "hunter2")
    assert rerun() == [0, 1]
    assert "$MY_KNOB has changed" in caplog.text
    assert not any(b"hunter2" in path.read_bytes() for path in Path("run").rglob("*.*"))


@pytest.mark.parametrize(
    "body",
    [
        "open('log.txt').read(); print(i, file=open('log.txt', 'a'))",
        "open('log.txt').read() if i == FIRST else pathlib.Path('log.txt').write_text('later')",
        "open('log.txt').read() if i != FIRST else pathlib.Path('log.txt').write_text('later')",
        "os.system('echo more >> log.txt'); open('log.txt').read()",
        "with open('log.txt', 'r+') as file: file.write(file.read() + 'x')",
        "import tempfile\nwith tempfile.NamedTemporaryFile() as file: open(file.name).read()",
        "open('/proc/uptime').read(), open('/dev/urandom', 'rb').read(4)",
    ],
)
def test_what_the_task_writes_or_the_system_does_makes_nothing_stale(body):
    put("log.txt", "")
    define(body, "FIRST = 0")
    assert [rerun(), rerun()] == [[0, 1], []]


@needs_gcc
def test_a_rebuilt_library_is_noticed_through_ray(tmp_path):
    def build(value):
        put("inner.c", f"int inner() {{ return {value}; }}")
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", tmp_path / "lib/libinner.so", "inner.c"], check=True)

    def run_stderr(*more):
        arguments = ("task=mine.py", "out=run", "device=cpu", *QUICK_STOP, *more)
        return run_sweep(*arguments, cwd=os.getcwd(), env=environment(MY_KNOB="1")).stderr

    build(1)
    put("outer.c", "int inner(); int outer() { return inner(); }")
    link = [f"-L{tmp_path}/lib", f"-Wl,-rpath,{tmp_path}/lib", "-linner"]
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", "../lib/libouter.so", "outer.c", *link], check=True)
    variables = (
        "[os.getenv(name) for name in ('MY_KNOB', 'OMP_NUM_THREADS', 'CUDA_VISIBLE_DEVICES', 'TMPDIR')]"
    )
    define(f"ctypes.CDLL({str(tmp_path / 'lib')!r} + '/libouter' + '.so').outer(); {variables}")
    assert "1 to measure" in run_stderr()
    assert "out of date" not in run_stderr("dry_run=true")
    build(2)
    assert "libinner.so has changed" in run_stderr("dry_run=true")


def test_a_project_that_has_moved_resumes(tmp_path, monkeypatch):
    put("data.txt", "1")
    define("open('data.txt').read(), open(__file__[:-7] + 'da' + 'ta.txt').read()")
    rerun()
    monkeypatch.chdir((tmp_path / "work").rename(tmp_path / "moved"))
    assert rerun() == []


def test_a_point_does_not_depend_on_files_read_after_it_or_beyond_the_limit(monkeypatch):
    monkeypatch.setattr(used_files, "MAX_INHERITED", 3)  # the task's own file is one
    for i in range(6):
        put(f"{i}.dat", "1")
    define("open(str(i) + '.d' + 'at').read()")
    rows = run("task=mine.py", "i=range(0,6)").sort_by("started_at").to_pylist()
    files = [[entry[4:9] for entry in row["used"] if entry.startswith("cwd:")] for row in rows]
    assert list(map(len, files)) == [1, 2, 3, 3, 3, 3]
    assert all(f"{row['i']}.dat" in names for row, names in zip(rows, files, strict=True))


def test_emptying_the_kernel_cache_changes_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    put(tmp_path / "kernels/sweep/library/code", "built earlier")
    define(
        "from sweep.device.compiler.build_cache import cache_folder\nnext(cache_folder().glob('*/*')).read_bytes()"
    )
    assert rerun()
    shutil.rmtree(tmp_path / "kernels")
    assert not rerun()


def test_rows_under_a_tasks_earlier_name_are_outdated_once_its_file_is_edited():
    source = "@sweep.task\ndef kernel(device): return sweep.Case(int, measure=lambda runs: {})"
    write_task(Path("a.py"), source.format(1e-3))
    run("task=glob(*.py)", out="out")
    for name in "ab":
        write_task(Path(f"{name}.py"), source.format(2e-3))
    rows = run("task=glob(*.py)", out="out").to_pylist()
    assert {row["task"]: "outdated" in row["warnings"] for row in rows} == {
        "kernel": True,
        "a.py": False,
        "b.py": False,
    }
