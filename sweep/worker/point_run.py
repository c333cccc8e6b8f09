"""One point of a job on a worker: its task, the process's settings as that task wants them, and its outcome."""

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
from sweep.device.memory.input_cache import InputCache
from sweep.measure.check.case_checks import CaseChecks
from sweep.measure.measurement import Measurement
from sweep.measure.stop import make_stop_rule
from sweep.measure.timer_choice import Fallback
from sweep.model.columns import RESERVED_NAMES, Row
from sweep.model.messages import PointRequest
from sweep.process_options.option import ENVIRONMENT
from sweep.process_options.tracker import OptionValues, ProcessOptions
from sweep.taskfile.loading.bundle import Bundle
from sweep.worker.output_capture import truncate
from sweep.worker.worker_task import WorkerTask


class WorkerContext:
    """A worker's device, its cache and its tasks, of which one at a time has the process as it wants it."""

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
        # What a task's module sets as it is imported holds for that task's points, and for no others.
        self.import_options: dict[str, OptionValues] = {}
        for name, bundle in bundles.items():
            self.tasks[name] = WorkerTask(bundle, scratch, on_driver_host)
            with self.tasks[name].active() as task:
                self.axis_names.update(task.axes)
            self.import_options[name] = process_options.changes()
            process_options.apply({})
        self._open_task = ExitStack()
        self._task_name: str | None = None
        self._options: OptionValues = {}

    @property
    def task_variables(self) -> set[bytes]:
        """The environment variables that the tasks' modules set."""
        return {name for changes in self.import_options.values() for name in changes.get(ENVIRONMENT, ())}

    def activate_task(self, name: str, options: OptionValues) -> Task:
        """Make that task the active one, under those settings. It stays so until another enters."""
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
        self._options = self._process_options.changes()
        return self._options

    def reset_options(self) -> None:
        """Hear that the settings are back at their base."""
        self._options = {}

    def deactivate_task(self) -> None:
        self._open_task.close()
        self._task_name = None


class PointError(Exception):
    """Its cause was raised in this entrant's turn."""

    def __init__(self, point_run: "PointRun") -> None:
        self.point_run = point_run


class PointRun:
    def __init__(self, request: PointRequest, context: WorkerContext, place: int = 0) -> None:
        """`place` is its index among the points of its job."""
        self.request = request
        self._place = place
        self.name = request["task"]
        self.row: Row | None = None
        self.metrics: Row = {}
        self.longest_set_up_s = 0.0
        self._context = context
        self.reset(None)

    def reset(self, fallback: Fallback | None) -> None:
        """Forget its case and its samples."""
        request = self.request
        rule = make_stop_rule(request["stop"])
        self.measurement = Measurement(
            self._context.backend, request["timer"], rule, request["verify"], request["energy_time"]
        )
        self.measurement.fallback = fallback

    @contextmanager
    def activate(self) -> Iterator[Task]:
        if self._context.on_activate:
            self._context.on_activate(self._place)
        try:
            yield self._context.activate_task(self.name, self._options)
        except (KeyboardInterrupt, PointError):
            raise
        except BaseException as error:
            if type(error).__name__ == "BdbQuit":  # the user has left the debugger
                raise KeyboardInterrupt from None
            raise PointError(self) from error  # for a task's sys.exit() too

    def set_up(self) -> None:
        context, request = self._context, self.request
        self._options = context.import_options[self.name]
        with self.activate() as task, context.tasks[self.name].tracking_usage(request["axes"].values()):
            # Points that agree on this find the same data in the cache.
            self.cache_identity = (self.name, *(request["axes"][axis] for axis in task.shares))
            began = clock.perf_counter()
            try:
                checks = CaseChecks(context.backend, context.cache, request["verify"])
                arguments = {axis: task.axes[axis].argument(value) for axis, value in request["axes"].items()}
                with checks.setting_up():
                    case = task(
                        Device(context.backend, context.cache, self.name, request["seed"]), **arguments
                    )
                if not isinstance(case, Case):
                    raise TypeError(f"the task returned {type(case).__name__}; return sweep.Case(run=...)")
                self._watch_the_first_measure(case)
                self.measurement.begin(case, checks)
            finally:
                self._options = context.read_options()
                self.longest_set_up_s = max(self.longest_set_up_s, clock.perf_counter() - began)

    def finish(self, row: Row) -> None:
        """Keep the row, with the metrics of the present case."""
        with self.activate(), self._context.tasks[self.name].tracking_usage():
            self.metrics = _metrics(self.measurement.case, self._context.axis_names)
        self.row = row

    def _watch_the_first_measure(self, case: Case) -> None:
        """`run` is watched in its untimed first call. `measure` has none, so it is watched as it warms up."""
        if not (measure := case.measure):
            return
        watched = self._context.tasks[self.name].tracking_usage

        def first(runs: int) -> float:
            case.measure = measure
            with watched():
                return measure(runs)

        case.measure = first


def precompile(request: PointRequest, context: WorkerContext) -> bool:
    """Set a point up and run it once, for what that loads and compiles. Returns whether it went well."""
    try:
        PointRun(request | {"timer": "wall"}, context).set_up()
    except PointError:
        return False
    finally:
        context.deactivate_task()
        gc.collect()
    return True


def _metrics(case: Case, axis_names: Collection[str]) -> Row:
    metrics = {}
    for name, value in ((case.metrics() if callable(case.metrics) else case.metrics) or {}).items():
        if name in RESERVED_NAMES or name in axis_names or not str(name).isidentifier():
            raise ValueError(f"a metric cannot be named {name!r}; use a word that no axis or column has")
        metrics[name] = _plain(name, value)
    return metrics


def _plain(name: str, value: Any) -> Any:
    is_one_number = getattr(value, "size", None) == 1 or getattr(value, "shape", None) in ((), (1,))
    if isinstance(value, np.generic) or is_one_number:
        value = value.item()
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return float(value) if kind is int and abs(value) >= 2**63 else kind(value)
    if value is None or isinstance(value, str):
        return value and truncate(str(value))
    raise TypeError(f"the metric '{name}' is a {type(value).__name__}; give a number or text")
