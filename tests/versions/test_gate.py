"""Each side of a gate runs its own tree's code, or the pair is not judged."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import spec_from_file_location
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from commands import ROOT, rows_of
from repositories import INLINE, TASK, commit, git, measure, write
from sweep.cli.main import main
from sweep.engine import inline
from sweep.taskfile.versions.library_patches import patches_library

SLOWER = {"lib/__init__.py": "COST = 150"}
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def gate(repo, baseline, changes, *arguments):
    """Keep the last commit as the baseline, change the working tree, and return the pair's row."""
    if "task" in baseline:
        git(repo, "worktree", "add", "--detach", "../old")
    write(repo, changes)
    (row,) = measure(baseline, *arguments)
    return row


def verdict(capsys):
    capsys.readouterr()
    return main(["compare", "../run"]), capsys.readouterr().out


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


def test_the_projects_own_version_is_not_that_of_a_library(repo, monkeypatch):
    shutil.rmtree("lib")
    commit(repo, {"src/lib/__init__.py": "COST = 100; __version__ = '1.0'"})
    monkeypatch.syspath_prepend(repo / "src")
    try:
        (row,) = measure()
    finally:
        sys.modules.pop("lib", None)
    assert {library.split()[0] for library in row["libraries"]} & {"lib", "numpy"} == {"numpy"}


def test_history_blames_no_commit_for_an_edit_of_the_working_tree(repo, capsys):
    commit(repo, {"README.md": ""}, "Add a README")
    gate(repo, "baseline.git=HEAD~", SLOWER)
    capsys.readouterr()
    assert main(["history", "../run"]) == 0
    assert "1 not from a commit" in capsys.readouterr().out


def test_history_warns_of_two_files_whose_tasks_share_a_name(repo, capsys):
    commit(repo, {"bench/c.py": TASK.replace("n * ", "2 * n * ")})
    for name in "bc":
        assert main([f"task=bench/{name}.py", *INLINE, f"out=../{name}"]) == 0
    main(["history", "../b", "../c", "--out", "../history"])
    assert "several sources have the task name bench" in capsys.readouterr().err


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


def test_rows_name_the_commits_and_the_repository_is_untouched(repo):
    first = git(repo, "rev-parse", "HEAD")
    second = commit(repo, SLOWER)
    write(repo, {"lib/__init__.py": "COST = 999"})
    before = {path: path.read_bytes() for path in repo.rglob("*") if path.is_file()}
    chosen, working = measure("git=main,null", "baseline.git=HEAD~1")
    assert {path: path.read_bytes() for path in repo.rglob("*") if path.is_file()} == before
    assert (chosen["git"], chosen["git_commit"], chosen["git_dirty"]) == (second, second, False)
    assert chosen["git_time"].timestamp() == int(git(repo, "log", "-1", "--format=%ct"))
    assert (working["git"], working["git_commit"], working["git_dirty"]) == (None, second, True)
    assert chosen["baseline"] == f"git={first}"
    assert [row["speedup"] for row in (chosen, working)] == pytest.approx([100 / 150, 100 / 999])


@pytest.mark.parametrize(
    ("changes", "arguments", "reason"),
    [
        ({"bench/new.py": TASK}, ["task=bench/new.py"], "has no bench/new.py"),
        (
            {"bench/b.py": TASK + TASK.replace("def bench", "def other")},
            ["task=bench/b.py:other"],
            "has no task other",
        ),
        (
            {"bench/b.py": TASK.replace("n: int = 1", "n: int = 1, k: int = 0")},
            ["task=bench/b.py", "k=1"],
            "has no axis k",
        ),
    ],
)
def test_what_is_new_has_no_baseline_and_passes(repo, changes, arguments, reason, capsys):
    write(repo, changes)
    assert main([*arguments, "baseline.git=HEAD", *INLINE, "out=../run"]) == 0
    assert reason in rows_of("../run")[0]["message"]
    status, text = verdict(capsys)
    assert status == 0
    assert "1 new" in text


def test_the_guides_ci_job_fails_a_slower_pull_request(repo, tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/guide/gate-a-pull-request.md").read_text()
    steps = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.S)[1])["jobs"]["gate"]["steps"]
    commit(repo, {"bench/gemm.py": TASK})
    git(repo, "clone", ".", "../ci")
    commit(tmp_path / "ci", SLOWER)
    monkeypatch.chdir("../ci")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    monkeypatch.setenv("RUNNER_TEMP", str(tmp_path))
    lines = [step["run"].partition(">>")[0] for step in steps if step.get("run", "").startswith("sweep ")]
    timing, comparison = (shlex.split(os.path.expandvars(line))[1:] for line in lines)
    assert (main([*timing, *INLINE]), main(comparison)) == (0, 1)
    assert "2 slower" in capsys.readouterr().out


def error_of(capsys, *arguments):
    assert main(["-m", "task=bench/b.py", *arguments, *INLINE, "out=../run"]) == 2
    assert not Path("../run").exists()
    return capsys.readouterr().err


def test_revisions_that_git_lacks_get_their_own_messages(repo, monkeypatch, capsys):
    assert "unknown revision 'mian'" in error_of(capsys, "baseline.git=mian")
    commit(repo, SLOWER)
    assert "put the older revision first" in error_of(capsys, "git=HEAD..HEAD~1")
    git(repo, "clone", "--depth=1", repo.as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    assert "fetch-depth: 0" in error_of(capsys, "baseline.git=HEAD~1")
    shutil.rmtree(".git")
    assert "finds no repository" in error_of(capsys, "baseline.git=HEAD")


def test_a_submodule_is_taken_at_its_commit_or_named_as_missing(repo, tmp_path, capsys):
    commit(tmp_path / "vendor", {"__init__.py": "COST = 100"})
    git(repo, "rm", "-r", "lib")
    git(repo, "submodule", "add", tmp_path / "vendor", "lib")
    commit(repo, {})
    assert gate(repo, "baseline.git=HEAD", SLOWER)["speedup"] == pytest.approx(100 / 150)
    shutil.rmtree("../run")
    git(repo, "submodule", "deinit", "--force", "lib")
    write(repo, SLOWER)
    assert "the submodule lib is missing" in error_of(capsys, "baseline.git=HEAD")


def test_an_axis_named_git_stays_the_users(repo):
    write(repo, {"bench/b.py": TASK.replace("n: int = 1", "n: int = 1,  # size\n    git: str = 'a'")})
    (row,) = measure("git=b", "baseline.git=c")
    assert (row["git"], row["sweep.git"], row["baseline"]) == ("b", None, "git=c")


def test_an_axis_named_git_may_be_the_baselines_alone(repo):
    write(repo, {"bench/old.py": TASK.replace("n: int = 1", "n: int = 1, git: str = 'a'")})
    (row,) = measure("baseline.task=bench/old.py", "baseline.git=c")
    assert (row["status"], row["baseline"]) == ("ok", "task=bench/old.py git=c")


def test_a_gate_resumes_until_either_side_changes(repo):
    first = gate(repo, "baseline.git=main", SLOWER)
    assert measure("baseline.git=main") == [first]
    commit(repo, {})
    assert measure("baseline.git=main")[0]["speedup"] == pytest.approx(1)
