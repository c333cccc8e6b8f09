"""The record of which points have crashed an inline run, so that the next command can go on past them."""

import faulthandler
import json
import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sweep.clock import clock
from sweep.cluster.failure_rows import crash_row
from sweep.config.plan import Plan
from sweep.errors import SweepError, explain_write
from sweep.model import units
from sweep.model.columns import Row, with_column_keys
from sweep.model.job import GpuGroup, Job
from sweep.model.point import Point
from sweep.results.parts import write_part
from sweep.results.schema import axis_kinds, rows_to_table

FOLDER = ".sweep-inline"
# The point that is running, as a line of text and a line of JSON; Python's stack at a crash; its stack at
# a signal that ended the process from outside; and the earlier crashes, as a line of JSON each.
_RUNNING, _STACK, _STOPPED, _CRASHES = _FILES = ("running", "stack", "stopped", "crashes")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# A process that has crashed cannot print. This shell does so for it, when its input closes.
_REPORTER = f"""read -r _; read -r point < {_RUNNING}
[ -n "$point" ] && [ ! -s {_STOPPED} ] && cat {_STACK} >&2 && printf 'sweep: error: %s %s\\n' "$point" "$1" >&2"""

log = logging.getLogger(__name__)


class CrashLog:
    """A crash is remembered until a command reaches its end. After that, the point is like any that failed."""

    def __init__(
        self,
        plan: Plan,
        run: Path,
        base_row: Callable[[Point, int, GpuGroup], Row],
        command: Callable[[Path], str],
    ) -> None:
        """`base_row` and `command` are the methods of the run's `Invocation`."""
        self._plan = plan
        self._base_row = base_row
        self._command = command
        self._run = run
        self._folder = run.absolute() / FOLDER  # a task may change the working folder
        self._failures: dict[str, Row] = {}  # the status and the message, for each key
        self._running: int | None = None  # a descriptor of that file, while it is kept up to date
        self._identity: Row = {}
        self._job: Job | None = None
        self._entries: dict[int, bytes] = {}  # for the job's points, by their place in `timed`
        self._active: int | None = None

    def recover(self, parts: Path) -> None:
        """Read the earlier crashes, and store the row of the point that ended the last command, if one did."""
        # Ray tries such a point again in a process of its own, and a debugger's user wants to see the crash.
        if self._plan.settings.cluster.address != "inline" or _is_under_debugger():
            self.clear()
            return
        for line in self._read(_CRASHES).splitlines():
            with suppress(ValueError):  # cut short
                self._failures |= json.loads(line)
        if not self._read(_STOPPED) and (entry := self._last_entry()):
            self._store(entry, parts)
        self._remove(_RUNNING, _STACK, _STOPPED)

    def failure(self, point: Point) -> Row | None:
        """Give the status and the message of a point that must not run in this process."""
        return self._failures.get(self._key(point)) if self._failures else None

    def add(self, point: Point, row: Row) -> None:
        """Remember a point that has made this process useless without ending it."""
        if self._running is not None:
            self._remember(self._key(point), row)

    def clear(self) -> None:
        self._remove(*_FILES)

    @contextmanager
    def recording_crashes(self, identity: Row) -> Iterator[None]:
        """Surround the jobs. An exception, such as Ctrl-C, blames no point."""
        if _is_under_debugger():  # it ends the process with SIGKILL when its user quits
            yield
            return
        self._identity = identity
        with ExitStack() as stack, ExitStack() as handlers:
            stack.callback(self._remove, _RUNNING, _STACK, _STOPPED)
            with self._writing():
                self._folder.mkdir(exist_ok=True)
                files = {
                    name: stack.enter_context((self._folder / name).open("wb", buffering=0))
                    for name in (_RUNNING, _STACK, _STOPPED)
                }
            resume = units.printable(self._command(self._run))
            advice = f"crashed this process; to record it as crashed and go on, run:\n  {resume}"
            command = ["/bin/sh", "-c", _REPORTER, "sh", advice]
            reporter = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, cwd=self._folder))
            stack.callback(reporter.kill)
            assert reporter.stdin
            handlers.enter_context(reporter.stdin)
            self._running = files[_RUNNING].fileno()
            stack.callback(setattr, self, "_running", None)
            if not faulthandler.is_enabled():
                faulthandler.enable(files[_STACK], all_threads=False)
                handlers.callback(faulthandler.disable)
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:  # no exception will tell of it
                    faulthandler.register(number, files[_STOPPED], all_threads=False, chain=True)
                    handlers.callback(faulthandler.unregister, number)
            os.register_at_fork(after_in_child=handlers.close)  # a child's end says nothing of this process
            yield

    @contextmanager
    def running(self, job: Job) -> Iterator[None]:
        """Surround one job. Its first point is blamed for a crash until `set_active` names another."""
        self._job, self._entries, self._active = job, {}, None
        self.set_active(0)
        try:
            yield
        finally:
            self._write(b"\n\n")

    def set_active(self, place: int) -> None:
        """Note that the point at this place in the job's `timed` is about to run."""
        if place != self._active:
            if place not in self._entries:
                self._entries[place] = self._entry(place)
            self._active = place
            self._write(self._entries[place])

    @property
    def active_index(self) -> int:
        return self._active or 0

    def _entry(self, place: int) -> bytes:
        job = self._job
        assert job
        point, has_row = job.all_points[place], place < len(job.points)
        name = units.printable(f"{'' if has_row else 'the baseline '}{point}")
        start = self._base_row(point, job.repeat, job.gpu_group)
        entry = {
            "name": name,
            "key": self._key(point),
            "task": point.task,
            "source_hash": self._plan.tasks[point.task].source_hash,
            "started_s": clock.now().timestamp(),
            "row": start | with_column_keys(self._identity) if has_row else None,
        }
        return f"{name}\n{json.dumps(entry)}\n".encode()

    def _key(self, point: Point) -> str:
        return f"{point.id} {self._plan.tasks[point.task].source_hash} {point.method.settings_hash}"

    def _last_entry(self) -> dict[str, Any] | None:
        """None if no point was running, or if its task has been edited since."""
        try:
            entry: dict[str, Any] = json.loads(self._read(_RUNNING).split("\n")[1])
        except (IndexError, ValueError):
            return None
        found = self._plan.tasks.get(entry["task"])
        return entry if found and found.source_hash == entry["source_hash"] else None

    def _store(self, entry: Mapping[str, Any], parts: Path) -> None:
        failure = crash_row("", self._read(_STACK))
        log.warning("%s crashed the last command, and is not run again by this one", entry["name"])
        if entry["row"]:
            last_sign_s = max(path.stat().st_mtime for path in self._folder.iterdir())
            ours = failure | {
                "attempts": 1,
                "started_at": datetime.fromtimestamp(entry["started_s"], UTC),
                "elapsed_s": max(last_sign_s - entry["started_s"], 0.0),
            }
            write_part(
                rows_to_table([entry["row"] | with_column_keys(ours)], axis_kinds(self._plan.axes)),
                parts,
            )
        self._remember(entry["key"], failure)

    def _remember(self, key: str, row: Row) -> None:
        self._failures[key] = {"status": row["status"], "message": row["message"]}
        with self._writing(), (self._folder / _CRASHES).open("a") as file:
            print(json.dumps({key: self._failures[key]}), file=file)

    def _write(self, lines: bytes) -> None:
        """Overwrite the first two lines, which is all that is read. It need not reach the disk to outlive us."""
        if self._running is not None:
            with self._writing():
                os.pwrite(self._running, lines, 0)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SweepError(
                f"cannot write {self._folder}: {explain_write(error, 'give another out=')}"
            ) from error

    def _read(self, name: str) -> str:
        path = self._folder / name
        return path.read_text("utf-8", "replace") if path.exists() else ""

    def _remove(self, *names: str) -> None:
        with suppress(OSError):  # the folder stays while it holds other files
            for name in names:
                (self._folder / name).unlink(missing_ok=True)
            self._folder.rmdir()


def _is_under_debugger() -> bool:
    """Whether gdb, cuda-gdb or an editor's debugger is attached. Leaving pdb raises an exception instead."""
    status = Path("/proc/self/status")
    return "pydevd" in sys.modules or (
        status.exists() and bool(re.search(rb"TracerPid:\s*[1-9]", status.read_bytes()))
    )
