"""A point that tries one config of an autotuned Triton kernel, or that finds the kernels of a task."""

import importlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweep.api.case import Case
from sweep.device.frameworks import triton_internals
from sweep.errors import UsageError
from sweep.measure.check.outputs import WrongOutputError
from sweep.model.autotune import AXES, CONFIG, DISCOVERY, KERNEL, KEY, SOURCE
from sweep.model.columns import Row
from sweep.model.messages import PointRequest
from sweep.model.status import Status
from sweep.model.warnings import add_note, warn
from sweep.process_options.tracker import OptionValues
from sweep.worker.point_run import PointError, PointRun, WorkerContext

if TYPE_CHECKING:
    from sweep.worker.autotune.checked_case import CheckedCase
    from sweep.worker.autotune.launches import Trial


@dataclass
class _KeptCase:
    """The case that a worker keeps for the next point of the same problem."""

    identity: tuple[object, ...]
    case: "CheckedCase"
    options: OptionValues  # the process options that its set-up left
    is_used: bool = False

    def close(self) -> None:
        self.case.close()


class AutotunePointRun(PointRun):
    """Checks a config through the task's whole run, and then times its kernel's launch alone."""

    may_use_thread = False

    def __init__(
        self, request: PointRequest, context: WorkerContext, index: int = 0, checked_runs: int = 0
    ) -> None:
        """Up to `checked_runs` further runs are checked before the timing."""
        axes = {name: value for name, value in request["axes"].items() if name not in (*AXES, DISCOVERY)}
        super().__init__(request | {"axes": axes, "verify": "off"}, context, index)
        self.is_discovery = DISCOVERY in request["axes"]
        self._tuned = {name: str(request["axes"].get(name)) for name in AXES}
        self._verifies = request["verify"] != "off"
        self._checked_runs = checked_runs
        self._check_columns: Row | None = None

    def discover(self) -> None:
        """Run the task, and give this point a row whose metric lists the launches."""
        with self._setting_up():
            discovery = self._kept().case.discover(self._verifies)
        if discovery["first_config"] != self.request["autotune"]["first_config"]:
            self._context.drop_kept_case()
        self.row, self.metrics = {"status": Status.OK}, {DISCOVERY: discovery}

    def start_compile(self) -> None:
        """Leave the compile of this point's config to the open pool."""
        with self._setting_up():
            case = self._kept().case
            case.launches.start_compile(self._trial(case))

    def finish(self, row: Row) -> None:
        columns = dict(self._check_columns or {})
        for code in columns.pop("warnings", ()):
            warn(row, code)
        if note := columns.pop("message", None):
            add_note(row, note)
        super().finish(row | columns)
        self.metrics[SOURCE] = self._source_hash

    def _call_task(self) -> Case:
        """Check the config, unless an earlier placement has, and return the case of its launch."""
        kept = self._kept()
        if self._verifies and self._check_columns is None:
            was_used, kept.is_used = kept.is_used, True
            try:
                self._check_columns = kept.case.check(self._trial(kept.case), self._checked_runs)
            except WrongOutputError:
                self._context.drop_kept_case()  # a faulty config may have written into the inputs
                if not was_used or self._checked_runs:  # a second try could miss a rare fault
                    raise
            if self._check_columns is None:  # an earlier config may be to blame
                del kept
                return self._call_task()
        trial = self._trial(kept.case)
        self._source_hash = kept.case.launches.sources[trial.target.kernel]
        return kept.case.timed_case(trial)

    @property
    def case_identity(self) -> tuple[object, ...]:
        request = self.request
        return request["task"], request["seed"], request["autotune"]["first_config"], *request["axes"].items()

    def _kept(self) -> _KeptCase:
        """Return this problem's case with its process options applied, and set it up if the worker has another."""
        context = self._context
        if context.kept_case and context.kept_case.identity == self.case_identity:
            context.activate_task(self.name, context.kept_case.options)
        else:
            context.drop_kept_case()
            importlib.import_module("triton")
            if reason := triton_internals.unsupported_version():
                raise UsageError(reason)
            from sweep.worker.autotune.checked_case import CheckedCase

            options = self.request["autotune"].copy()
            options["compiles_all"] &= self.is_discovery  # any other worker compiles only its own share
            case = CheckedCase(super()._call_task, self.backend, options)
            context.kept_case = _KeptCase(self.case_identity, case, context.read_options())
        kept: _KeptCase = context.kept_case
        return kept

    def _trial(self, case: "CheckedCase") -> "Trial":
        from sweep.worker.autotune.launches import Target, Trial

        trial = Trial(Target(self._tuned[KERNEL], self._tuned[KEY]), self._tuned[CONFIG])
        launch = case.launches.recorded.get(trial.target)
        if not launch or trial.config not in launch.configs:
            raise UsageError(
                f"this set-up of the task does not launch {trial.target.kernel} with the same key and configs as "
                "the first; make random sizes from device.seed"
            )
        return trial


def start_config_compiles(points: Sequence[PointRequest], context: WorkerContext) -> None:
    """Start the compiles of those points that use the same case as the first."""
    runs = [AutotunePointRun(one, context, index) for index, one in enumerate(points) if "autotune" in one]
    with suppress(PointError):  # measuring the point will report it
        for run in runs:
            if run.case_identity == runs[0].case_identity:
                run.start_compile()
    context.deactivate_task()
