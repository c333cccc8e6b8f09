"""Time each side of a job in a process of its own, on the worker's GPU.

Each process is a worker that measures lone points. They take turns in the order A B B A, so that a steady drift
costs each side the same.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

from sweep.clock import clock
from sweep.device.backend import Backend
from sweep.device.compiler.build_cache import cache_folder
from sweep.measure.benchmark import copy_baseline_warnings
from sweep.measure.process_speedup import process_speedup
from sweep.model.hashing import short_hash
from sweep.model.messages import JobRequest, JobResponse, Outcome, PointRequest
from sweep.model.status import Status
from sweep.model.versions import VersionRequest
from sweep.model.warnings import add_note, warn, warn_no_speedup
from sweep.paths import PACKAGE
from sweep.taskfile.tracking.fingerprints import Dependency, DependencyKind, read_entry

MAX_ROUNDS, MIN_ROUNDS = 8, 3
TIME_PER_SIDE_S = 1.5
SHARE_OF_TIMEOUT = 0.5  # no round starts after this, even if there are too few
_MAIN = "from sweep.worker.side_process_main import main; main()"
_EXCLUSIVE = (
    "the versions need a process each, and this GPU admits only one; "
    "set its compute mode to DEFAULT, or start MPS"
)


class _SideProcess:
    """A child process that serves one version of a task."""

    def __init__(self, arguments: tuple[object, ...], environment: dict[str, str]) -> None:
        command, pipe = [sys.executable, "-P", "-c", _MAIN], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, process_group=0)
        self._send(arguments)

    def measure(self, job: JobRequest, gpu_processes: int) -> JobResponse:
        """Run a job in the process. If that crashes or hangs, so do all the job's points."""
        assert self._process.stdout
        timeout = job["points"][0]["timeout"] * len(job["points"])
        self._send((job, gpu_processes))
        failure = unmeasured(
            Status.TIMEOUT, f"no result within {timeout:g} s; raise timeout, or fix the hang"
        )
        if wait([self._process.stdout.fileno()], timeout):
            with suppress(EOFError, pickle.UnpicklingError):
                response: JobResponse = pickle.load(self._process.stdout)
                return response
            failure = unmeasured(Status.CRASHED, _describe_exit(self._process.wait()))
        return make_response([failure] * len(job["points"]), context_broken=True)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError), self._process:  # closes its pipes and waits for it
            pass

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()


class SideProcesses:
    """A worker's child processes, one for each task of the current job. They last while later jobs need them."""

    def __init__(
        self, backend: Backend, scratch: Path, on_driver_host: bool, make_room: Callable[[], None]
    ) -> None:
        """`make_room` frees the worker's own GPU memory."""
        self._backend = backend
        self._scratch = scratch
        self._on_driver_host = on_driver_host
        self._make_room = make_room
        self._processes: dict[str, _SideProcess] = {}
        self._printed = ""

    def close(self, keep: Sequence[str] = ()) -> None:
        """End all processes, except those of these tasks."""
        for task in self._processes.keys() - keep:
            self._processes.pop(task).kill()

    def measure(self, job: JobRequest) -> JobResponse:
        """Measure a job. The processes are replaced here when they break, so the worker's own stays usable."""
        points = job["points"]
        if (monitor := self._backend.monitor) and not monitor.admits_other_processes():
            return make_response([unmeasured(Status.ERROR, _EXCLUSIVE) for _ in points])
        self.close(keep=[point["task"] for point in points])
        self._make_room()
        self._printed = ""
        for point in points:  # so that they start at the same time
            self._process(point)
        if len({point["task"] for point in points}) == 1:
            whole = self._run(job)
            return make_response(whole["outcomes"], self._printed)
        started_at, began = clock.now(), clock.perf_counter()
        turns = self._take_turns(job)
        outcomes = [_representative(own) for own in turns]
        for outcome in outcomes:
            outcome["row"] |= {"started_at": started_at, "elapsed_s": clock.perf_counter() - began}
        if (baseline := job["baseline"]) is not None:
            used = _as_absolute(outcomes[baseline]["row"].get("used", ()), points[baseline])
            for outcome, own in zip(outcomes, turns, strict=True):
                if own is not turns[baseline] and outcome["row"]["status"] == Status.OK:
                    _add_speedup(outcome, own, outcomes[baseline], turns[baseline])
                    outcome["row"]["used"] = sorted({*outcome["row"]["used"], *used})
        return make_response(outcomes, self._printed)

    def _take_turns(self, job: JobRequest) -> list[list[Outcome]]:
        """Measure the sides in rounds until there are enough or one is not ok. Return each side's outcomes."""
        lone = job.copy()
        lone["baseline"], lone["slow_above_s"] = None, None
        turns: list[list[Outcome]] = [[] for _ in job["points"]]
        sides = list(zip(job["points"], turns, strict=True))
        deadline = clock.perf_counter() + SHARE_OF_TIMEOUT * job["points"][0]["timeout"] * len(sides)
        enough_at = deadline
        for turn in range(2 * MAX_ROUNDS):
            rounds, is_mid_round = divmod(turn, 2)
            now = clock.perf_counter()
            if turn and (now > deadline or (not is_mid_round and rounds >= MIN_ROUNDS and now > enough_at)):
                break
            if turn == 1:  # the first turn also imports and compiles, so it does not count
                enough_at = now + TIME_PER_SIDE_S * len(sides)
            for point, outcomes in sides[:: -1 if is_mid_round else 1]:
                lone["points"] = [point]
                outcomes += self._run(lone)["outcomes"]
            lone["checked_runs"] = 0
            if any(outcomes[-1]["row"]["status"] != Status.OK for outcomes in turns):
                break
        return turns

    def _run(self, job: JobRequest) -> JobResponse:
        """Run a job of one task in that task's process, and end the process if it is no longer clean."""
        point, request = job["points"][0], job.copy()
        request["precompile_points"] = []
        response = self._process(point).measure(request, 1 + len(self._processes))
        if response["printed"] not in self._printed:
            self._printed += response["printed"]
        if response["context_broken"] or response["leak"]:
            self._processes.pop(point["task"]).kill()
        return response

    def _process(self, point: PointRequest) -> _SideProcess:
        """Return the process of the point's task, and start it if there is none."""
        if point["task"] not in self._processes:
            arguments: tuple[object, ...] = (self._backend.kind, {}, self._scratch, self._on_driver_host)
            self._processes[point["task"]] = _SideProcess(arguments, self._environment(point["version"]))
        return self._processes[point["task"]]

    def _environment(self, version: VersionRequest) -> dict[str, str]:
        """Return a side's environment, in which paths into the other checkout lead into the side's own tree."""
        top, other = Path(version["top"]), Path(version["other_top"])

        def moved(text: str) -> str:
            path = Path(os.path.realpath(text)) if os.path.isabs(text) else top
            is_own = path.is_relative_to(top) and (
                top.is_relative_to(other) or not path.is_relative_to(other)
            )
            if is_own or not path.is_relative_to(other) or path.is_relative_to(sys.prefix):
                return text
            return str(own) if os.path.exists(own := top / path.relative_to(other)) else text

        def moved_list(text: str) -> str:
            return os.pathsep.join(map(moved, text.split(os.pathsep)))

        environment = {
            name: value if "CACHE" in name else moved_list(value) for name, value in os.environ.items()
        }
        # PyTorch builds an extension in a folder that only has the extension's name.
        extensions = self._scratch if version["is_commit"] else cache_folder()
        environment["TORCH_EXTENSIONS_DIR"] = str(extensions / f"extensions-{short_hash(version['top'])}")
        if version["needs_own_cupy_cache"]:
            environment["CUPY_CACHE_DIR"] = str(self._scratch / f"cupy-{short_hash(version['top'])}")
        folders = [str(PACKAGE.parent), *map(moved, filter(None, sys.path))]
        return environment | {"PYTHONPATH": os.pathsep.join(folders)}


