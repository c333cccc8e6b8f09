"""What `sweep history` blames in runs of a real checkout."""

import shutil
import sys

from repositories import INLINE, SLOWER, TASK, commit, gate, measure
from sweep.cli.main import main


def test_the_projects_own_version_is_not_that_of_a_library(repo, monkeypatch):
    shutil.rmtree("lib")
    commit(repo, {"src/lib/__init__.py": "COST = 100; __version__ = '1.0'"})
    monkeypatch.delitem(sys.modules, "cupy", raising=False)  # rows list it if another test has loaded it
    monkeypatch.syspath_prepend(repo / "src")
    try:
        (row,) = measure()
    finally:
        sys.modules.pop("lib", None)
    assert [library.split()[0] for library in row["libraries"]] == ["numpy"]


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
