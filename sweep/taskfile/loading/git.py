"""Find the git commit that a task's files come from."""

import os
import subprocess
from pathlib import Path

from sweep.model.columns import Row
from sweep.taskfile.loading.bundle import Bundle, code_files
from sweep.taskfile.tracking.libraries import is_in_library

TIMEOUT_S = 10.0


def git_state(bundle: Bundle) -> Row:
    """Return the columns `git_commit` and `git_dirty`, or an empty dict if git cannot tell.

    An untracked file counts only if it is the task's code. Otherwise each run's own folder would make the
    repository dirty.
    """
    entry = Path(bundle["entry"]).resolve()
    if is_in_library(entry):  # a virtual environment may be inside an unrelated repository
        return {}

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(entry.parent), *arguments]
        return os.fsdecode(subprocess.run(command, capture_output=True, check=True, timeout=TIMEOUT_S).stdout)

    try:
        commit, top = git("rev-parse", "HEAD", "--show-toplevel").rstrip("\n").split("\n", 1)
        code = [str(path) for path in map(Path.resolve, code_files(bundle)) if path.is_relative_to(top)]
        changed = git("status", "--porcelain", "--untracked-files=no", "--", ".", *code)
        untracked = code and git("ls-files", "--others", "--", *code)
    except (OSError, ValueError, subprocess.SubprocessError):
        return {}
    return {"git_commit": commit, "git_dirty": bool(changed or untracked)}
