"""Checking a kernel on fresh values of its inputs, which exposes an answer that it only remembers.

sweep cannot know which values a kernel accepts, nor which data the set-up derived from an input. So a kernel is
`wrong` only if its output keeps the old answer whichever input changes. Any other difference is a `weak_check`.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from sweep.api.case import Case
from sweep.device.backend import Backend
from sweep.device.frameworks import jax_internals
from sweep.device.memory.arrays import Access, ArrayView, is_array, is_jax_array, is_narrow_float, view_of
from sweep.errors import one_line
from sweep.measure.check.comparison import Comparison
from sweep.measure.check.fingerprints import mutable_view, views_in
from sweep.measure.check.fresh_values import CHANGES, Change, contracted, reduced
from sweep.measure.check.nested import copy_arrays, describe_path, find_leaves, reachable_data
from sweep.measure.check.outputs import OutputChecker, WrongOutputError

MIN_CHANGE = 3  # in tolerances, so that rounding cannot make a new answer pass for the old one
MIN_STALE_SHARE = 0.25  # of the elements whose reference has changed
WHEN = "on fresh inputs"


class Outcome(Enum):
    """What a run on fresh values gave."""

    RIGHT = auto()
    STALE = auto()  # the answer for the original values
    OTHER = auto()  # another answer, or an exception


class Trial(NamedTuple):
    """The outcome of one run on fresh values, and what was wrong with it."""

    outcome: Outcome
    message: str = ""


class FreshInputCheck:
    """Checks a case that has a reference function. Create it before the first run.

    `checker` holds the answer for the original values, and gets the reason if the check is inconclusive.
    """

    def __init__(self, case: Case, backend: Backend, checker: OutputChecker) -> None:
        self._case, self._backend, self._checker = case, backend, checker
        self._set_up_arrays = [
            part for part in reachable_data(case.run, backend.xp) if is_array(part, backend.xp)
        ]

    def check(self) -> None:
        """Run the case on fresh values, restore the inputs and run it again. Raises WrongOutputError."""
        self._reset()
        self._returned = self._run()
        self._reset()
        self._inputs = _changeable_inputs(self._case.inputs, self._backend.xp)
        with np.errstate(all="ignore"):
            trial = self._try(dict.fromkeys(self._inputs, contracted))
            trials = None if trial and trial.outcome is Outcome.RIGHT else self._try_each_input(trial)
        for _ in range(2):  # a run may use what the one before it saw, as delayed scaling for float8 does
            self._reset()
            self._returned = self._run()
        self._checker.check(self._returned, "after a run on fresh inputs")
        if trials is not None:
            self._judge(trials)

    def _try_each_input(self, joint_trial: Trial | None) -> dict[str, list[Trial]]:
        """Change one input at a time, and return the trials of each input that affects the reference."""
        trials: dict[str, list[Trial]] = {}
        for change in CHANGES:
            for name in self._inputs:
                # Riskier changes are made only while they may alter the verdict.
                if name in trials:
                    is_needed = change is not reduced and not _any_right(trials[name])
                else:
                    is_needed = change is contracted or not any(map(_any_right, trials.values()))
                if not is_needed:
                    continue
                is_tried = change is contracted and len(self._inputs) == 1
                if trial := joint_trial if is_tried else self._try({name: change}):
                    trials.setdefault(name, []).append(trial)
        return trials

    def _judge(self, trials: Mapping[str, list[Trial]]) -> None:
        """Raise if the run remembers its answer, and otherwise record what the trials left in doubt."""
        checker = self._checker
        failed = {name: each for name, each in trials.items() if not _any_right(each)}
        if not trials:
            checker.weak_reason = checker.weak_reason or (
                "run was not checked on fresh values, since none changed the reference's answer; "
                "list the arrays that run and reference read in inputs="
            )
        if not failed:
            return
        name, (trial, *_) = next(iter(failed.items()))
        is_stale = all(trial.outcome is Outcome.STALE for each in trials.values() for trial in each)
        if is_stale and (self._holds_answer() or not self._has_other_data(trials)):
            raise WrongOutputError(
                f"{trial.message}\nThat is the answer for the earlier values of {name}, so run remembers it. "
                "If run reads a copy of that input, list the copy in inputs= and let reference read it."
            )
        if trial.outcome is Outcome.STALE:
            reason = f"the output did not follow {name}, so run remembers it or reads data derived from it"
        else:
            reason = (
                f"run or reference failed on fresh values of {name}, which may be invalid ({trial.message})"
            )
        if len(failed) == len(trials):
            checker.unverified_reason = checker.unverified_reason or reason
        checker.weak_reason = checker.weak_reason or reason

    def _try(self, changes: Mapping[str, Change]) -> Trial | None:
        """Run the case with those inputs changed, and return whether its answer is the new, the old or neither.

        Return None, without a run, if the reference stays the same. An exception counts as neither.
        """
        case, xp = self._case, self._backend.xp
        assert case.reference
        try:
            made = {name: change(self._inputs[name], xp) for name, change in changes.items()}
            if not (writes := [(self._inputs[name], new) for name, new in made.items() if new is not None]):
                return None
            with self._replacing_values(writes):
                answer = case.reference()
                self._backend.synchronize()
                fresh = OutputChecker(case, self._backend, copy_arrays(answer))
                del answer
            if not self._has_changed(fresh):
                return None
            has_new_indices = any(view.dtype.kind in "biu" for view, _ in writes)
            with (
                self._restoring_other_data() if has_new_indices else nullcontext(),
                self._replacing_values(writes),
            ):
                return self._compare(fresh, self._run())
        except Exception as error:
            self._backend.synchronize()  # raises if the GPU can no longer be used
            return Trial(Outcome.OTHER, f"{type(error).__name__}: {one_line(error)}")

    @contextmanager
    def _restoring_other_data(self) -> Iterator[None]:
        """Restore the set-up's arrays after the block, since with other indices `run` may write elsewhere in them.

        Outputs must be written again by a run, and wide integers may be counters that the host also keeps.
        """
        views = (_numbers(part, self._backend.xp) for part in self._set_up_arrays if not is_jax_array(part))
        outputs = [each.output for each in self._checker.comparisons(self._returned).values()]
        with ExitStack() as stack:
            stack.callback(self._backend.synchronize)
            for view in (view for view in views if view and _is_writable(view)):
                is_counter = view.dtype.kind in "iu" and view.dtype.itemsize >= 4
                if not (is_counter or any(map(view.overlaps, outputs))):
                    data = view.without_broadcast().data
                    stack.callback(data.__setitem__, ..., data.copy())
            self._backend.synchronize()
            yield

    @contextmanager
    def _replacing_values(self, writes: list[tuple[ArrayView, Any]]) -> Iterator[None]:
        """Give each array its new values inside the block, and restore it afterwards."""
        with ExitStack() as stack:
            stack.callback(self._reset)
            for view, new in writes:
                if is_jax_array(view.source):
                    stack.callback(jax_internals.replace_values(view.source, new))
                else:
                    stack.callback(view.data.__setitem__, ..., view.data.copy())
            stack.callback(self._backend.synchronize)
            # `reset` may copy an input to the array that `run` works on, or may itself overwrite an input.
            _write(writes)
            if self._case.reset:
                self._reset()
                _write(writes)
            self._backend.synchronize()
            yield

    def _has_changed(self, fresh: OutputChecker) -> bool:
        """Return whether the reference's answer clearly differs from the original one."""
        old = self._checker.comparisons(self._returned)
        try:
            new = fresh.comparisons(self._returned)
        except WrongOutputError:  # its shape has changed
            return True
        return any(_between_references(new[label], old[label]).difference().wrong for label in old)

    def _compare(self, fresh: OutputChecker, returned: Any) -> Trial:
        """Compare what a run gave with the new answer, and if that fails with the original one."""
        try:
            fresh.check(returned, WHEN)
        except WrongOutputError as wrong:
            is_stale = self._is_stale(fresh, returned)
            return Trial(Outcome.STALE if is_stale else Outcome.OTHER, str(wrong).partition("\n")[0])
        return Trial(Outcome.RIGHT)

    def _is_stale(self, fresh: OutputChecker, returned: Any) -> bool:
        """Return whether a large part of some output holds the original answer, and the rest the new one."""
        try:
            old = self._checker.comparisons(returned)
        except WrongOutputError:
            return False
        try:
            new = fresh.comparisons(returned)
        except WrongOutputError:  # the answer has another shape now
            return not any(comparison.difference().wrong for comparison in old.values())
        for label in old:
            is_old, has_changed = old[label].passing(), ~_between_references(new[label], old[label]).passing()
            is_largely_stale = 0 < MIN_STALE_SHARE * has_changed.sum() <= (is_old & has_changed).sum()
            if is_largely_stale and (is_old | new[label].passing()).all():
                return True
        return False

    def _holds_answer(self) -> bool:
        """Return whether `run` can reach a stored answer that is not an output, a copy of an input or a workspace."""
        xp, comparisons = self._backend.xp, self._checker.comparisons(self._returned).values()
        outputs = [comparison.output for comparison in comparisons]
        known = [*outputs, *views_in(self._case.inputs, xp)]
        inputs = [view for view in self._inputs.values() if not any(map(view.overlaps, outputs))]
        answers = [each for each in comparisons if not any(_is_answer(view, each) for view in inputs)]
        for part in reachable_data(self._case.run, xp):
            if not (view := _numbers(part, xp)) or any(map(view.overlaps, known)):
                continue
            if any(_is_answer(view, each) and not self._is_recomputed(view, each) for each in answers):
                return True
        return False

    def _is_recomputed(self, view: ArrayView, comparison: Comparison) -> bool:
        """Return whether a run writes the answer into this array again after it has been zeroed."""
        if not _is_writable(view):
            return False
        with self._replacing_values([(view, np.zeros(view.data.shape, view.dtype))]):
            self._run()
            is_recomputed = _is_answer(view, comparison)
        self._returned = self._run()
        return is_recomputed

    def _has_other_data(self, trials: Mapping[str, list[Trial]]) -> bool:
        """Return whether the set-up gave `run` arrays that it may have derived from the inputs of the trials."""
        tried = [self._inputs[name] for name in trials]
        if any(is_jax_array(view.source) for view in tried):  # jit keeps the arrays in a closure as constants
            return True
        known = [*tried, *(each.output for each in self._checker.comparisons(self._returned).values())]
        views = (_numbers(part, self._backend.xp) for part in self._set_up_arrays)
        return any(not view or not any(map(view.overlaps, known)) for view in views)

    def _run(self) -> Any:
        returned = self._case.run()
        self._backend.synchronize()
        return returned

    def _reset(self) -> None:
        self._backend.synchronize()
        if self._case.reset:
            self._case.reset()
            self._backend.synchronize()


