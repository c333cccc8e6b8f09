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
from sweep.device.process_options import ENVIRONMENT, Snapshot
from sweep.measure.check.case_checks import Inspection
from sweep.measure.measurement import Measurement
from sweep.measure.stop import make_rule
from sweep.measure.timer_choice import Fallback
from sweep.model.columns import RESERVED_NAMES, Row
from sweep.model.messages import PointRequest
from sweep.taskfile.loading.bundle import Bundle
from sweep.worker.output_capture import bounded
from sweep.worker.worker_task import TaskCopy


class Stage:
    """A worker's device, its cache and its tasks, of which one at a time has the process as it wants it."""

    def __init__(
        self,
        backend: Backend,
        cache: InputCache,
        bundles: Mapping[str, Bundle],
        scratch: Path,
        beside_driver: bool,
    ) -> None:
        self.backend = backend
        self.cache = cache
        self.tasks: dict[str, TaskCopy] = {}
        self.axis_names: set[str] = set()
        self.on_turn: Callable[[int], None] | None = None
        # What a task's module sets as it is imported holds for that task's points, and for no others.
        self.set_on_import: dict[str, Snapshot] = {}
        for name, bundle in bundles.items():
            self.tasks[name] = TaskCopy(bundle, scratch, beside_driver)
            with self.tasks[name].active() as task:
                self.axis_names.update(task.axes)
            self.set_on_import[name] = backend.settings.changes()
            backend.settings.apply({})
        self._open_task = ExitStack()
        self._task_name: str | None = None
        self._settings: Snapshot = {}

    @property
    def standing_variables(self) -> set[bytes]:
        """The environment variables that the tasks' modules set."""
        return {name for changes in self.set_on_import.values() for name in changes.get(ENVIRONMENT, ())}

    def enter(self, name: str, settings: Snapshot) -> Task:
        """Make that task the active one, under those settings. It stays so until another enters."""
        if name != self._task_name:
            self._open_task.close()
            self._task_name = None
            self._task = self._open_task.enter_context(self.tasks[name].active())
            self._task_name = name
        if settings != self._settings:
            self.backend.settings.apply(settings)
            self._settings = settings
        return self._task

    def read_settings(self) -> Snapshot:
        self._settings = self.backend.settings.changes()
        return self._settings

    def forget_settings(self) -> None:
        """Hear that the settings are back at their base."""
        self._settings = {}

    def leave(self) -> None:
        self._open_task.close()
        self._task_name = None


class EntrantError(Exception):
    """Its cause was raised in this entrant's turn."""

    def __init__(self, entrant: "Entrant") -> None:
        self.entrant = entrant


class Entrant:
    def __init__(self, request: PointRequest, stage: Stage, place: int = 0) -> None:
        """`place` is its index among the points of its job."""
        self.request = request
        self._place = place
        self.name = request["task"]
        self.row: Row | None = None
        self.metrics: Row = {}
        self.longest_set_up_s = 0.0
        self._stage = stage
        self.start_over(None)

    def start_over(self, fallback: Fallback | None) -> None:
        """Forget its case and its samples."""
        request = self.request
        rule = make_rule(request["stop"])
        self.measurement = Measurement(
            self._stage.backend, request["timer"], rule, request["verify"], request["energy_time"]
        )
        self.measurement.fallback = fallback

    @contextmanager
    def turn(self) -> Iterator[Task]:
        if self._stage.on_turn:
            self._stage.on_turn(self._place)
        try:
            yield self._stage.enter(self.name, self._settings)
        except (KeyboardInterrupt, EntrantError):
            raise
        except BaseException as error:
            if type(error).__name__ == "BdbQuit":  # the user has left the debugger
                raise KeyboardInterrupt from None
            raise EntrantError(self) from error  # for a task's sys.exit() too

    def set_up(self) -> None:
        stage, request = self._stage, self.request
        self._settings = stage.set_on_import[self.name]
        with self.turn() as task, stage.tasks[self.name].watched(request["axes"].values()):
            # Points that agree on this find the same data in the cache.
            self.cache_identity = (self.name, *(request["axes"][axis] for axis in task.shares))
            began = clock.perf_counter()
            try:
                inspection = Inspection(stage.backend, stage.cache, request["verify"])
                arguments = {axis: task.axes[axis].argument(value) for axis, value in request["axes"].items()}
                with inspection.setting_up():
                    case = task(Device(stage.backend, stage.cache, self.name, request["seed"]), **arguments)
                if not isinstance(case, Case):
                    raise TypeError(f"the task returned {type(case).__name__}; return sweep.Case(run=...)")
                self._watch_the_first_measure(case)
                self.measurement.begin(case, inspection)
            finally:
                self._settings = stage.read_settings()
                self.longest_set_up_s = max(self.longest_set_up_s, clock.perf_counter() - began)

    def finish(self, row: Row) -> None:
        """Keep the row, with the metrics of the present case."""
        with self.turn(), self._stage.tasks[self.name].watched():
            self.metrics = _metrics(self.measurement.case, self._stage.axis_names)
        self.row = row

    def _watch_the_first_measure(self, case: Case) -> None:
        """`run` is watched in its untimed first call. `measure` has none, so it is watched as it warms up."""
        if not (measure := case.measure):
            return
        watched = self._stage.tasks[self.name].watched

        def first(runs: int) -> float:
            case.measure = measure
            with watched():
                return measure(runs)

        case.measure = first


def rehearse(request: PointRequest, stage: Stage) -> bool:
    """Set a point up and run it once, for what that loads and compiles. Returns whether it went well."""
    try:
        Entrant(request | {"timer": "wall"}, stage).set_up()
    except EntrantError:
        return False
    finally:
        stage.leave()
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
        return value and bounded(str(value))
    raise TypeError(f"the metric '{name}' is a {type(value).__name__}; give a number or text")
