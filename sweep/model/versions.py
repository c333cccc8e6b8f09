"""A version of a task: the task as one commit or one checkout of its project has it."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, TypedDict

SHORT_HASH = 12
# Python code that seems to register an operator or to load a shared library. A process holds one of each name.
PROCESS_WIDE = re.compile(
    rb"torch\.library|torch\.ops\b|custom_op|cpp_extension|load_library|register_ffi|register_custom_call"
    rb"|CDLL|LoadLibrary|dlopen"
)


class VersionRequest(TypedDict):
    """A version as sent to a worker. Its paths are the driver's."""

    name: str  # of its tree, for messages
    bundle: Any  # None if the worker's last job had it
    top: str
    other_top: str  # the checkout whose paths are replaced with those under `top`
    is_commit: bool
    is_named: bool  # whether the user named the task in its file
    needs_own_process: bool
    needs_own_cupy_cache: bool
    defaults: dict[str, Any]  # of the axes, in the version that the driver imported


class Sources(TypedDict):
    """What a side with a version has used, as a worker reports it."""

    files: list[str]
    modules: dict[str, str]  # the paths of installed modules, and of those that are not in its tree
    programs: list[str]  # those that it ran, apart from the system's
    built: list[str]  # the libraries and programs that it compiled
    has_run_programs: bool


class Commit(NamedTuple):
    """A git commit."""

    hash: str
    parent: str | None  # the first one
    time: int  # the committer's date, in seconds since 1970
    subject: str

    def __str__(self) -> str:
        return self.hash[:SHORT_HASH]


def describe_commits(commits: Iterable[Commit]) -> dict[str, dict[str, Any]]:
    """Return each commit's parent, time and subject by its hash, as a run's metadata stores them."""
    return {one.hash: {"parent": one.parent, "time": one.time, "subject": one.subject} for one in commits}


class Version(Protocol):
    """A task's files in one tree. They are sent with each job, so that only the commits in use are extracted."""

    @property
    def commit(self) -> Commit | None:
        """The commit, or None for a checkout as it is now."""

    @property
    def key(self) -> str:
        """A name that differs from those of the command's other versions."""

    def request(self) -> VersionRequest:
        """Return the plain data from which a worker imports this version."""
