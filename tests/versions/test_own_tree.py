"""Each side of a gate runs its own tree's code, or the pair is not judged."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import spec_from_file_location
from pathlib import Path
from types import SimpleNamespace

import pytest

from repositories import INLINE, SLOWER, TASK, commit, gate, git, measure, verdict, write
from sweep.cli.main import main
from sweep.engine import inline
from sweep.taskfile.versions.library_patches import patches_library

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.mark.parametrize("baseline", ["baseline.git=HEAD", "baseline.task=../old/bench/b.py"])
def test_each_side_imports_its_own_library(repo, baseline, capsys):
    assert gate(repo, baseline, SLOWER)["speedup"] == pytest.approx(100 / 150)
    status, text = verdict(capsys)
    assert status == 1
    assert "1 slower" in text


def test_a_src_layout_on_the_path_is_moved_into_each_tree(repo, monkeypatch):
    shutil.rmtree("lib")
    commit(repo, {"src/lib/__init__.py": "from lib.cost import COST", "src/lib/cost.py": "COST = 100"})
    monkeypatch.syspath_prepend(repo / "src")
    row = gate(repo, "baseline.task=../old/bench/b.py", {"src/lib/cost.py": "COST = 200"})
    assert row["speedup"] == pytest.approx(0.5)


def test_a_namespace_package_on_the_path_is_imported_from_each_tree(repo, monkeypatch):
    task = TASK.replace("import lib", "from firm.kernels import lib")
    commit(repo, {"src/firm/kernels/lib.py": "COST = 100", "bench/b.py": task})
    monkeypatch.syspath_prepend(repo / "src")
    row = gate(repo, "baseline.git=HEAD", {"src/firm/kernels/lib.py": "COST = 200"})
    assert row["speedup"] == pytest.approx(0.5)


def test_a_program_that_the_task_runs_is_found_in_each_tree(repo, monkeypatch):
    runs = "import subprocess\nCOST = int(subprocess.check_output(['sh', '-c', '. cost.sh']))"
    commit(repo, {"lib/__init__.py": runs, "tools/cost.sh": "echo 100"})
    monkeypatch.setenv("PATH", str(repo / "tools"), prepend=os.pathsep)
    assert gate(repo, "baseline.git=HEAD", {"tools/cost.sh": "echo 200"})["speedup"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("module", "installed", "is_judged"),
    [("acme.ops", "COST = 150", False), ("kern", "COST = 150", False), ("namesake", "COST = 7", True)],
)
def test_an_installed_copy_is_recognised_in_any_layout(
    repo, tmp_path, monkeypatch, module, installed, is_judged
):
    file = f"{module.replace('.', '/')}/__init__.py"
    commit(repo, {f"code/{file}": "COST = 100", "bench/b.py": TASK.replace("lib\n", f"{module} as lib\n")})
    write(tmp_path / "site-packages", {file: installed})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    row = gate(repo, "baseline.git=HEAD", {f"code/{file}": "COST = 150"})
    assert (row["speedup"] is not None) == is_judged


def test_the_finder_of_an_editable_install_is_passed_over(repo, monkeypatch):
    """scikit-build-core and meson-python put such a finder before Python's own."""

    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, repo / "python/lib/__init__.py") if name == "lib" else None

    git(repo, "mv", "lib", "old")
    commit(repo, {"python/lib/__init__.py": "COST = 100"})
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])
    row = gate(repo, "baseline.git=HEAD", {"python/lib/__init__.py": "COST = 200"})
    sys.modules.pop("lib", None)
    assert row["speedup"] == pytest.approx(0.5)


def test_a_node_needs_neither_git_nor_the_commits_files(repo, monkeypatch):
    class Node(inline.Worker):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options | {"on_driver_host": False})

        def measure(self, job):
            with monkeypatch.context() as node:
                node.setenv("PATH", "")
                tops = [Path(point["version"]["top"]) for point in job["points"]]
                hidden = [top.rename(f"{top}.away") for top in tops]
                response = super().measure(job)
            for path, top in zip(hidden, tops, strict=True):
                path.rename(top)
            return response

    monkeypatch.setattr(inline, "Worker", Node)
    assert gate(repo, "baseline.git=HEAD", SLOWER)["speedup"] == pytest.approx(100 / 150)


