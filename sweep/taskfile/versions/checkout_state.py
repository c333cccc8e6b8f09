"""Find the git commit that a working tree's task comes from."""

import subprocess
from pathlib import Path

from sweep.model.versions import Commit
from sweep.taskfile.loading.bundle import Bundle, code_files
from sweep.taskfile.tracking.libraries import is_in_library
from sweep.taskfile.versions.repository import GitError, Repository, git

TIMEOUT_S = 10.0


def checkout_state(bundle: Bundle) -> tuple[Commit, bool] | None:
    """Return the checkout's commit and whether the task differs from it, or None if git cannot tell.

    An untracked file counts only if it is the task's code. Otherwise each run's own folder would make the
    repository dirty.
    """
    entry = Path(bundle["entry"]).resolve()
    if is_in_library(entry):  # a virtual environment may be inside an unrelated repository
        return None

    def ask(*arguments: str) -> str:
        return git(entry.parent, *arguments, timeout=TIMEOUT_S)

    try:
        repository = Repository.holding(entry.parent)
        (commit,) = repository.log("--max-count=1", "HEAD")
        code = [
            str(path) for path in map(Path.resolve, code_files(bundle)) if path.is_relative_to(repository.top)
        ]
        changed = ask("status", "--porcelain", "--untracked-files=no", "--", ".", *code)
        untracked = code and ask("ls-files", "--others", "--", *code)
    except (GitError, subprocess.TimeoutExpired):
        return None
    return commit, bool(changed or untracked)
