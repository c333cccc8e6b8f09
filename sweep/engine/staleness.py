"""Checking whether the dependencies of stored rows have changed on the machines that would measure them again."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sweep.engine.invocation import Invocation
from sweep.errors import SweepError
from sweep.taskfile.tracking import fingerprints
from sweep.taskfile.tracking.fingerprints import (
    ABSENT,
    BUILT,
    WRITTEN,
    Dependency,
    DependencyKind,
    read_entry,
)

_DRIVER = Dependency(DependencyKind.DRIVER, "NVIDIA")
_SENT_WITH_TASK = (DependencyKind.IN_TASK_FOLDER, DependencyKind.IN_CWD)

log = logging.getLogger(__name__)


class UsageRecord(NamedTuple):
    """The dependencies that a row recorded, with its task, host and driver. Many rows share one record."""

    task: str
    host: str | None
    driver_version: str | None
    used: tuple[str, ...]


# The fingerprint of each task's dependencies on one machine, or None where it is unknown.
States = Mapping[tuple[str, Dependency], str | None]


def find_changes(invocation: Invocation, records: set[UsageRecord]) -> dict[UsageRecord, list[str]]:
    """Return descriptions of the changed dependencies, for each record that is out of date.

    A record is checked on the machine that made it or, if that is gone, on the machine with the fewest
    differences.
    """
    used = {record: _dependencies(invocation, record) for record in records}
    written = {
        dependency.name
        for dependencies in used.values()
        for dependency, state in dependencies.items()
        if state == WRITTEN
    }
    # A library that the task builds is unchanged if it is missing, or matches what any point built.
    builds: dict[str, set[str]] = {}
    for dependencies in used.values():
        for dependency, state in dependencies.items():
            if state.startswith(BUILT):
                builds.setdefault(dependency.name, {ABSENT}).add(state.removeprefix(BUILT))
    wanted = list(
        {(record.task, dependency) for record, dependencies in used.items() for dependency in dependencies}
    )
    machines = _fingerprint_on_machines(invocation, wanted) if wanted else []
    changes = {}
    for record, dependencies in used.items():
        candidates = [states for host, states in machines if host == record.host] or [
            states for _, states in machines
        ]
        differences = (
            [
                _describe_change(dependency, before, now)
                for dependency, before in dependencies.items()
                if dependency.name not in written
                and (now := states[record.task, dependency])
                not in (before, None, *builds.get(dependency.name, ()))
            ]
            for states in candidates
        )
        if fewest := min(differences, key=len, default=None):
            changes[record] = fewest
    return changes


def _dependencies(invocation: Invocation, record: UsageRecord) -> dict[Dependency, str]:
    """Return the stored fingerprint of each dependency in a record, with files at their current absolute paths."""
    bundle = invocation.plan.tasks[record.task].bundle
    folders = {
        DependencyKind.IN_TASK_FOLDER: os.path.dirname(bundle["entry"]),
        DependencyKind.IN_CWD: bundle["cwd"],
    }
    dependencies = {_DRIVER: record.driver_version} if record.driver_version else {}
    for (kind, name), state in filter(None, map(read_entry, record.used)):
        dependencies[
            Dependency(kind, os.path.abspath(os.path.join(folders[kind], name)) if kind in folders else name)
        ] = state
    return dependencies


def _fingerprint_on_machines(
    invocation: Invocation, wanted: list[tuple[str, Dependency]]
) -> list[tuple[str | None, States]]:
    """Return the host name and the current fingerprints for each machine that could measure."""
    bundles = {name: found.bundle for name, found in invocation.plan.tasks.items()}
    queries = [
        (str(dependency.kind), dependency.name, bundles[task]["import_roots"]) for task, dependency in wanted
    ]
    if invocation.workers_are_local:
        return [(None, dict(zip(wanted, fingerprints.current_fingerprints(queries)[1], strict=True)))]
    sent = {
        (task, dependency): fingerprints.file_fingerprint(Path(dependency.name))
        if dependency.name in bundles[task]["files"]
        else ABSENT
        for task, dependency in wanted
        if dependency.kind in _SENT_WITH_TASK
    }
    try:
        results = invocation.call_on_nodes(
            "sweep.taskfile.tracking.fingerprints:current_fingerprints", queries
        )
    except SweepError as error:
        log.warning("%s", error)
        results = []
    if not results:
        log.warning(
            "no node could say whether its files and libraries have changed; taking them to be as they were"
        )
        results = [(None, [None] * len(wanted))]
    return [(host, dict(zip(wanted, states, strict=True)) | sent) for host, states in results]


def _describe_change(dependency: Dependency, before: str, now: str | None) -> str:
    if ABSENT in (before, now):
        return f"{dependency} is {'new' if before == ABSENT else 'gone'}"
    is_version = dependency.kind in (DependencyKind.MODULE, DependencyKind.DRIVER) and "." in before
    return f"{dependency} went from {before} to {now}" if is_version else f"{dependency} has changed"
