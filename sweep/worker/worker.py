"""One device, serving points one at a time. What goes in and comes out is plain data."""

import gc
import io
import math
import socket
import time
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from sweep.api.case import Case, Skip
from sweep.device.api import Device
from sweep.device.backend import Backend
from sweep.device.cache import InputCache
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.measurement import Measurement, SpoiledCaseError
from sweep.measure.stop import make_rule
from sweep.model.columns import RESERVED_NAMES, Row
from sweep.model.messages import Answer, Outcome, PointRequest, Request
from sweep.model.numbers import format_bytes
from sweep.taskfile.bundle import Bundle
from sweep.worker.failure import describe_failure
from sweep.worker.gpu_lock import hold_gpu
from sweep.worker.task_copy import TaskCopy

CACHE_SHARE_OF_MEMORY, MOST_CACHE_BYTES = 0.25, 8 * 2**30
COOLS_DOWN_IN_S = 0.1
LONGEST_TEXT = 8000


def make_backend(kind: str) -> Backend:
    if kind == "cpu":
        return Backend()
    from sweep.device.cuda import CudaBackend

    return CudaBackend()


class Worker:
    def __init__(
        self,
        kind: str,
        bundles: Mapping[str, Bundle],
        scratch: Path,
        beside_driver: bool,
        is_inline: bool = False,
    ) -> None:
        """Identify the card without opening it, so that the driver can still turn it down."""
        self._backend = make_backend(kind)
        self.identity = {**self._backend.identity(), "host": socket.gethostname()}
        self._sources = (bundles, scratch, beside_driver)
        memory = self._backend.properties.memory_bytes
        self._cache = InputCache(min(int(CACHE_SHARE_OF_MEMORY * memory), MOST_CACHE_BYTES))
        self._repeat = 0
        self._last_timed = ("", -math.inf)  # the task, and when

    def open(self) -> None:
        if uuid := self.identity.get("gpu_uuid"):
            hold_gpu(uuid)
        self._backend.open()
        bundles, scratch, beside_driver = self._sources
        self._tasks = {name: TaskCopy(bundle, scratch, beside_driver) for name, bundle in bundles.items()}
        self._axis_names: set[str] = set()
        for copy in self._tasks.values():
            with copy.active() as task:
                self._axis_names.update(task.axes)
        gc.freeze()  # so that the collection after each point looks only at that point's objects

    def close(self) -> None:
        gc.unfreeze()

    def measure(self, job: Request) -> Answer:
        request = job["points"][0]
        started_at, began = datetime.now(UTC), time.perf_counter()
        if job["repeat"] != self._repeat:  # a repeat is worth little on the same allocations
            self._repeat = job["repeat"]
            self._cache.clear()
            self._backend.release_memory()
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
            row = self._outcome(request)
        poisoned = self._clean_up(row)
        if row.get("message"):
            row["message"] = _bounded(self._tasks[request["task"]].with_original_paths(row["message"]))
        row |= {"started_at": started_at, "elapsed_s": time.perf_counter() - began}
        metrics = row.pop("metrics", {})
        return Answer(
            outcomes=[Outcome(row=row, metrics=metrics)],
            printed=_bounded(printed.getvalue()),
            poisoned=poisoned,
            leftover=None,
            wants_ahead=0,
        )

    def _outcome(self, request: PointRequest) -> Row:
        had_inputs = bool(self._cache)
        try:
            return self._timed(request)
        except Skip as reason:
            return {"status": "skipped", "message": str(reason)}
        except WrongOutputError as difference:
            return {"status": "wrong", "message": str(difference)}
        except MemoryError as error:
            message = describe_failure(error)
        except BaseException as error:  # a task's sys.exit() too
            return {"status": "error", "message": describe_failure(error)}
        self._cache.clear()
        gc.collect()
        if had_inputs:  # those kept from other points may be what took the room
            return self._outcome(request)
        return {"status": "error", "message": f"{message} [{format_bytes(self._backend.free_bytes())} free]"}

    def _timed(self, request: PointRequest) -> Row:
        try:
            return self._set_up_and_time(request, None)
        except SpoiledCaseError as spoiled:
            fallback = str(spoiled)
        gc.collect()  # the first case's memory
        return self._set_up_and_time(request, fallback)

    def _set_up_and_time(self, request: PointRequest, fallback: str | None) -> Row:
        name = request["task"]
        with self._tasks[name].active() as task:
            arguments = {axis: task.axes[axis].argument(value) for axis, value in request["axes"].items()}
            case = task(Device(self._backend, self._cache, name, request["seed"]), **arguments)
            if not isinstance(case, Case):
                raise TypeError(f"the task returned {type(case).__name__}; return sweep.Case(run=...)")
            last_task, last_time = self._last_timed
            was_busy = self._backend.kind == "cuda" and last_task == name
            was_busy &= time.monotonic() - last_time < COOLS_DOWN_IN_S
            measurement = Measurement(case, self._backend, request["verify"], fallback=fallback)
            row = measurement.take(request["timer"], make_rule(request["stop"]), was_busy)
            self._last_timed = (name, time.monotonic())
            return row | {"metrics": self._metrics(case)}

    def _metrics(self, case: Case) -> Row:
        metrics = {}
        for name, value in ((case.metrics() if callable(case.metrics) else case.metrics) or {}).items():
            if name in RESERVED_NAMES or name in self._axis_names or not str(name).isidentifier():
                raise ValueError(f"a metric cannot be named {name!r}; use a word that no axis or column has")
            metrics[name] = _plain(name, value)
        return metrics

    def _clean_up(self, row: Row) -> bool:
        """Returns whether the CUDA context is beyond use."""
        if row["status"] in ("wrong", "error"):
            self._cache.clear()  # a faulty kernel may have written into the shared inputs
        gc.collect()
        try:
            self._backend.synchronize()
            self._backend.release_memory()
        except Exception as error:
            if row["status"] != "error":
                row.clear()
                row |= {"status": "error", "message": describe_failure(error)}
            return True
        return False


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.generic) or getattr(value, "size", None) == 1:
        value = value.item()
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return float(value) if kind is int and abs(value) >= 2**63 else kind(value)
    if value is None or isinstance(value, str):
        return value and _bounded(str(value))
    raise TypeError(f"the metric '{name}' is a {type(value).__name__}; give a number or text")


def _bounded(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 2]}\n[...]\n{text[-LONGEST_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
