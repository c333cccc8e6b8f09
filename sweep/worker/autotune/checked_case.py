"""A task's case that is kept between points, and the checks of each config of its autotuned kernels.

A config is checked through the whole `run`: against `expected` or `reference`, or else against what `run` gives with
the first config. If `run`'s result does not depend on the kernel, the tensors that the kernel writes are compared
instead.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from sweep.api.case import Case
from sweep.clock import clock
from sweep.device.backend import Backend
from sweep.device.frameworks.triton_launch import tensors_in
from sweep.device.memory.input_cache import InputCache
from sweep.measure.check.case_checks import CaseChecks
from sweep.measure.check.nested import copy_arrays
from sweep.measure.check.outputs import WrongOutputError
from sweep.model.autotune import AutotuneOptions, Discovery
from sweep.model.columns import Row
from sweep.model.warnings import warn
from sweep.worker.autotune.agreement import Agreement
from sweep.worker.autotune.launches import Launches, Target, Trial

CHECKED_RUNS_S = 0.1  # a finalist's further runs end after this long
MIN_CHECKED_RUNS = 5
_WHEN = "with this config"
_NEEDS_HOOK = (
    "this config is wrong without reset_to_zero or the autotuner's pre_hook, which Triton applies only when it tunes; "
    "reset those arguments before each launch"
)

# Checks a trial, with that many further runs, and returns the check's columns.
Check = Callable[[Trial, int], Row]


class CheckedCase:
    """Sets a task up, records the launches of its run, and checks trials of their configs."""

    def __init__(self, call_task: Callable[[], Case], backend: Backend, options: AutotuneOptions) -> None:
        self.launches = Launches(options)
        self._backend = backend
        self._first_config = options["first_config"]
        self._case = self.launches.call(call_task)
        self._has_answer = self._case.expected is not None or self._case.reference is not None
        self._target: Target | None = None
        self._check: Check | None = None  # only the current target's, since it may hold copies of tensors
        self._searched_case = self._case
        if reference := self._case.reference:  # computed once; only finalists are checked on fresh inputs
            self._reset()
            backend.synchronize()
            answer = copy_arrays(reference())
            self._searched_case = dataclasses.replace(self._case, reference=None, expected=answer)
        self._run(record=True)
        self._run()

    def discover(self, verify: bool) -> Discovery:
        """List the launches. With several, find defaults that pass, since a wrong default fails every trial."""
        recorded, first = self.launches.recorded, self._first_config
        if verify and self._has_answer and len(recorded) > 1:
            count = max(len(launch.configs) for launch in recorded.values())
            first = next(filter(self._passes_from, range(first, first + count)), first)
        kernels = [(*target, list(launch.configs)) for target, launch in recorded.items()]
        return Discovery(kernels=kernels, first_config=first)

    def check(self, trial: Trial, checked_runs: int) -> Row:
        """Check a trial, and return the columns that say how. Raise WrongOutputError if it fails."""
        self._select(trial.target)
        self._check = self._check or self._choose_check(trial.target)
        columns = self._check(trial, checked_runs)
        if checked_runs and self.launches.recorded[trial.target].has_hooks:
            if not _passes(self._check, trial._replace(skips_hook=True)):
                warn(columns, "weak_check", _NEEDS_HOOK)
            self._run(trial)
        return columns

    def timed_case(self, trial: Trial) -> Case:
        """Return a case whose `run` is the trial's launch alone."""
        self._select(trial.target)
        launch = self.launches.recorded[trial.target]
        config = launch.configs[trial.config]
        launch.undo()
        reset = functools.partial(launch.prepare, config) if launch.has_hooks or self._case.reset else None
        return Case(functools.partial(launch.run, config), reset=reset)

    def close(self) -> None:
        """Free the case's memory. The garbage collector may never do so, since a worker freezes objects."""
        vars(self.launches).clear()
        vars(self).clear()

    def _select(self, target: Target) -> None:
        """Select a target, after restoring the outputs of the last one, which may be this one's inputs."""
        if target != self._target:
            if self._target:
                self._launch_alone(self._default_trial(self._target))
            self._target, self._check = target, None

    def _choose_check(self, target: Target) -> Check:
        """Return the strongest check that the default config passes and a kernel that writes zeros fails."""
        launch, default = self.launches.recorded[target], self._default_trial(target)
        erasing = default._replace(erases_outputs=True)
        if self._has_answer:
            if not _passes(self._check_expected, erasing):
                return self._check_expected
            why = "the case's output does not depend on this kernel"
        else:
            why = "the case has no expected= or reference="
            check = self._agreement_check(self._results_of_run, default, "output", why)
            if _passes(check, default) and not _passes(check, erasing):
                return check
        self._run()
        check = self._agreement_check(self._launch_alone, default, "written argument", why)
        if launch.outputs() and _passes(check, default):
            return check
        cause = (
            "its results differ from run to run"
            if launch.outputs()
            else "it changes none of its arguments; if the task's set-up already launches it, remove that call"
        )

        def unverified(trial: Trial, checked_runs: int) -> Row:
            if self._has_answer:  # a config can still overwrite a right result with a wrong one
                self._check_expected(trial, checked_runs)
            return _weak_columns(False, f"not verified: {why}, and {cause}")

        return unverified

    # ---- The checks

    def _check_expected(self, trial: Trial, checked_runs: int) -> Row:
        """Check `run` as any case is checked. A finalist also gets the checks that take more runs."""
        needs_reset = self._case.reset or any(launch.persistent for launch in self.launches.recorded.values())
        run = functools.partial(self.launches.call, self._case.run, trial)
        checks = CaseChecks(self._backend, InputCache(0), "ends")
        case = self._case if checked_runs else self._searched_case
        checks.watch(dataclasses.replace(case, run=run, reset=self._reset if needs_reset else None))
        # If the kernel's outputs are unknown, they may be arrays that every run returns.
        returned = None if self.launches.recorded[trial.target].outputs() else self._run()
        for when in _run_labels(checked_runs):
            checks.poison(returned)
            returned = self._run(trial)
            checks.check_output(returned, when)
        if checked_runs or case.inputs is not None:
            checks.check_side_effects(_WHEN)
            checks.check_fresh_inputs()
            self._run(trial)  # those checks reset the case, which may have undone the kernel's inputs
        columns: Row = {}
        checks.add_columns(columns)
        return columns

    def _agreement_check(
        self, results: Callable[[Trial], list[Any]], default: Trial, noun: str, why: str
    ) -> Check:
        """Return a check that a trial gives the same `results` as the default."""
        involved = [tensor for launch in self.launches.recorded.values() for tensor in launch.tensors]
        agreement = Agreement(results(default), involved, self._case.rtol, self._case.atol)
        note = f"{why}, so the {noun}s were only compared with those of the first config, {default.config}"

        def check(trial: Trial, checked_runs: int) -> Row:
            for when in _run_labels(checked_runs):
                agreement.check(results(trial), noun, when, default.config)
            return _weak_columns(True, note)

        return check

    def _passes_from(self, first_config: int) -> bool:
        """Choose every default again from this index on, and return whether the run then passes."""
        self.launches.start_from(first_config)
        self._run()
        return _passes(self._check_expected, self._default_trial(next(iter(self.launches.recorded))))

    # ---- Running

    def _default_trial(self, target: Target) -> Trial:
        return Trial(target, self.launches.default(target))

    def _reset(self) -> None:
        self.launches.undo()
        if self._case.reset:
            self._case.reset()

    def _run(self, trial: Trial | None = None, record: bool = False) -> Any:
        """Reset the case, call its `run`, and wait for the result."""
        self._reset()
        self._backend.synchronize()
        returned = self.launches.call(self._case.run, trial, record)
        self._backend.synchronize()
        return returned

    def _results_of_run(self, trial: Trial) -> list[Any]:
        returned = self._run(trial)
        return tensors_in(returned if self._case.output is None else self._case.output)

    def _launch_alone(self, trial: Trial) -> list[Any]:
        """Repeat the trial's launch on the data that it first had, and return the tensors that it writes."""
        launch = self.launches.recorded[trial.target]
        launch.undo()
        launch.run(launch.configs[trial.config])
        self._backend.synchronize()
        return launch.outputs()


def _passes(check: Check, trial: Trial) -> bool:
    try:
        check(trial, 0)
    except WrongOutputError:
        return False
    except Exception:
        if not (trial.erases_outputs or trial.skips_hook):  # the task's own code may notice those
            raise
        return False
    return True


def _run_labels(checked_runs: int) -> Iterator[str]:
    """Yield each checked run's label for messages: the first run's, and further ones while time allows."""
    yield _WHEN
    deadline = clock.perf_counter() + CHECKED_RUNS_S
    for run in range(checked_runs):
        if run >= MIN_CHECKED_RUNS and clock.perf_counter() > deadline:
            return
        yield f"in further run {run + 1}"


def _weak_columns(is_verified: bool, note: str) -> Row:
    columns: Row = {"verified": is_verified}
    warn(columns, "weak_check", note)
    return columns
