"""Run a task's code with a chosen config for each of its autotuned kernels, and record their launches."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import triton

from sweep.device.compiler import deferral
from sweep.device.frameworks import triton_internals
from sweep.device.frameworks.triton_launch import Launch, erase, poisoning_new_tensors, tensors_in
from sweep.model.autotune import AutotuneOptions

T = TypeVar("T")


class Target(NamedTuple):
    """What one search tunes: a kernel under one key."""

    kernel: str
    key: str


class Trial(NamedTuple):
    """A config to use for one target."""

    target: Target
    config: str
    erases_outputs: bool = False  # to learn whether a check would notice that the kernel has failed
    skips_hook: bool = False  # as in every launch after the one at which Triton tunes


class Launches:
    """The autotuned launches of one case. Each kernel uses its first config that runs, unless a trial names another."""

    def __init__(self, options: AutotuneOptions) -> None:
        self.recorded: dict[Target, Launch] = {}
        self.sources: dict[str, str] = {}  # each kernel's source hash
        self._options = options
        self._first_config = options["first_config"]
        self._names: dict[Any, str] = {}
        self._configs: dict[Target, dict[str, Any]] = {}
        self._defaults: dict[Target, str] = {}

    def default(self, target: Target) -> str:
        """Return the config that the target uses when no trial names one."""
        return self._defaults[target]

    def start_from(self, first_config: int) -> None:
        """Choose every default again, starting from this index."""
        self._first_config = first_config
        self._defaults.clear()

    def start_compile(self, trial: Trial) -> None:
        """Leave the compile of a recorded target's config to the open pool, if there is one."""
        launch = self.recorded[trial.target]
        deferral.start_compile(functools.partial(launch.compile, launch.configs[trial.config]))

    def call(self, function: Callable[[], T], trial: Trial | None = None, record: bool = False) -> T:
        """Call some of the task's code. With `record`, keep the first launch of each target."""
        handler = functools.partial(self._launch, trial, record, set())
        with triton_internals.intercepting(triton, handler), poisoning_new_tensors():
            return function()

    def undo(self) -> None:
        """Undo what the recorded launches wrote into the task's own tensors, which are known after two runs."""
        for launch in reversed(self.recorded.values()):
            launch.undo(only_persistent=True)

    def _launch(
        self,
        trial: Trial | None,
        record: bool,
        seen: set[Target],
        kernel: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Handle one call of an autotuner by the task's code."""
        arguments = triton_internals.named_arguments(kernel, args, kwargs)
        target = Target(self._name(kernel), triton_internals.key_text(kernel, arguments))
        is_first = target not in seen and not kwargs.get("warmup")
        if is_first:
            seen.add(target)
            if target in self.recorded:
                self.recorded[target].find_persistent(tensors_in(arguments))
        launch = Launch(kernel, args, kwargs) if record and is_first else None
        if launch:
            self.recorded[target], self._configs[target] = launch, launch.configs
        elif target not in self._configs:
            pruned = triton_internals.pruned_configs(kernel, args, kwargs)
            self._configs[target] = triton_internals.by_text(pruned)

        def run(text: str, skips_hook: bool = False) -> Any:
            config = self._configs[target][text]
            if is_first and not skips_hook:  # Triton does this for the launch at which it tunes
                triton_internals.call_pre_hook(kernel, config, arguments, reset_only=True)
            if not launch:
                return triton_internals.run_with(kernel, config, args, kwargs)
            with launch.finding_outputs():
                return launch.run(config)

        if not trial or trial.target != target:
            candidates = self._candidates(target)
            if launch:
                for text in candidates[: None if self._options["compiles_all"] else 1]:
                    self.start_compile(Trial(target, text))
            return self._run_default(target, candidates, run)
        # Outputs that already held the result at the recorded launch are unknown, so the launch is skipped instead.
        if trial.erases_outputs and not self.recorded[target].outputs():
            return None
        returned = run(trial.config, trial.skips_hook)
        if trial.erases_outputs and is_first:
            erase(self.recorded[target].outputs(tensors_in(arguments)))
        return returned

    def _candidates(self, target: Target) -> list[str]:
        """List the target's configs in the order in which they are tried as its default."""
        texts = list(self._configs[target])
        default = self._defaults.get(target)
        start = texts.index(default) if default in texts else self._first_config % len(texts)
        return texts[start:] + texts[:start]

    def _run_default(self, target: Target, candidates: list[str], run: Callable[[str], Any]) -> Any:
        """Launch the first candidate that can be launched, and make it the default. Else raise the first error."""
        errors = []
        for text in candidates:
            try:
                returned = run(text)
            except Exception as error:
                errors.append(error)
            else:
                self._defaults[target] = text
                return returned
        raise errors[0]

    def _name(self, kernel: Any) -> str:
        """Return the name of the kernel's function, followed by its source hash if another kernel has it too."""
        if kernel not in self._names:
            name, source = triton_internals.kernel_name(kernel), triton_internals.source_hash(kernel)
            if self.sources.setdefault(name, source) != source:
                name = f"{name}#{source}"
            self._names[kernel], self.sources[name] = name, source
        return self._names[kernel]