def _any_right(trials: list[Trial]) -> bool:
    return any(trial.outcome is Outcome.RIGHT for trial in trials)


def _is_answer(view: ArrayView, comparison: Comparison) -> bool:
    """Return whether an array would pass in place of the comparison's output."""
    return view.data.shape == comparison.output.data.shape and not (
        Comparison(view, comparison.expected, comparison.rtol, comparison.atol).difference().wrong
    )


def _is_writable(view: ArrayView) -> bool:
    return view.access is Access.WRITABLE or (view.access is Access.WRAPPED and view.is_on_device)


def _between_references(new: Comparison, old: Comparison) -> Comparison:
    """Return a comparison of two references, in which only a clear change fails."""
    return Comparison(new.expected, old.expected, MIN_CHANGE * old.rtol, MIN_CHANGE * old.atol)


def _numbers(value: Any, xp: Any) -> ArrayView | None:
    """Return a view of a number or a dense array of numbers, or None for anything else."""
    with suppress(TypeError, RuntimeError):
        view = (
            mutable_view(value, xp) if is_array(value, xp) and not is_jax_array(value) else view_of(value, xp)
        )
        if view and (view.dtype.kind in "biufc" or is_narrow_float(view.dtype)):
            return view
    return None


def _changeable_inputs(inputs: Any, xp: Any) -> dict[str, ArrayView]:
    """Return the arrays that can be given other values, by name. Of those that share memory, the largest is kept."""
    views = {}
    for path, part in find_leaves(inputs, xp).items():
        if not is_array(part, xp) or not (view := _numbers(part, xp)) or not view.data.size:
            continue
        if is_jax_array(part) and jax_internals.can_replace_values(part):
            views[describe_path("inputs", path)] = view._replace(data=view.on_host())
        elif _is_writable(view):
            views[describe_path("inputs", path)] = view.without_broadcast()
    kept: dict[str, ArrayView] = {}
    for name, view in sorted(views.items(), key=lambda item: -item[1].data.nbytes):
        if not any(view.source is other.source or view.overlaps(other) for other in kept.values()):
            kept[name] = view
    return kept


def _write(writes: list[tuple[ArrayView, Any]]) -> None:
    """Write new values, from the host or the device, into each array that is not JAX's."""
    for view, new in writes:
        if not isinstance(new, np.ndarray):
            view.data[...] = new
        elif not is_jax_array(view.source):
            view.assign(new)
