"""Whether what stored rows used is still as it was, on the machines that would measure them again."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sweep.engine.invocation import Invocation
from sweep.errors import SweepError
from sweep.taskfile.tracking import fingerprints
from sweep.taskfile.tracking.fingerprints import ABSENT, BUILT, WRITTEN, Kind, Thing, read_entry

_DRIVER = Thing(Kind.DRIVER, "NVIDIA")
_SENT_ALONG = (Kind.BESIDE_TASK, Kind.IN_CWD)

log = logging.getLogger(__name__)


class Record(NamedTuple):
    """What a row says that it used. Many rows have the same."""

    task: str
    host: str | None
    driver_version: str | None
    used: tuple[str, ...]


# The state of each task's things on one machine. None where it cannot be told.
States = Mapping[tuple[str, Thing], str | None]


def find_changes(invocation: Invocation, records: set[Record]) -> dict[Record, list[str]]:
    """Say in words what has changed, for each record that no longer holds.

    It is judged by the machine that made it or, if that is gone, by the one that is most like it.
    """
    used = {record: _things(invocation, record) for record in records}
    written = {thing.name for things in used.values() for thing, state in things.items() if state == WRITTEN}
    # A library that the task builds holds while it is as any point left it, or gone.
    builds: dict[str, set[str]] = {}
    for things in used.values():
        for thing, state in things.items():
            if state.startswith(BUILT):
                builds.setdefault(thing.name, {ABSENT}).add(state.removeprefix(BUILT))
    asked = list({(record.task, thing) for record, things in used.items() for thing in things})
    machines = _look(invocation, asked) if asked else []
    changes = {}
    for record, things in used.items():
        judges = [states for host, states in machines if host == record.host] or [
            states for _, states in machines
        ]
        differences = (
            [
                _describe(thing, then, now)
                for thing, then in things.items()
                if thing.name not in written
                and (now := states[record.task, thing]) not in (then, None, *builds.get(thing.name, ()))
            ]
            for states in judges
        )
        if fewest := min(differences, key=len, default=None):
            changes[record] = fewest
    return changes


def _things(invocation: Invocation, record: Record) -> dict[Thing, str]:
    """Read a record, with its files by the absolute paths that they have today."""
    bundle = invocation.plan.tasks[record.task].bundle
    folders = {Kind.BESIDE_TASK: os.path.dirname(bundle["entry"]), Kind.IN_CWD: bundle["cwd"]}
    things = {_DRIVER: record.driver_version} if record.driver_version else {}
    for (kind, name), state in filter(None, map(read_entry, record.used)):
        things[
            Thing(kind, os.path.abspath(os.path.join(folders[kind], name)) if kind in folders else name)
        ] = state
    return things


def _look(invocation: Invocation, asked: list[tuple[str, Thing]]) -> list[tuple[str | None, States]]:
    """Fingerprint things on each machine that could measure, and give its name too."""
    bundles = {name: found.bundle for name, found in invocation.plan.tasks.items()}
    questions = [(str(thing.kind), thing.name, bundles[task]["import_roots"]) for task, thing in asked]
    if invocation.runs_here:
        return [(None, dict(zip(asked, fingerprints.take_here(questions)[1], strict=True)))]
    sent = {
        (task, thing): fingerprints.of_file(Path(thing.name))
        if thing.name in bundles[task]["files"]
        else ABSENT
        for task, thing in asked
        if thing.kind in _SENT_ALONG
    }
    try:
        answers = invocation.ask_nodes("sweep.taskfile.tracking.fingerprints:take_here", questions)
    except SweepError as error:
        log.warning("%s", error)
        answers = []
    if not answers:
        log.warning(
            "no node could say whether its files and libraries have changed; taking them to be as they were"
        )
        answers = [(None, [None] * len(asked))]
    return [(host, dict(zip(asked, states, strict=True)) | sent) for host, states in answers]


def _describe(thing: Thing, then: str, now: str | None) -> str:
    if ABSENT in (then, now):
        return f"{thing} is {'new' if then == ABSENT else 'gone'}"
    is_version = thing.kind in (Kind.MODULE, Kind.DRIVER) and "." in then
    return f"{thing} went from {then} to {now}" if is_version else f"{thing} has changed"
