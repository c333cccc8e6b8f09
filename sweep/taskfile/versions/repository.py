"""Read commits from a git repository, without changing its checkout, index, stash or worktrees."""

import os
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

from sweep.errors import SweepError, UsageError, one_line
from sweep.model.versions import Commit

# Hooks, a split index and a file monitor would all write into the repository.
_READ_ONLY = ("core.hooksPath=/dev/null", "core.splitIndex=false", "core.fsmonitor=false")
# git sets these for a hook, and they would select that hook's repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_SUBMODULE_MODE = "160000"
_FETCH_ALL = "run `git fetch --unshallow`, or check out with `fetch-depth: 0`"


class GitError(SweepError):
    """A git command failed. The message is what it printed."""


def git(folder: Path, *arguments: str, index: str | None = None, timeout: float | None = None) -> str:
    """Run a git command in a folder, and return its output. `index` is a file to use as the index."""
    environment = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    environment |= {"GIT_INDEX_FILE": index} if index else {}
    options = [word for option in _READ_ONLY for word in ("-c", option)]
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *options, "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, env=environment, timeout=timeout
        )
    except OSError as error:
        raise GitError(f"git cannot be run here ({error.strerror})") from error
    if done.returncode:
        raise GitError(one_line(done.stderr.decode(errors="replace")).removeprefix("fatal: "))
    return os.fsdecode(done.stdout)


class Repository:
    """The git repository whose checkout is the folder `top`."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self._changes: dict[tuple[str, str], dict[str, bool]] = {}

    @classmethod
    def holding(cls, path: Path) -> "Repository":
        """Return the repository around a path, which need not exist. Raise GitError if there is none."""
        folder = next(filter(os.path.isdir, (path, *path.parents)))
        return cls(Path(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")))

    def commit(self, revision: str) -> Commit:
        """Return the commit that a branch, tag, hash or other revision names."""
        try:
            found = git(self.top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError as error:
            raise UsageError(self._unknown(revision)) from error
        return self.log("--max-count=1", found.strip())[0]

    def commits(self, revisions: str) -> list[Commit]:
        """Return the one commit of a revision, or those of `A..B` along the first parents, oldest first."""
        if ".." not in revisions:
            return [self.commit(revisions)]
        if "..." in revisions:
            raise UsageError(f"the range {revisions} has three dots; write it with two, as A..B")
        first, last = (self.commit(end or "HEAD") for end in revisions.split("..", 1))
        commits = self.log("--first-parent", "--reverse", f"{first.hash}..{last.hash}")
        if not commits:
            raise UsageError(f"the range {revisions} has no commit; put the older revision first")
        if commits[0].parent is None and self._is_shallow:
            raise UsageError(f"the shallow clone {self.top} lacks part of {revisions}; {_FETCH_ALL}")
        return commits

    def extract(self, commit: str, folder: Path) -> tuple[list[str], list[str]]:
        """Write a commit's files into `folder`. Return their paths, and those of the submodules that are missing."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="sweep-index-") as scratch:
            # Unlike `git archive`, this keeps the files that are marked export-ignore.
            index = os.path.join(scratch, "index")
            git(self.top, "-c", "core.sparseCheckout=false", "read-tree", commit, index=index)
            git(self.top, f"--work-tree={folder}", "checkout-index", "--all", "--force", index=index)
        files, missing = [], []
        for entry in _records(git(self.top, "ls-tree", "-r", "-z", commit)):
            mode, _, object_id, path = entry.replace("\t", " ", 1).split(" ", 3)
            if mode != _SUBMODULE_MODE:
                files.append(path)
            elif (submodule := Repository(self.top / path))._has(object_id):
                inner_files, inner_missing = submodule.extract(object_id, folder / path)
                files += [f"{path}/{name}" for name in inner_files]
                missing += [f"{path}/{name}" for name in inner_missing]
            else:
                missing.append(path)
        return files, missing

    def changes(self, old: str, new: str) -> dict[str, bool]:
        """Return the files and submodules that differ between two commits, each with whether it was added."""
        if (old, new) not in self._changes:
            options = ("-r", "-z", "--no-renames", "--ignore-submodules=none", "--name-status")
            words = _records(git(self.top, "diff-tree", *options, old, new))
            self._changes[old, new] = {
                path: kind == "A" for kind, path in zip(words[::2], words[1::2], strict=True)
            }
        return self._changes[old, new]

    def list_files(self, *options: str) -> list[str]:
        """Return the checkout's files that these options of `git ls-files` select, except installed packages."""
        return _records(git(self.top, "ls-files", "-z", "--exclude=site-packages", *options))

    def empty_submodules(self) -> list[str]:
        """Return the checkout's submodules that have not been checked out."""
        entries = (entry.split("\t", 1) for entry in self.list_files("--stage"))
        paths = (path for details, path in entries if details.startswith(_SUBMODULE_MODE))
        return [path for path in paths if not (self.top / path / ".git").exists()]

    def _has(self, commit: str) -> bool:
        """Return whether this folder is a repository of its own, and holds the commit."""
        try:
            return (self.top / ".git").exists() and not git(self.top, "cat-file", "-e", commit)
        except GitError:
            return False

    @cached_property
    def _is_shallow(self) -> bool:
        return git(self.top, "rev-parse", "--is-shallow-repository").strip() == "true"

    def _unknown(self, revision: str) -> str:
        """Build the error message for a revision that git cannot resolve."""
        if self._is_shallow:
            return f"the shallow clone {self.top} lacks the revision '{revision}'; {_FETCH_ALL}"
        remedy = "check its spelling, or run `git fetch`"
        if git(self.top, "for-each-ref", f"refs/remotes/origin/{revision}"):
            remedy = f"did you mean 'origin/{revision}'?"
        return f"unknown revision '{revision}' in the repository {self.top}; {remedy}"

    def log(self, *arguments: str) -> list[Commit]:
        """Return the commits that these arguments of `git log` select."""
        options = ("-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%P%n%ct%n%s")
        text = os.fsencode(git(self.top, "log", *options, *arguments, "--")).decode(errors="replace")
        fields = (record.split("\n", 3) for record in _records(text))
        return [
            Commit(commit, parents.partition(" ")[0] or None, int(time), subject)
            for commit, parents, time, subject in fields
        ]


def _records(output: str) -> list[str]:
    """Split the output of a command that was given `-z`."""
    return output.split("\0")[:-1]