def test_a_header_named_by_its_absolute_path_is_not_judged(repo):
    commit(repo, {"lib/__init__.py": f"COST, SOURCE = 100, {str(repo / 'k.cuh')!r}", "k.cuh": "// old"})
    assert "k.cuh, which differs" in gate(repo, "baseline.git=HEAD", {"k.cuh": "// new"})["message"]


def test_data_is_read_from_each_tree(repo):
    commit(repo, {"lib/__init__.py": "COST = int(open('data/' + 'cost').read())", "data/cost": "100"})
    assert gate(repo, "baseline.git=HEAD", {"data/cost": "400"})["speedup"] == pytest.approx(0.25)


def test_an_installed_copy_that_both_sides_use_is_not_judged(repo, tmp_path, monkeypatch, capsys):
    shutil.rmtree("lib")
    commit(
        repo, {"src/mylib/__init__.py": "COST = 100", "bench/b.py": TASK.replace("lib\n", "mylib as lib\n")}
    )
    write(tmp_path / "site-packages", {"mylib/__init__.py": "COST = 150"})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    row = gate(repo, "baseline.git=HEAD", {"src/mylib/__init__.py": "COST = 150"})
    sys.modules.pop("mylib")
    assert row["speedup"] is None
    status, text = verdict(capsys)
    assert status == 1
    assert "1 unjudged" in text
    assert "src/mylib/__init__.py differs" in row["message"]


@pytest.mark.parametrize("imports", ["from lib import cost", "import lib\ncost = lambda: lib.cost()"])
def test_an_installed_package_that_imports_the_project_gets_a_process_for_each_side(
    repo, tmp_path, monkeypatch, imports
):
    task = TASK.replace("import lib", "import framework").replace("lib.COST", "framework.cost()")
    commit(repo, {"lib/__init__.py": "def cost(): return 100", "bench/b.py": task})
    write(tmp_path / "site-packages", {"framework.py": imports})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)
    try:
        row = gate(repo, "baseline.git=HEAD", {"lib/__init__.py": "def cost(): return 200"})
    finally:
        sys.modules.pop("framework", None)
    assert row["speedup"] == pytest.approx(0.5)


@needs_compiler
@pytest.mark.parametrize(
    ("program", "builds", "speedup"),
    [("{outside}/cost", True, None), ("cost", False, None), ("./cost", True, 0.5)],
)
def test_one_program_that_both_sides_run_is_not_judged(repo, tmp_path, monkeypatch, program, builds, speedup):
    program = program.format(outside=tmp_path)
    build = f"subprocess.run(['cc', 'k.c', '-o', {program!r}])\n" * builds
    runs = f"import subprocess\n{build}COST = subprocess.call([{program!r}])"
    commit(repo, {"lib/__init__.py": runs, "k.c": "int main() { return 100; }", ".gitignore": "cost"})
    write(repo, {"k.c": "int main() { return 200; }"})
    subprocess.run(["cc", "k.c", "-o", tmp_path / "cost"], check=True)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    (row,) = measure("baseline.git=HEAD")
    assert row["speedup"] == pytest.approx(speedup)
    assert ("used the program" in row["message"]) == (speedup is None)


@needs_compiler
def test_a_tool_that_shares_a_file_name_with_the_project_is_not_taken_for_its_build(repo, tmp_path):
    sources = {"main.c": "int main() { return 0; }", "hash.c": "static int a;", "job.c": "static int b;"}
    write(tmp_path / "tool", sources)
    subprocess.run(["cc", *sources, "-o", "tool"], cwd=tmp_path / "tool", check=True)
    runs = f"import subprocess\nsubprocess.run([{str(tmp_path / 'tool/tool')!r}])\nCOST = int(open('main.c').read())"
    commit(repo, {"lib/__init__.py": runs, "main.c": "100"})
    assert gate(repo, "baseline.git=HEAD", {"main.c": "200"})["speedup"] == pytest.approx(0.5)