def unmeasured(status: str, message: str) -> Outcome:
    """Build the outcome of a point that ended without a measurement."""
    row = {"status": str(status), "message": message, "started_at": clock.now(), "elapsed_s": 0.0}
    return Outcome(row=row, metrics={})


def make_response(outcomes: list[Outcome], printed: str = "", context_broken: bool = False) -> JobResponse:
    """Build the response to a job that did not run in this process."""
    return JobResponse(
        outcomes=outcomes,
        printed=printed,
        context_broken=context_broken,
        out_of_memory=None,
        leak=None,
        precompile_count=0,
    )


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"its process was killed by {signal.Signals(-status).name}"
    return f"its process exited with status {status}"


def _representative(outcomes: list[Outcome]) -> Outcome:
    """Return a side's last outcome if that is not ok, and otherwise the one with the median time."""
    if outcomes[-1]["row"]["status"] != Status.OK:
        return outcomes[-1]
    chosen = sorted(outcomes, key=lambda outcome: outcome["row"]["median_s"])[len(outcomes) // 2]
    if "sources" in outcomes[-1]:
        chosen["sources"] = outcomes[-1]["sources"]
    return chosen


def _add_speedup(
    outcome: Outcome, turns: list[Outcome], baseline: Outcome, baseline_turns: list[Outcome]
) -> None:
    """Add the speed-up over the baseline to a side's row, or say why it has none."""
    row = outcome["row"]
    if baseline["row"]["status"] != Status.OK:
        warn_no_speedup(row, baseline["row"])
        return
    if row["timer"] != baseline["row"]["timer"]:
        timers = f"{row['timer']} and {baseline['row']['timer']}"
        warn(row, "unpaired", f"no speed-up: the sides were timed by {timers}; set timer=trace or timer=wall")
        return
    row |= process_speedup([one["row"] for one in turns], [one["row"] for one in baseline_turns])
    row |= {"baseline_s": baseline["row"]["median_s"], "stop_reason": "paired"}
    add_note(row, "the sides ran in separate processes")
    copy_baseline_warnings(row, baseline["row"])


def _as_absolute(used: Sequence[str], point: PointRequest) -> list[str]:
    """Give the files in a side's column `used` absolute paths, so that another side's row can list them."""
    bundle = point["version"]["bundle"]
    folders = {
        DependencyKind.IN_TASK_FOLDER: os.path.dirname(bundle["entry"]),
        DependencyKind.IN_CWD: bundle["cwd"],
    }
    return [
        Dependency(DependencyKind.FILE, os.path.abspath(os.path.join(folders[kind], name))).entry(state)
        if kind in folders
        else Dependency(kind, name).entry(state)
        for (kind, name), state in filter(None, map(read_entry, used))
        if kind != DependencyKind.VARIABLE  # its value may have been moved into the side's tree
    ]
