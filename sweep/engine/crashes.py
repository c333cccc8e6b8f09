"""Recording which points crashed an inline run, so that the next command can skip them."""

import faulthandler
import json
import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sweep.clock import clock
from sweep.cluster.failure_rows import crash_row
from sweep.config.plan import Plan
from sweep.errors import SweepError, explain_write
from sweep.model import units
from sweep.model.columns import Row, printed_column, with_column_keys
from sweep.model.job import GpuGroup, Job
from sweep.model.point import Point
from sweep.results.parts import write_part
from sweep.results.schema import axis_kinds, rows_to_table

FOLDER = ".sweep-inline"
# The files hold, in order: the running point, as a line of text and a line of JSON; Python's stack at a
# crash; its stack at a stop signal; what the running job has printed; and the earlier crashes, as one line of
# JSON each.
_RUNNING, _STACK, _STOPPED, _PRINTED = _OF_ONE_COMMAND = ("running", "stack", "stopped", "printed")
_CRASHES = "crashes"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# A process that has crashed cannot print. This shell does so for it, when its input closes.
_REPORTER = f"""read -r _; read -r point < {_RUNNING}
[ -n "$point" ] && [ ! -s {_STOPPED} ] && cat {_STACK} >&2 && printf 'sweep: error: %s %s\\n' "$point" "$1" >&2"""

log = logging.getLogger(__name__)