def test_a_path_into_the_working_tree_is_not_judged(repo):
    commit(repo, {"lib/__init__.py": f"COST = int(open({str(repo / 'cost')!r}).read())", "cost": "100"})
    row = gate(repo, "baseline.git=HEAD", {"cost": "150"})
    assert row["speedup"] is None
    assert f"used {repo / 'cost'}, which differs" in row["message"]


def test_an_operator_that_is_registered_late_gets_a_process_for_each_side(repo, monkeypatch):
    """The module `re` stands in for a library's registry, in which the later operator replaces the earlier."""
    monkeypatch.setattr(re, "custom_op", None, raising=False)
    task = TASK.replace("lib.COST", "__import__('la' + 'te').re.custom_op")
    commit(repo, {"late.py": "import re; re.custom_op = 100", "bench/b.py": task})
    row = gate(repo, "baseline.git=HEAD", {"late.py": "import re; re.custom_op = 200"})
    assert row["speedup"] == pytest.approx(0.5)


def test_code_that_patches_a_library_gets_a_process_for_each_side(repo):
    patch = "import numpy as np\ndef cost(): return {}\nnp.patched_cost = cost"
    commit(
        repo, {"lib/__init__.py": patch.format(100), "bench/b.py": TASK.replace("COST", "np.patched_cost()")}
    )
    row = gate(repo, "baseline.git=HEAD", {"lib/__init__.py": patch.format(200)})
    del sys.modules["numpy"].patched_cost
    assert row["speedup"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("line", "is_patch"),
    [
        ("F.gelu = lib.gelu", True),
        ("setattr(torch.nn.Linear, 'forward', lambda x: x)", True),
        ("torch.backends.cudnn.benchmark = flag", False),
        ("lib.kernel = lib.other", False),
    ],
)
def test_a_flag_or_the_projects_own_module_is_no_patch(line, is_patch):
    assert (
        patches_library(f"import lib, torch, torch.nn.functional as F\n{line}".encode(), {"lib"}) == is_patch
    )


def build_library(folder, cost):
    """Build `cost.so`, which takes its result from a library that a process loads only once."""
    write(
        folder,
        {
            "inner.c": f"int inner() {{ return {cost}; }}",
            "cost.c": "int inner(); int cost() { return inner(); }",
        },
    )
    for options in (
        ["inner.c", "-o", "libinner.so"],
        ["cost.c", "-o", "cost.so", "-L.", "-linner", "-Wl,-rpath,$ORIGIN"],
    ):
        subprocess.run(["cc", "-shared", "-fPIC", *options], cwd=folder, check=True)


LOADS_LIBRARY = {
    "lib/__init__.py": "import ctypes, pathlib\nCOST = ctypes.CDLL(pathlib.Path(__file__).with_name('cost.so')).cost()",
    ".gitignore": "*.so",
}


@needs_compiler
def test_compiled_libraries_are_timed_in_separate_processes(repo):
    commit(repo, LOADS_LIBRARY)
    git(repo, "worktree", "add", "--detach", "../old")
    build_library(repo.parent / "old/lib", 100)
    build_library(repo / "lib", 200)
    (row,) = measure("baseline.task=../old/bench/b.py")
    assert row["speedup"] == pytest.approx(0.5)
    assert "separate processes" in row["message"]


@needs_compiler
def test_a_build_product_that_git_lacks_is_named(repo, capsys):
    commit(repo, LOADS_LIBRARY)
    build_library(repo / "lib", 100)
    assert main(["task=bench/b.py", "baseline.git=HEAD", *INLINE, "out=../run"]) == 2
    assert "lacks lib/cost.so, a build product that git does not hold" in capsys.readouterr().err
