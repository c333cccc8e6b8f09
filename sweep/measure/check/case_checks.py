"""All checks of one case, from its set-up to its row."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.api.case import Case
from sweep.device.backend import Backend
from sweep.device.memory.input_cache import InputCache
from sweep.measure.check.cached_inputs import CachedInputCheck
from sweep.measure.check.fingerprints import Fingerprint, views_in
from sweep.measure.check.fresh_inputs import FreshInputCheck
from sweep.measure.check.nested import copy_arrays, describe_path
from sweep.measure.check.outputs import OutputChecker, WrongOutputError
from sweep.model.columns import Row
from sweep.model.warnings import warn

if TYPE_CHECKING:
    from sweep.device.memory.guards import Guards

MAX_RUNS_ON_POISONED_MEMORY = 3


class CaseChecks:
    """Checks one case's output, inputs, cached data and array bounds.

    A failed check raises WrongOutputError. `when` completes its message, as in "before timing".
    """

    def __init__(self, backend: Backend, cache: InputCache, verify: str) -> None:
        self._backend = backend
        self._is_on = verify != "off"
        self._cached_inputs = CachedInputCheck(backend, cache)
        self._checker: OutputChecker | None = None
        self._guards: Guards | None = None
        self._inputs: Fingerprint | None = None
        self._expected: Fingerprint | None = None
        self._fresh_inputs: FreshInputCheck | None = None
        self._is_first = True
        self._first_returned: Any = None
        if self._is_on and backend.kind == "cuda":
            from sweep.device.memory import guards

            self._guards = guards.Guards()

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Guard the arrays and track the cache entries that a set-up makes. Other cases' checks may be alive."""
        _check_launches(True)
        with self._guarding(), self._cached_inputs.setting_up() if self._is_on else nullcontext():
            yield

    def watch(self, case: Case) -> None:
        """Fingerprint the case's inputs and guard its arrays, before its first run."""
        self._case, xp = case, self._backend.xp
        _check_launches(True)
        if not self._is_on:
            return
        if case.inputs is not None:
            self._reset()
            self._inputs = Fingerprint(case.inputs, xp)
        self._backend.synchronize()
        expected = self._call_reference() if case.reference else case.expected
        self._cached_inputs.watch()
        if expected is not None:
            self._checker = OutputChecker(case, self._backend, expected)
            self._checker.inputs = views_in(case.inputs, xp)
            if case.reference:
                self._fresh_inputs = FreshInputCheck(case, self._backend, self._checker)
            elif not isinstance(expected, int | float | np.generic):
                self._expected = self._fingerprint_expected()
                if case.reset:  # it may draw new data and a new answer for each run
                    self._reset()
                    if self._fingerprint_expected().first_change(self._expected) is not None:
                        self._expected = None
        if self._guards:
            views = [
                *views_in((case.inputs, case.output), xp),
                *self._cached_inputs.views(include_changed=True),
            ]
            self._guards.watch(view.data for view in views if view.is_on_device)

    @property
    def checks_output(self) -> bool:
        return self._checker is not None

    def poison(self, returned: Any) -> None:
        """Overwrite the output, given what the last run returned, so that only real work can pass."""
        if self._checker:
            self._checker.poison(returned)

    def check_output(self, returned: Any, when: str) -> None:
        """Compare the output with `expected`, if the case has one."""
        if not self._checker:
            return
        try:
            self._checker.check(returned, when)
        except WrongOutputError as wrong:
            self._check_expected(when)
            raise WrongOutputError("\n".join([str(wrong), *_argument_warnings()])) from None
        if self._is_first:
            self._first_returned = returned

    def check_side_effects(self, when: str) -> None:
        """Check that `run` left inputs, `expected`, cached data and guard bytes alone, after its first or last run."""
        if self._is_on:
            self._backend.synchronize()
            self._cached_inputs.check(self._is_first)
            self._check_guards(when)
            self._check_inputs(when)
            self._check_expected(when)
        if self._is_first and self._checker:
            if self._case.output is None:  # then it may be a view of cached data, which is no output
                self._checker.inputs += self._cached_inputs.views(include_changed=False)
            self._run_on_poisoned_memory(self._checker, when)
        self._is_first = False
        _check_launches(False)

    def check_fresh_inputs(self) -> None:
        """Check `run` on other values of its inputs, if the case has a reference function."""
        if self._fresh_inputs:
            self._fresh_inputs.check()

    def add_columns(self, row: Row) -> None:
        """Add the check's columns and warnings to an `ok` row."""
        checker = self._checker
        row["verified"] = bool(checker and not checker.unverified_reason)
        if checker:
            row["max_error"] = checker.max_error
            if checker.unverified_reason:
                warn(row, "weak_check", f"not verified: {checker.unverified_reason}")
            elif checker.weak_reason:
                warn(row, "weak_check", checker.weak_reason)
        if changed := self._cached_inputs.changed:
            keys = ", ".join(
                repr(entry.key[-1] if isinstance(entry.key, tuple) else entry.key) for entry in changed
            )
            warn(row, "cache_changed", f"run changed what device.cached holds for {keys}")

    def _call_reference(self) -> Any:
        """Return a copy of the reference's answer, which may be a view of an input or a buffer that it reuses."""
        assert self._case.reference
        answer = self._case.reference()
        if answer is None:
            raise ValueError("reference returned None; return the right answer")
        self._backend.synchronize()
        expected = copy_arrays(answer)
        self._reset()
        if (path := self._changed_input()) is not None:
            raise ValueError(f"reference wrote into {describe_path('inputs', path)}; let it work on a copy")
        return expected

    def _run_on_poisoned_memory(self, checker: OutputChecker, when: str) -> None:
        """Run until the output lies in poisoned memory, since a new array may reuse a freed right answer."""
        returned, self._first_returned = self._first_returned, None
        filled: set[int] = set()
        for _ in range(MAX_RUNS_ON_POISONED_MEMORY):
            if not checker.saw_unpoisoned_memory(filled):
                break
            checker.poison(returned)
            returned = None
            self._reset()
            earlier = self._guards.addresses() if self._guards else set()
            with self._guarding():
                returned = self._case.run()
            self._backend.synchronize()
            filled = self._guards.addresses() - earlier if self._guards else set()
            checker.check(returned, when)
            self._check_guards(when)
        checker.stop_tracking_memory()

    def _check_guards(self, when: str) -> None:
        """Raise if a run wrote into the guard bytes around an array."""
        if not self._guards or not (overrun := self._guards.overrun()):
            return
        from sweep.device.memory.guards import GUARD_BYTES

        named = {"an input": self._case.inputs, "the output": self._case.output}
        names = {
            view.address: name
            for name, arrays in named.items()
            for view in views_in(arrays, self._backend.xp)
        }
        distance = f"{overrun.distance:,} bytes{' or more' if overrun.distance == GUARD_BYTES else ''}"
        raise WrongOutputError(
            f"write out of bounds {when}: as far as {distance} {overrun.side} of "
            f"{names.get(overrun.address, 'an array')}, which has {overrun.size:,} bytes"
        )

    def _check_inputs(self, when: str) -> None:
        """Raise if a run changed an input that `reset` does not restore."""
        case = self._case
        if not self._inputs or (case.reset and not self._is_first):
            return  # `metrics` may want what the last run left
        self._reset()
        if (path := self._changed_input()) is not None:
            which = describe_path("inputs", path)
            remedy = (
                "and reset does not restore it"
                if case.reset
                else "so later runs get other data; give a reset"
            )
            raise WrongOutputError(f"changed input {when}: run wrote into {which}, {remedy}")

    def _changed_input(self) -> tuple[Any, ...] | None:
        """Return the path of the first input that differs from its fingerprint, or None."""
        if not self._inputs:
            return None
        return Fingerprint(self._case.inputs, self._backend.xp).first_change(self._inputs)

    def _check_expected(self, when: str) -> None:
        """Raise if a run changed `expected`."""
        if self._expected and (path := self._fingerprint_expected().first_change(self._expected)) is not None:
            raise WrongOutputError(
                f"changed reference {when}: run wrote into {describe_path('expected', path)}"
            )

    def _fingerprint_expected(self) -> Fingerprint:
        # Beside a GPU's work, reading gigabytes on the host would cost more than the point.
        return Fingerprint(self._case.expected, self._backend.xp, is_thorough=self._backend.kind == "cpu")

    def _reset(self) -> None:
        if self._case.reset:
            self._case.reset()
        self._backend.synchronize()

    def _guarding(self) -> AbstractContextManager[None]:
        return self._guards.guarding() if self._guards else nullcontext()


def _argument_warnings() -> list[str]:
    """Return the warnings about the types of the kernels' arguments, which may explain a wrong output."""
    kernels = sys.modules.get("sweep.device.compiler.kernel")
    return list(kernels.argument_warnings()) if kernels else []


def _check_launches(wanted: bool) -> None:
    """Turn the checking of kernel launches on or off."""
    # That module needs CuPy, and is loaded with the first kernel.
    if kernels := sys.modules.get("sweep.device.compiler.kernel"):
        kernels.check_launches(wanted)
