"""The gate's revisions, rows, messages and resuming."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from commands import ROOT, rows_of
from repositories import INLINE, SLOWER, TASK, commit, gate, git, measure, verdict, write
from sweep.cli.main import main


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
