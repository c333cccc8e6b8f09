"""Run jobs whose points come from several versions of a task, so that each side runs its own tree's code."""

import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from sweep.api.axes import REQUIRED
from sweep.api.task import Task
from sweep.model.messages import JobRequest, JobResponse, Outcome, PointRequest, warn_unpaired
from sweep.model.point import Value
from sweep.model.status import ABSENT, FAILED_STATUSES, Status
from sweep.model.versions import PROCESS_WIDE, VersionRequest
from sweep.taskfile.loading.bundle import Bundle
from sweep.taskfile.loading.importer import has_library_imported_helper
from sweep.worker.failure import describe_failure
from sweep.worker.side_processes import SideProcesses, make_response, unmeasured

_HAVE_OPERATOR_REGISTRIES = ("torch", "jax")


class AbsentError(Exception):
    """The task, or this point of it, does not exist in a version."""


class VersionRunner:
    """Times versions in the worker's process where they stay apart there, and in separate processes otherwise."""

    def __init__(
        self,
        load: Callable[[str, VersionRequest], Task | None],
        keep_only: Callable[[Collection[str]], None],
        measure_here: Callable[[JobRequest], JobResponse],
        processes: SideProcesses | None,
    ) -> None:
        """`load` imports a version and returns its task, if any, and `keep_only` unloads all other versions.

        `processes` is None in a process that already serves one side.
        """
        self._load = load
        self._keep_only = keep_only
        self._measure_here = measure_here
        self._processes = processes
        self._tops: set[str] = set()  # of the trees that this process has imported from
        self._were_mixed: set[str] = set()  # the tasks whose versions did not stay apart in this process
        self._fail_apart: set[str] = set()  # the versions that have failed in a process of their own too
        self._bundles: dict[str, Bundle] = {}  # of the last job

    def measure(self, job: JobRequest) -> JobResponse:
        """Measure a job whose points all have a version."""
        for point in job["points"]:
            point["version"]["bundle"] = point["version"]["bundle"] or self._bundles[point["task"]]
        self._bundles = {point["task"]: point["version"]["bundle"] for point in job["points"]}
        response = self._measure(job)
        outcomes, index = response["outcomes"], job["baseline"]
        baseline_sources = [] if index is None else outcomes[index].get("sources", [])[:1]
        for outcome in outcomes:
            if "sources" in outcome:
                outcome["sources"] = [outcome["sources"][0], *baseline_sources]
        return response

    def _measure(self, job: JobRequest) -> JobResponse:
        if not self._processes:
            return self._measure_in_process(job)
        if any(map(self._needs_own_process, job["points"])):
            return self._processes.measure(job)
        self._processes.close()
        response = self._measure_in_process(job)
        has_foreign_code = has_library_imported_helper() or any(
            map(self._has_foreign_code, job["points"], response["outcomes"])
        )
        # One version may have made another fail, as by registering an operator of the same name.
        may_clash = len(self._tops) > 1 and not sys.modules.keys().isdisjoint(_HAVE_OPERATOR_REGISTRIES)
        doubted = _failed(job, response) - self._fail_apart if may_clash else set()
        if response["context_broken"] or not (has_foreign_code or doubted):
            return response
        leak, response = response["leak"], self._processes.measure(job)
        response["leak"] = leak
        self._fail_apart |= _failed(job, response)
        if has_foreign_code or doubted - self._fail_apart:
            self._were_mixed.update(point["version"]["bundle"]["attribute"] for point in job["points"])
        return response

    def _needs_own_process(self, point: PointRequest) -> bool:
        version = point["version"]
        return version["needs_own_process"] or version["bundle"]["attribute"] in self._were_mixed

    def _measure_in_process(self, job: JobRequest) -> JobResponse:
        """Import the job's versions, and measure the points that exist in them."""
        self._keep_only(self._bundles)
        ready: dict[int, PointRequest] = {}
        outcomes: dict[int, Outcome] = {}
        for index, point in enumerate(job["points"]):
            try:
                ready[index] = self._prepare(point)
            except AbsentError as absence:
                outcomes[index] = unmeasured(ABSENT, str(absence))
            except (Exception, SystemExit) as error:
                outcomes[index] = unmeasured(Status.ERROR, describe_failure(error))
        baseline, indices = job["baseline"], list(ready)
        if not ready or (outcomes and indices == [baseline]):
            unneeded = {index: unmeasured(Status.SKIPPED, "its pair has no other point") for index in ready}
            return make_response([outcome for _, outcome in sorted((outcomes | unneeded).items())])
        request = job.copy()
        request["points"] = list(ready.values())
        request["baseline"] = indices.index(baseline) if baseline in indices else None
        request["precompile_points"] = [] if outcomes else self._prepare_upcoming(job["precompile_points"])
        response = self._measure_here(request)
        if baseline is not None and baseline in outcomes:
            warn_unpaired(response["outcomes"], outcomes[baseline]["row"])
        if response["out_of_memory"] is not None:
            response["out_of_memory"] = indices[response["out_of_memory"]]
        outcomes |= zip(indices, response["outcomes"], strict=True)
        response["outcomes"] = [outcomes[index] for index in sorted(outcomes)]
        return response

    def _prepare_upcoming(self, points: list[PointRequest]) -> list[PointRequest]:
        """Prepare the upcoming points, up to the first that the job's own versions do not have."""
        prepared = []
        with suppress(AbsentError, ValueError):
            for point in takewhile(lambda point: point["task"] in self._bundles, points):
                point["version"]["bundle"] = self._bundles[point["task"]]
                prepared.append(self._prepare(point))
        return prepared

    def _prepare(self, point: PointRequest) -> PointRequest:
        """Import a point's version, and return the point with the axes that the task has in that version."""
        version, bundle = point["version"], point["version"]["bundle"]
        if not bundle["files"]:
            raise AbsentError(f"{version['name']} has no {os.path.relpath(bundle['entry'], version['top'])}")
        self._tops.add(version["top"])
        if not (task := self._load(point["task"], version)):
            raise AbsentError(f"{version['name']} has no task {bundle['attribute']}")
        prepared = point.copy()
        prepared["axes"] = _own_axes(task, point["axes"], version)
        return prepared

    def _has_foreign_code(self, point: PointRequest, outcome: Outcome) -> bool:
        """Return whether a side turned out to need its own process, which the driver could not foresee.

        It does if it ran a program while two trees are compared. It also does if it used a file outside its
        bundle that is another tree's, is a shared library, or seems to load one or to register an operator.
        """
        version = point["version"]
        tops = sorted({*self._tops, version["other_top"]}, key=len, reverse=True)  # a tree may lie in another
        for sources in outcome.get("sources", ()):
            # A child process inherits PATH and PYTHONPATH, and only a side's own process has them moved.
            if sources["has_run_programs"] and version["top"] != version["other_top"]:
                return True
            for path in map(Path, set(sources["files"]).difference(version["bundle"]["files"])):
                owner = next(filter(path.resolve().is_relative_to, tops), version["top"])
                if owner != version["top"] or ".so" in path.suffixes:
                    return True
                if path.suffix == ".py" and path.is_file() and PROCESS_WIDE.search(path.read_bytes()):
                    return True
        return False


def _failed(job: JobRequest, response: JobResponse) -> set[str]:
    """Return the versions that have a failed point in a job."""
    rows = zip(job["points"], response["outcomes"], strict=True)
    return {point["task"] for point, outcome in rows if outcome["row"]["status"] in FAILED_STATUSES}


def _own_axes(task: Task, values: dict[str, Value], version: VersionRequest) -> dict[str, Value]:
    """Convert a point's values to those of the task in one version. Raise AbsentError if it has no such point."""
    for name, value in values.items():
        if name not in task.axes and version["is_commit"] and version["defaults"].get(name, value) != value:
            raise AbsentError(f"{version['name']} has no axis {name}")
    own = {}
    for name, axis in task.axes.items():
        if (value := values.get(name, axis.default)) is REQUIRED:
            raise ValueError(
                f"in {version['name']}, the task needs a value for {name}, which it no longer has"
            )
        try:
            own[name] = axis.read(value)
        except ValueError as error:
            raise AbsentError(f"{version['name']} has no {name}={value}") from error
    return own
