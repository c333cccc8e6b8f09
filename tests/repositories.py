"""These helpers build small git repositories whose tasks report a time that their files state."""

import subprocess
import textwrap

from commands import QUICK_STOP, rows_of
from sweep.cli.main import main

# Its time is `lib.COST` microseconds, so a speed-up shows exactly whose `lib` each side ran.
TASK = """
import sweep
import lib

@sweep.task
def bench(device, n: int = 1):
    return sweep.Case(run=lambda: None, measure=lambda runs: runs * n * lib.COST * 1e-6)
"""
SLOWER = {"lib/__init__.py": "COST = 150"}
INLINE = ("device=cpu", "cluster.address=inline", *QUICK_STOP)


def git(folder, *arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always")
    command = ["git", *identity, "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def commit(folder, files, subject="Change something"):
    """Write the files and commit everything, in a new repository if there is none. Return the hash."""
    write(folder, files)
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")


def measure(*arguments, out="../run", status=0):
    """Run a sweep of bench/b.py in this process, and return its rows."""
    assert main(["-m", "task=bench/b.py", *arguments, *INLINE, f"out={out}"]) == status
    return rows_of(out)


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
