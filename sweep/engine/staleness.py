"""Whether what stored rows used is still as it was, on the machines that would measure them again."""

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
_SENT_ALONG = (DependencyKind.IN_TASK_FOLDER, DependencyKind.IN_CWD)

log = logging.getLogger(__name__)


class UsageRecord(NamedTuple):
    """What a row says that it used. Many rows have the same."""

    task: str
    host: str | None
    driver_version: str | None
    used: tuple[str, ...]


# The state of each task's things on one machine. None where it cannot be told.
States = Mapping[tuple[str, Dependency], str | None]


def find_changes(invocation: Invocation, records: set[UsageRecord]) -> dict[UsageRecord, list[str]]:
    """Say in words what has changed, for each record that no longer holds.

    It is judged by the machine that made it or, if that is gone, by the one that is most like it.
    """
    used = {record: _dependencies(invocation, record) for record in records}
    written = {
        dependency.name
        for dependencies in used.values()
        for dependency, state in dependencies.items()
        if state == WRITTEN
    }
    # A library that the task builds holds while it is as any point left it, or gone.
    builds: dict[str, set[str]] = {}
    for dependencies in used.values():
        for dependency, state in dependencies.items():
            if state.startswith(BUILT):
                builds.setdefault(dependency.name, {ABSENT}).add(state.removeprefix(BUILT))
    asked = list(
        {(record.task, dependency) for record, dependencies in used.items() for dependency in dependencies}
    )
    machines = _look(invocation, asked) if asked else []
    changes = {}
    for record, dependencies in used.items():
        judges = [states for host, states in machines if host == record.host] or [
            states for _, states in machines
        ]
        differences = (
            [
                _describe(dependency, then, now)
                for dependency, then in dependencies.items()
                if dependency.name not in written
                and (now := states[record.task, dependency])
                not in (then, None, *builds.get(dependency.name, ()))
            ]
            for states in judges
        )
        if fewest := min(differences, key=len, default=None):
            changes[record] = fewest
    return changes


def _dependencies(invocation: Invocation, record: UsageRecord) -> dict[Dependency, str]:
    """Read a record, with its files by the absolute paths that they have today."""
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


def _look(invocation: Invocation, asked: list[tuple[str, Dependency]]) -> list[tuple[str | None, States]]:
    """Fingerprint things on each machine that could measure, and give its name too."""
    bundles = {name: found.bundle for name, found in invocation.plan.tasks.items()}
    questions = [
        (str(dependency.kind), dependency.name, bundles[task]["import_roots"]) for task, dependency in asked
    ]
    if invocation.workers_are_local:
        return [(None, dict(zip(asked, fingerprints.current_fingerprints(questions)[1], strict=True)))]
    sent = {
        (task, dependency): fingerprints.file_fingerprint(Path(dependency.name))
        if dependency.name in bundles[task]["files"]
        else ABSENT
        for task, dependency in asked
        if dependency.kind in _SENT_ALONG
    }
    try:
        answers = invocation.call_on_nodes(
            "sweep.taskfile.tracking.fingerprints:current_fingerprints", questions
        )
    except SweepError as error:
        log.warning("%s", error)
        answers = []
    if not answers:
        log.warning(
            "no node could say whether its files and libraries have changed; taking them to be as they were"
        )
        answers = [(None, [None] * len(asked))]
    return [(host, dict(zip(asked, states, strict=True)) | sent) for host, states in answers]


def _describe(dependency: Dependency, then: str, now: str | None) -> str:
    if ABSENT in (then, now):
        return f"{dependency} is {'new' if then == ABSENT else 'gone'}"
    is_version = dependency.kind in (DependencyKind.MODULE, DependencyKind.DRIVER) and "." in then
    return f"{dependency} went from {then} to {now}" if is_version else f"{dependency} has changed"