class CrashLog:
    """Tracks the running point in files, so that a crash of this process can be attributed to it.

    A crash is remembered until a command finishes. After that, the point is treated like any failed point.
    """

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
        self._running_fd: int | None = None  # the `running` file, while crashes are recorded
        self._identity: Row = {}
        self._job: Job | None = None
        self._points: Sequence[Point] = ()  # the job's `all_points`, then those that it precompiles
        self._entries: dict[int, bytes] = {}  # by index in `_points`
        self._active: int | None = None

    def recover(self, parts: Path) -> None:
        """Load the earlier crashes. If a point crashed the last command, store a crashed row for it."""
        # Ray tries such a point again in a process of its own, and a debugger's user wants to see the crash.
        if self._plan.settings.cluster.address != "inline" or _is_under_debugger():
            self.clear()
            return
        for line in self._read(_CRASHES).splitlines():
            with suppress(ValueError):  # a truncated line
                self._failures |= json.loads(line)
        if not self._read(_STOPPED) and (entry := self._last_entry()):
            self._store_crash_row(entry, parts)
        self._remove(*_OF_ONE_COMMAND)

    @property
    def printed_path(self) -> Path | None:
        """The file for the running job's output, while crashes are recorded."""
        return None if self._running_fd is None else self._folder / _PRINTED

    def failure(self, point: Point) -> Row | None:
        """Return the status and message of a point that crashed earlier and must not run again, or None."""
        return self._failures.get(self._key(point)) if self._failures else None

    def add(self, point: Point, row: Row) -> None:
        """Record a point that left this process unusable without killing it."""
        if self._running_fd is not None:
            self._append_crash(self._key(point), row)

    def clear(self) -> None:
        """Forget all crashes by removing the log's files."""
        self._remove(*_OF_ONE_COMMAND, _CRASHES)

    @contextmanager
    def recording_crashes(self, identity: Row) -> Iterator[None]:
        """Record and report a crash of this process within the block. An exception is not a crash."""
        if _is_under_debugger():  # it ends the process with SIGKILL when its user quits
            yield
            return
        self._identity = identity
        with ExitStack() as stack, ExitStack() as handlers:
            stack.callback(self._remove, *_OF_ONE_COMMAND)
            with self._explaining_write_errors():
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
            self._running_fd = files[_RUNNING].fileno()
            stack.callback(setattr, self, "_running_fd", None)
            if not faulthandler.is_enabled():
                faulthandler.enable(files[_STACK], all_threads=False)
                handlers.callback(faulthandler.disable)
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:  # this signal raises no exception
                    faulthandler.register(number, files[_STOPPED], all_threads=False, chain=True)
                    handlers.callback(faulthandler.unregister, number)
            os.register_at_fork(after_in_child=handlers.close)  # a child's crash is not this process's
            yield

    @contextmanager
    def running(self, job: Job, precompile_points: Sequence[Point] = ()) -> Iterator[None]:
        """Mark a job as running. A crash is attributed to its first point until `set_active` names another."""
        self._job, self._entries, self._active = job, {}, None
        self._points = (*job.all_points, *precompile_points)
        self.set_active(0)
        try:
            yield
        finally:
            self._write_running(b"\n\n")

    def set_active(self, index: int) -> None:
        """Record that the point at this index, among the job's and those that it precompiles, is about to run."""
        if index != self._active:
            if index not in self._entries:
                self._entries[index] = self._entry(index)
            self._active = index
            self._write_running(self._entries[index])

    @property
    def active_point(self) -> Point:
        """The point that ran last."""
        return self._points[self._active or 0]

    def _entry(self, index: int) -> bytes:
        """Encode a point for the `running` file, as a line with its name and a line of JSON."""
        job = self._job
        assert job
        point, has_row = self._points[index], index < len(job.points)
        is_baseline = not has_row and index == job.baseline_index
        name = units.printable(f"{'the baseline ' if is_baseline else ''}{point}")
        base_row = self._base_row(point, job.repeat, job.gpu_group)
        entry = {
            "name": name,
            "key": self._key(point),
            "task": point.task,
            "source_hash": self._plan.tasks[point.task].source_hash,
            "started_s": clock.now().timestamp(),
            "row": base_row | with_column_keys(self._identity) if has_row else None,
        }
        return f"{name}\n{json.dumps(entry)}\n".encode()

    def _key(self, point: Point) -> str:
        """Return a key that identifies the point, its task's source and its measurement config."""
        return f"{point.id} {self._plan.tasks[point.task].source_hash} {point.method.settings_hash}"

    def _last_entry(self) -> dict[str, Any] | None:
        """Return the entry of the point that was running, or None if none was or its task has been edited."""
        try:
            entry: dict[str, Any] = json.loads(self._read(_RUNNING).split("\n")[1])
        except (IndexError, ValueError):
            return None
        found = self._plan.tasks.get(entry["task"])
        return entry if found and found.source_hash == entry["source_hash"] else None

    def _store_crash_row(self, entry: Mapping[str, Any], parts: Path) -> None:
        """Store the row of the point that crashed the last command, and remember the crash."""
        failure = crash_row("", self._read(_STACK)) | printed_column(self._read(_PRINTED))
        log.warning("%s crashed the last command, and is not run again by this one", entry["name"])
        if entry["row"]:
            last_write_s = max(path.stat().st_mtime for path in self._folder.iterdir())
            columns = failure | {
                "attempts": 1,
                "started_at": datetime.fromtimestamp(entry["started_s"], UTC),
                "elapsed_s": max(last_write_s - entry["started_s"], 0.0),
            }
            write_part(
                rows_to_table([entry["row"] | with_column_keys(columns)], axis_kinds(self._plan.axes)),
                parts,
            )
        self._append_crash(entry["key"], failure)

    def _append_crash(self, key: str, row: Row) -> None:
        """Remember a crash, both in memory and in the `crashes` file."""
        self._failures[key] = {name: row[name] for name in ("status", "message", "printed") if name in row}
        with self._explaining_write_errors(), (self._folder / _CRASHES).open("a") as file:
            print(json.dumps({key: self._failures[key]}), file=file)

    def _write_running(self, lines: bytes) -> None:
        """Overwrite the first two lines of the `running` file, which are the only ones read.

        No fsync is needed, because the page cache outlives this process.
        """
        if self._running_fd is not None:
            with self._explaining_write_errors():
                os.pwrite(self._running_fd, lines, 0)

    @contextmanager
    def _explaining_write_errors(self) -> Iterator[None]:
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
    """Return whether gdb, cuda-gdb or an editor's debugger is attached.

    Quitting pdb raises an exception instead.
    """
    status = Path("/proc/self/status")
    return "pydevd" in sys.modules or (
        status.exists() and bool(re.search(rb"TracerPid:\s*[1-9]", status.read_bytes()))
    )
