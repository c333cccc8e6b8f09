"""This module reads `git` and `baseline.git`, and finds the version of each task that a point runs."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sweep.config.interpolation import Interpolations, referenced_keys
from sweep.config.union import GridKeys
from sweep.config.values import bounded_list
from sweep.errors import UsageError
from sweep.model.units import as_text, printable
from sweep.model.versions import Commit
from sweep.taskfile.loading.discovery import discover_files
from sweep.taskfile.loading.lookup import FoundTask, TaskLocation, find_task, import_task, locate_task
from sweep.taskfile.tracking.libraries import is_in_library
from sweep.taskfile.versions.repository import GitError, Repository
from sweep.taskfile.versions.shared_code import failure_hints, unavailable
from sweep.taskfile.versions.task_version import TaskVersion
from sweep.taskfile.versions.trees import CommitTree, Tree, is_compiled, two_checkouts

GIT, BASELINE_GIT = "git", "baseline.git"
MAX_IMPORT_ATTEMPTS = 3  # of the newest commits, to find the task's axes
_PARAMETER = re.compile(rb"[(,](?:\s|#.*\n)*+git(?:\s|#.*\n)*+[:=,)]")
_RUNS_PROGRAMS = {"subprocess", "system", "cpp_extension"}

log = logging.getLogger(__name__)


def with_revisions(
    grid: GridKeys,
    specs: Sequence[str],
    baseline_specs: Sequence[str],
    folders: Sequence[Path],
    override: FoundTask | None,
) -> GridKeys:
    """Move `git` and `baseline.git` out of a grid's keys, unless `git` is the user's own axis or variable."""
    keys = [GIT] * (GIT in grid.keys and GIT not in referenced_keys(grid.keys))
    if BASELINE_GIT in grid.namespaced and not any(_has_git_axis(spec, folders) for spec in baseline_specs):
        keys.append(BASELINE_GIT)
    if not keys or (GIT in override.task.axes if override else any(_has_git_axis(s, folders) for s in specs)):
        return grid
    resolver = Interpolations(grid.keys, [], hidden=grid.namespaced)
    revisions, baseline = (
        [None if raw is None else as_text(raw) for raw in bounded_list(resolver.resolve_static(key))]
        if key in keys
        else [None]
        for key in (GIT, BASELINE_GIT)
    )
    if len(baseline) > 1 or ".." in (baseline[0] or ""):
        raise UsageError("baseline.git cannot be swept; give one revision")
    if override and any([*revisions, *baseline]):
        raise UsageError(f"{keys[0]} needs a task that a commit holds; name its file, as 'task=FILE'")
    return dataclasses.replace(
        grid,
        keys={key: values for key, values in grid.keys.items() if key not in keys},
        own=[key for key in grid.own if key not in keys],
        namespaced=[key for key in grid.namespaced if key not in keys],
        revisions=revisions,
        baseline_revision=baseline[0],
    )


def _has_git_axis(spec: str, folders: Sequence[Path]) -> bool:
    """Return whether a task has an axis named `git`. It is imported only if its source has such a parameter."""
    location = locate_task(spec, folders, must_exist=False)
    files = discover_files([location.path], location.import_roots, {}) if location.path.is_file() else []
    has_parameter = any(path.suffix == ".py" and _PARAMETER.search(path.read_bytes()) for path in files)
    return has_parameter and GIT in find_task(spec, folders).task.axes


class GridVersions(NamedTuple):
    """The versions of one task in one grid. A task that is only taken from the working tree needs none."""

    measured: Sequence[TaskVersion | None] = (None,)
    baseline: TaskVersion | None = None  # None means the point's own

    def resolved(self) -> dict[str, Sequence[str | None]]:
        """Return the values of `git` and `baseline.git` as hashes, for the run's config.yaml."""
        sides = {GIT: self.measured, BASELINE_GIT: [self.baseline]}
        hashes = {
            key: [one.commit.hash if one and one.commit else None for one in versions]
            for key, versions in sides.items()
        }
        return {key: values for key, values in hashes.items() if any(values)}


