"""One point of a job on a worker: its task, the process options that the task sets, and its metrics."""

import gc
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sweep.api.case import Case
from sweep.api.task import Task
from sweep.clock import clock
from sweep.device.api import Device
from sweep.device.backend import Backend
from sweep.device.frameworks.base import PointState
from sweep.device.memory.input_cache import InputCache
from sweep.measure.side import Side
from sweep.measure.stop import make_stop_rule
from sweep.measure.timer_choice import FailedCaptureError
from sweep.model.columns import RESERVED_NAMES, Row
from sweep.model.messages import PointRequest
from sweep.model.versions import VersionRequest
from sweep.process_options.option import ENVIRONMENT
from sweep.process_options.tracker import OptionValues, ProcessOptions
from sweep.taskfile.loading.bundle import Bundle
from sweep.worker.output_capture import truncate
from sweep.worker.point_thread import PointThread
from sweep.worker.worker_task import WorkerTask


class WorkerContext:
    """A worker's device, input cache and tasks. One task at a time is active, with its process options applied."""

    def __init__(
        self,
        backend: Backend,
        process_options: ProcessOptions,
        cache: InputCache,
        bundles: Mapping[str, Bundle],
        scratch: Path,
        on_driver_host: bool,
    ) -> None:
        self.backend = backend
        self._process_options = process_options
        self.cache = cache
        self.tasks: dict[str, WorkerTask] = {}
        self.axis_names: set[str] = set()
        self.on_activate: Callable[[int], None] | None = None
        # The options that a task's module sets on import apply to that task's points only.
        self.import_options: dict[str, OptionValues] = {}
        self._location = (scratch, on_driver_host)
        self._versions: set[str] = set()  # the tasks that came with a job
        for name, bundle in bundles.items():
            self._import_task(name, bundle)
        self.kept_case: Any = None  # set up once for all the configs of its autotuned kernels
        self._open_task = ExitStack()
        self._task_name: str | None = None
        self._options: OptionValues = {}

    def import_version(self, name: str, version: VersionRequest) -> None:
        """Import a version of a task, which came with a job, as the task `name`."""
        self._import_task(name, version["bundle"], version)
        self._versions.add(name)

    def unload_versions(self, keep: Collection[str]) -> bool:
        """Unload all versions but these, and return whether there were any."""
        unloaded = self._versions.difference(keep)
        for name in unloaded:
            del self.tasks[name], self.import_options[name]
        self._versions -= unloaded
        return bool(unloaded)

    def _import_task(self, name: str, bundle: Bundle, version: VersionRequest | None = None) -> None:
        try:
            commit_folder = version["top"] if version and version["is_commit"] else None
            self.tasks[name] = WorkerTask(bundle, *self._location, commit_folder)
            self.import_options[name] = self._process_options.changes()
        finally:
            self._process_options.apply({})
        if task := self.tasks[name].choose_task(is_named=not version or version["is_named"]):
            self.axis_names.update(task.axes)

    @property
    def task_variables(self) -> set[bytes]:
        """The environment variables that the tasks' modules set."""
        return {name for changes in self.import_options.values() for name in changes.get(ENVIRONMENT, ())}

    def activate_task(self, name: str, options: OptionValues) -> Task:
        """Activate the named task with those process options, until another task is activated."""
        if name != self._task_name:
            self._open_task.close()
            self._task_name = None
            self._task = self._open_task.enter_context(self.tasks[name].active())
            self._task_name = name
        if options != self._options:
            self._process_options.apply(options)
            self._options = options
        return self._task

    def read_options(self) -> OptionValues:
        """Return the process options that now differ from their defaults, and record them as applied."""
        self._options = self._process_options.changes()
        return self._options

    def reset_options(self) -> None:
        """Record that the process options have been reset to their defaults."""
        self._options = {}

    def deactivate_task(self) -> None:
        self._open_task.close()
        self._task_name = None
        self.backend.frameworks.activate_point(None)

    def drop_kept_case(self) -> None:
        """Free the kept case, if there is one."""
        if self.kept_case:
            self.kept_case.close()
            self.kept_case = None
            gc.collect()
            self.backend.frameworks.reset_compiler()
            self.backend.release_memory()


class PointError(Exception):
    """The code of `point_run` raised the exception that is this one's cause."""

    def __init__(self, point_run: "PointRun") -> None:
        self.point_run = point_run


