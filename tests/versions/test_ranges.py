"""`git=A..B` gives a row to each commit, and measures only those that change what the task uses."""

import pyarrow as pa
import pytest

import sweep
from report.row_commands import run_row_command
from repositories import commit, git, measure
from sweep.cli.main import main
from sweep.results import schema


def test_only_commits_that_change_what_the_task_uses_are_measured(repo):
    first = commit(
        repo, {"lib/__init__.py": "COST = int(open('co' + 'st').read())", "cost": "100", "lib/unused.py": "1"}
    )
    changes = [
        {"README": "a"},
        {"lib/unused.py": ""},
        {"cost": "200"},
        {"README": "b"},
        {"cost": "x"},
        {"a": ""},
    ]
    hashes = [
        commit(repo, files, f"Step <{index}>") for index, files in enumerate([*changes, {"cost": "50"}])
    ]
    arguments = (f"git={first}..main", f"baseline.git={first}")
    rows = measure(*arguments, status=1)
    assert [row["git"] for row in rows] == [row["git_commit"] for row in rows] == hashes
    assert [row["speedup"] for row in rows] == pytest.approx([1, 1, 0.5, 0.5, None, None, 2])
    assert ["reused" in row["warnings"] for row in rows] == [False, True, False, True, False, False, False]
    commits = schema.commits(pa.ipc.open_file("../run/results.arrow").read_all())
    assert [commits[one]["parent"] for one in hashes] == [first, *hashes[:-1]]
    assert commits[hashes[2]]["subject"] == "Step <2>"
    assert [row for row in measure(*arguments, status=1) if row["speedup"]] == [
        r for r in rows if r["speedup"]
    ]
    again = run_row_command(sweep.load("../run"), 3, out="../again")[0]
    assert [again[name] for name in ("git", "baseline", "speedup")] == [
        hashes[3],
        f"git={first}",
        rows[3]["speedup"],
    ]
    assert main(["export", "../run", "../run.json"]) == 0


def test_a_change_behind_a_symbolic_link_is_measured(repo):
    (repo / "lib/__init__.py").rename("target.py")
    (repo / "lib/__init__.py").symlink_to("../target.py")
    for files in ({}, {"README": ""}, {"target.py": "COST = 200"}):
        commit(repo, files)
    assert [row["median_s"] for row in measure("git=HEAD~2..")] == pytest.approx([100e-6, 200e-6])


def test_a_range_follows_the_first_parents_and_skips_commits_without_the_task(repo):
    git(repo, "tag", "1.10")
    task = (repo / "bench/b.py").read_text()
    git(repo, "rm", "bench/b.py")
    without = commit(repo, {})
    git(repo, "switch", "-c", "side")
    commit(repo, {"bench/b.py": task, "lib/__init__.py": "COST = 300"})
    git(repo, "switch", "main")
    git(repo, "merge", "--no-ff", "side", "-m", "Merge")
    rows = measure("git=1.10..main")
    assert [(row["git"], row["status"]) for row in rows] == [
        (without, "skipped"),
        (git(repo, "rev-parse", "HEAD"), "ok"),
    ]
    assert rows[1]["median_s"] == pytest.approx(300e-6)


def test_data_in_a_named_folder_is_measured_although_only_c_code_reads_it(repo):
    reads = "import pyarrow\nCOST = int(pyarrow.OSFile('data' + f'/cost-{1}').read())"
    for files in ({"lib/__init__.py": reads, "data/cost-1": "100"}, {"README": ""}, {"data/cost-1": "200"}):
        commit(repo, files)
    assert [row["median_s"] for row in measure("git=HEAD~2..")] == pytest.approx([100e-6, 200e-6])


def test_a_file_that_is_added_to_a_listed_folder_is_measured(repo):
    lists = "import pathlib\nCOST = 100 * len(list(pathlib.Path().glob('*.shape')))"
    for files in ({"lib/__init__.py": lists, "x1.shape": ""}, {"README.md": ""}, {"x2.shape": ""}):
        commit(repo, files)
    assert [row["median_s"] for row in measure("git=HEAD~2..")] == pytest.approx([100e-6, 200e-6])


def test_an_optional_file_that_is_added_below_a_named_folder_is_measured(repo):
    looks = "import os\nCOST = 200 if os.path.exists(f'configs/{6 * 7}/n{2**10}.json') else 100"
    for files in ({"lib/__init__.py": looks}, {"README.md": ""}, {"configs/42/n1024.json": ""}):
        commit(repo, files)
    assert [row["median_s"] for row in measure("git=HEAD~2..")] == pytest.approx([100e-6, 200e-6])