class TaskVersions:
    """The versions of a run's tasks. Each revision is resolved once, and each version is made once."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._checkouts: dict[Path, Tree] = {}  # by the folder of a task
        self._commits: dict[tuple[Path, str], list[Commit]] = {}  # by repository and revision
        self._trees: dict[tuple[Path, str], Tree] = {}  # by repository and commit
        self._versions: dict[tuple[Path, str | None, Tree, Tree], TaskVersion] = {}

    def at(self, spec: str, revision: str | None, key: str = GIT) -> list[TaskVersion]:
        """Return a task's versions at a revision or in a range, or for None, in the working tree."""
        location = locate_task(spec, self._folders, must_exist=revision is None)
        checkout = self._checkout(location, key if revision else None)
        if revision is None:
            return [self._version(location, checkout, checkout)]
        assert checkout.repository
        if (checkout.top, revision) not in self._commits:
            try:
                self._commits[checkout.top, revision] = checkout.repository.commits(revision)
            except UsageError as error:
                raise UsageError(f"{key}: {error}") from error
        versions = []
        for commit in self._commits[checkout.top, revision]:
            tree = self._trees.setdefault(
                (checkout.top, commit.hash), CommitTree(checkout.repository, commit)
            )
            versions.append(self._version(location, tree, checkout))
            versions[-1].is_in_range |= ".." in revision
        return versions

    def of_grid(self, grid: GridKeys, spec: str, baseline_spec: str | None) -> GridVersions:
        """Return the versions that a grid measures of a task, and the version of their baseline."""
        pair = self._in_two_checkouts(spec, baseline_spec) if baseline_spec else None
        if not (any(grid.revisions) or grid.baseline_revision):
            return GridVersions(pair[:1], pair[1]) if pair else GridVersions()
        measured = list(dict.fromkeys(one for revision in grid.revisions for one in self.at(spec, revision)))
        if pair and not grid.baseline_revision:
            return GridVersions(measured, pair[1])
        if baseline_spec or grid.baseline_revision:
            return GridVersions(
                measured, *self.at(baseline_spec or spec, grid.baseline_revision, BASELINE_GIT)
            )
        return GridVersions(measured)

    def _in_two_checkouts(self, spec: str, baseline_spec: str) -> tuple[TaskVersion, TaskVersion] | None:
        """Return the versions of a task and of its baseline, if their files lie in two copies of one project."""
        own, other = (locate_task(one, self._folders, must_exist=False) for one in (spec, baseline_spec))
        if not (other.path.is_file() and (trees := two_checkouts(own.path, other.path))):
            return None
        first, second = (self._trees.setdefault((tree.top, ""), tree) for tree in trees)
        return self._version(own, first, second), self._version(other, second, first)

    def _version(self, location: TaskLocation, tree: Tree, other: Tree) -> TaskVersion:
        key = (location.path, location.name, tree, other)
        return self._versions.setdefault(key, TaskVersion(location, tree, other))

    def _checkout(self, location: TaskLocation, key: str | None) -> Tree:
        """Return the checkout that holds a task. It must be a repository if `key` asks for a commit of it."""
        folder = location.path.parent
        if folder not in self._checkouts:
            try:
                if is_in_library(
                    location.path
                ):  # a virtual environment may be inside an unrelated repository
                    raise GitError("it is part of an installed package")
                repository = Repository.holding(folder)
            except GitError as error:
                if key is None:
                    return Tree(folder.resolve())
                raise UsageError(
                    f"{key} finds no repository for {location.path}: {error}; "
                    "name a task's file in a git checkout, on a machine that has git"
                ) from error
            self._checkouts[folder] = self._trees.setdefault(
                (repository.top, ""), Tree(repository.top, repository)
            )
        return self._checkouts[folder]


def import_newest(versions: Sequence[TaskVersion]) -> FoundTask:
    """Import the working tree's version, or else the newest that imports, and take all versions' axes from it."""
    working = [version for version in versions if not version.commit]
    errors = []
    for version in working[:1] or versions[::-1][:MAX_IMPORT_ATTEMPTS]:
        try:
            found = _import(version)
        except UsageError as error:
            errors.append(error)
            continue
        for other in versions:
            if other is not version:
                other.refer_to(version, found)
        return found
    raise errors[0]


def import_once(version: TaskVersion) -> FoundTask:
    """Return a baseline's task, which is imported unless it takes its axes from another version."""
    return version.refer_to(*version.reference) if version.reference else _import(version)


def _import(version: TaskVersion) -> FoundTask:
    if not version.exists:
        name = version.tree.relative(version.entry)
        raise UsageError(f"{version.tree} has no {name}; commit it, or give the path that it had then")
    try:
        if version.commit or version.tree is not version.other:
            return version.import_here()
        return version.refer_to(version, import_task(version.location))
    except UsageError as error:
        hint = next(failure_hints(version, str(error)), None)
        cause = version.with_short_paths(str(error))
        raise UsageError(f"{cause.rpartition('; ')[0] or cause}; {hint}" if hint else cause) from error


def check_baseline(baseline: TaskVersion, measured: TaskVersion) -> None:
    """Say at once if a baseline's commit lacks the task, and raise UsageError if git cannot supply its files."""
    if not baseline.exists:
        name = printable(str(measured.tree.relative(measured.entry)))
        log.warning("%s is new since %s, so it has no baseline", name, baseline.tree)
        return
    wanted = filter(None, map(measured.path_in_tree, measured.bundle["files"]))
    may_build = not _RUNS_PROGRAMS.isdisjoint(baseline.words)
    if reason := unavailable(baseline, [name for name in wanted if not (may_build and is_compiled(name))]):
        raise UsageError(f"{BASELINE_GIT}: {reason}")