class PointRun(Side):
    """A side whose cases come from a task, and whose code runs under that task's process options."""

    may_use_thread = True  # False where the task's own convolutions are not timed

    def __init__(self, request: PointRequest, context: WorkerContext, index: int = 0) -> None:
        """`index` is its position among the points of its job."""
        super().__init__(
            self._call_task,
            context.backend,
            make_stop_rule(request["stop"]),
            request["timer"],
            request["verify"],
            request["energy_time"],
            context.cache,
        )
        self.request = request
        self.name = request["task"]
        self.metrics: Row = {}
        self.longest_set_up_s = 0.0
        self._index = index
        self._context = context
        self._framework_state: PointState = {}
        self._thread: PointThread | None = None

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this point's task the active one, and wrap an exception from its code in PointError."""
        if self._context.on_activate:
            self._context.on_activate(self._index)
        try:
            with super().activate():
                self._task = self._context.activate_task(self.name, self._options)
                self.backend.frameworks.activate_point(self._framework_state)
                yield
        except (KeyboardInterrupt, FailedCaptureError, PointError):
            raise
        except BaseException as error:
            if type(error).__name__ == "BdbQuit":  # the user has left the debugger
                raise KeyboardInterrupt from None
            raise PointError(self) from error  # for a task's sys.exit() too

    def set_up(self) -> None:
        """Make and begin a case, on a thread of this point's own if a framework needs that."""
        if not self._needs_thread():
            with self._setting_up():
                self._begin_case()
            if not self._needs_thread():
                return
            self.reset()  # this set-up showed the need, and may have used what earlier points left
            gc.collect()
        self._thread = self._thread or PointThread(self.backend)
        self.measurement.call = self._thread.call
        self._thread.call(self._set_up_on_thread)

    def reset(self) -> None:
        super().reset()
        if self._thread:
            self._thread.close()
            self._thread = None

    def _needs_thread(self) -> bool:
        return self.may_use_thread and self.backend.frameworks.needs_point_threads()

    def _set_up_on_thread(self) -> None:
        self._context.read_options()  # some options have a value for each thread
        with self._setting_up():
            self._begin_case()

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        """Surround a set-up, and record what the task used, which options it set and how long it took."""
        context, axes = self._context, self.request["axes"]
        self._options = context.import_options[self.name]
        with self.activate(), context.tasks[self.name].tracking_usage(axes.values()):
            # Points that agree on this find the same data in the cache.
            self.cache_identity = (self.name, *(axes[axis] for axis in self._task.shares))
            began = clock.perf_counter()
            try:
                yield
            finally:
                self._options = context.read_options()
                self.longest_set_up_s = max(self.longest_set_up_s, clock.perf_counter() - began)

    def finish(self, row: Row) -> None:
        """Store the row, and read the metrics of the current case."""
        with self.activate(), self._context.tasks[self.name].tracking_usage():
            case, axis_names = self.measurement.case, self._context.axis_names
            self.metrics = self.measurement.call(lambda: _metrics(case, axis_names))
        self.row = row

    def _call_task(self) -> Case:
        task, request = self._task, self.request
        arguments = {axis: task.axes[axis].argument(value) for axis, value in request["axes"].items()}
        case = task(Device(self.backend, self._context.cache, self.name, request["seed"]), **arguments)
        if not isinstance(case, Case):
            raise TypeError(f"the task returned {type(case).__name__}; return sweep.Case(run=...)")
        self._track_first_measure(case)
        return case

    def _track_first_measure(self, case: Case) -> None:
        """Track what the first call of `case.measure` uses, since unlike `run` it is not called during set-up."""
        if not (measure := case.measure):
            return
        tracking_usage = self._context.tasks[self.name].tracking_usage

        def first(runs: int) -> float:
            case.measure = measure
            with tracking_usage() as events:
                seconds = measure(runs)
            if not events:
                return seconds
            self.measurement.timer.reset()
            return measure(runs)  # tracking those events was part of the first time

        case.measure = first


def _metrics(case: Case, axis_names: Collection[str]) -> Row:
    """Return the case's metrics as plain values, and reject a name that an axis or a column has."""
    metrics = {}
    for name, value in ((case.metrics() if callable(case.metrics) else case.metrics) or {}).items():
        if name in RESERVED_NAMES or name in axis_names or not str(name).isidentifier():
            raise ValueError(f"a metric cannot be named {name!r}; use a word that no axis or column has")
        metrics[name] = _plain_value(name, value)
    return metrics


def _plain_value(name: str, value: Any) -> Any:
    """Convert a metric's value to a Python bool, int, float, string or None."""
    is_one_number = getattr(value, "size", None) == 1 or getattr(value, "shape", None) in ((), (1,))
    if isinstance(value, np.generic) or is_one_number:
        value = value.item()
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return float(value) if kind is int and abs(value) >= 2**63 else kind(value)
    if value is None or isinstance(value, str):
        return value and truncate(str(value))
    raise TypeError(f"the metric '{name}' is a {type(value).__name__}; give a number or text")
