"""Every private or undocumented name of Triton that sweep uses.

`scripts/test-versions torch` checks them against the releases that PyTorch brings.
"""

import copy
import hashlib
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

_GENERATED_BY_TORCH = "torch._inductor."
OLDEST, NEWEST = (3, 2), (3, 9)

# Takes an autotuned kernel, and the positional and keyword arguments of its `run`.
LaunchHandler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


def report_cache_misses(
    triton: Any, on_miss: Callable[[Hashable, Callable[[], object]], None]
) -> Callable[[], None]:
    """Call `on_miss` before each compile that misses the disk cache, and return a function that undoes this.

    `on_miss` gets a key, and a function that fills the cache without using the GPU. The kernels of torch.compile
    are left out, since it has compiler processes of its own.
    """
    source_class = triton.compiler.ASTSource
    if not (make_ir := getattr(source_class, "make_ir", None)):
        return lambda: None

    signatures: set[str] = set()

    def fill_cache(source: Any, target: Any, options: Any, builds_launcher: bool) -> None:
        kernel = triton.compile(source, target, vars(options))
        if builds_launcher:  # with a C compiler; the kernels of one signature share it
            triton.runtime.driver.active.launcher_cls(source, kernel.metadata)

    def report_and_make_ir(source: Any, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > 1 and not str(source.fn.__module__).startswith(_GENERATED_BY_TORCH):
            target, options = arguments[:2]
            if not isinstance(target, triton.backends.compiler.GPUTarget):  # it is passed from Triton 3.5
                target, options = triton.runtime.driver.active.get_current_target(), target
            is_new = (signature := str(source.signature)) not in signatures
            signatures.add(signature)
            on_miss((source.hash(), options.hash()), partial(fill_cache, source, target, options, is_new))
        return make_ir(source, *arguments, **keywords)

    source_class.make_ir = report_and_make_ir
    return partial(setattr, source_class, "make_ir", make_ir)


def unsupported_version() -> str | None:
    """Return why the autotuned kernels of the imported Triton cannot be tuned, or None if they can."""
    version = sys.modules["triton"].__version__
    if OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST:
        return None
    known = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
    return f"tuning triton.autotune kernels needs Triton {known}, and this is {version}; install one of those"


# ---- Keeping each point's tuning apart


class _NotOnDiskError(Exception):
    """Triton's disk cache has no result for a key."""


def isolate_tuning(triton: Any, point_state: Callable[[], dict[Any, Any] | None]) -> Callable[[], None]:
    """Make autotuners keep their results in the current point's state, and return a function that undoes this.

    A point starts from the results that the import left. Like a new process, it reads the results that
    `cache_results` has put on disk, but it adds none.
    """
    autotuner = triton.runtime.Autotuner
    original: Any = vars(autotuner).get("check_disk_cache")

    def per_point(name: str) -> property:
        def read(kernel: Any) -> Any:
            own, state = vars(kernel), point_state()
            if state is not None and (kernel, name) in state:
                return state[kernel, name]
            if name not in own:
                raise AttributeError(name)
            if state is None or not isinstance(own[name], dict):
                return own[name]
            return state.setdefault((kernel, name), copy.copy(own[name]))

        def write(kernel: Any, value: Any) -> None:
            is_new_kernel = "cache" not in vars(kernel)
            if (state := point_state()) is None or is_new_kernel:
                vars(kernel)[name] = value
            else:
                state[kernel, name] = value

        return property(read, write)

    def refuse() -> None:
        raise _NotOnDiskError

    def check_disk_cache(kernel: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> Any:
        with suppress(_NotOnDiskError):
            return original(kernel, key, configs, benchmark if point_state() is None else refuse)
        benchmark()
        return False

    def undo() -> None:
        del autotuner.cache, autotuner.best_config
        if original:
            autotuner.check_disk_cache = original

    autotuner.cache, autotuner.best_config = per_point("cache"), per_point("best_config")
    if original:  # from Triton 3.4
        autotuner.check_disk_cache = check_disk_cache
    return undo


# ---- Launching an autotuned kernel with a chosen config


@contextmanager
def intercepting(triton: Any, handler: LaunchHandler) -> Iterator[None]:
    """Call `handler` instead of the `run` of every autotuner that has several configs, in any thread.

    It replaces the lookup and not the method, since a subclass or a library may have its own `run`.
    """
    autotuner = triton.runtime.Autotuner

    def lookup(kernel: Any, name: str) -> Any:
        if name == "run" and len(kernel.configs) > 1:
            return lambda *args, **kwargs: handler(kernel, args, kwargs)
        return object.__getattribute__(kernel, name)

    autotuner.__getattribute__ = lookup
    try:
        yield
    finally:
        del autotuner.__getattribute__


def run_with(kernel: Any, config: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call the autotuner's own `run` with this config as its only one, so that it does no tuning."""
    configs, kernel.configs = kernel.configs, [config]
    try:
        return kernel.run(*args, **kwargs)
    finally:
        kernel.configs = configs


def named_arguments(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(kernel.arg_names, args, strict=False)) | kwargs


def pruned_configs(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Return the configs that Triton would try for this launch."""
    kernel.nargs = named_arguments(kernel, args, {})
    try:
        return list(kernel.prune_configs(kwargs))
    finally:
        kernel.nargs = None


def has_hooks(kernel: Any) -> bool:
    """Return whether the kernel's author says that repeated launches need a reset between them."""
    is_user_defined = kernel.user_defined_pre_hook or kernel.user_defined_post_hook
    return bool(is_user_defined or kernel.reset_to_zero or kernel.restore_value)


def call_pre_hook(kernel: Any, config: Any, arguments: dict[str, Any], **options: bool) -> None:
    kernel.pre_hook(arguments | config.all_kwargs(), **options)


def call_post_hook(kernel: Any, config: Any, arguments: dict[str, Any]) -> None:
    kernel.post_hook(arguments | config.all_kwargs(), exception=None)


def kernel_name(kernel: Any) -> str:
    return str(kernel.base_fn.__name__)


# ---- `sweep export` copies the functions of EXPORTED into a module that has only the imports of EXPORTED_IMPORTS


def key_text(kernel: Any, arguments: dict[str, Any]) -> str:
    """Describe the key by which Triton tunes a launch: the arguments that `key` names, and all dtypes."""
    given = {name: arguments[name] for name in kernel.arg_names if name in arguments}
    words = [
        f"{name}={'tensor' if getattr(given[name], 'ndim', 0) else given[name]}"
        for name in kernel.keys
        if name in given
    ]
    dtypes = (str(value.dtype).removeprefix("torch.") for value in given.values() if hasattr(value, "dtype"))
    words += [f"{dtype}*{len(list(same))}" for dtype, same in itertools.groupby(dtypes)]
    return re.sub(r" at 0x\w+", "", " ".join(words))


def by_text(configs: list[Any]) -> dict[str, Any]:
    """Return the configs by their descriptions, which leave out the compiler options that are not used."""
    found: dict[str, Any] = {}
    for config in configs:
        text = " ".join(
            f"{name}={value}"
            for name, value in config.all_kwargs().items()
            if name in config.kwargs or name == "num_stages" or (value and (name, value) != ("num_ctas", 1))
        )
        text = re.sub(r" at 0x\w+", "", text)
        while found.setdefault(text, config).pre_hook is not config.pre_hook:
            text += "'"
    return found


def source_hash(kernel: Any) -> str:
    """Hash the kernel's configs and source, with the functions and constants that it uses."""
    parts, functions = sorted(by_text(kernel.configs)), [kernel.base_fn]
    for function in functions:
        parts.append(inspect.getsource(function))
        scope = function.__globals__ | inspect.getclosurevars(function).nonlocals
        for path in sorted(set(re.findall(r"[^\W\d][\w.]*", parts[-1]))):
            first, *attributes = path.split(".")
            value: Any = scope.get(first)
            for name in attributes:
                value = vars(value).get(name) if inspect.ismodule(value) else value
            inner: Any = type(value).__module__.startswith("triton.") and getattr(value, "fn", None)
            if type(value).__name__ == "constexpr":
                parts.append(re.sub(r" at 0x\w+", "", f"{path}={value.value}"))
            elif inspect.isfunction(inner) and not inner.__module__.startswith("triton."):
                functions += [inner] * (inner not in functions)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def gpu_name() -> str:
    """Return the model of the current GPU, or "CPU" if only Triton's interpreter can run."""
    from triton.runtime import driver

    try:
        return str(driver.active.get_device_interface().get_device_name())
    except RuntimeError:
        return "CPU"


def use_winners(find_winner: Callable[[Any, str, dict[str, Any]], Any]) -> None:
    """Make autotuners ask `find_winner(kernel, key, configs)` before they tune. It returns a config, or None.

    Triton prunes only for a key that its cache lacks, so later launches run none of this code.
    """
    from triton.runtime import Autotuner

    def wrap(kind: Any) -> None:
        if prune := vars(kind).get("prune_configs"):

            def prune_configs(kernel: Any, kwargs: dict[str, Any]) -> Any:
                vars(kernel).pop("_bench", None)
                configs = prune(kernel, kwargs)
                winner = find_winner(kernel, key_text(kernel, kernel.nargs | kwargs), by_text(configs))
                if winner is None:
                    return configs
                kernel._bench = lambda *args, **kwargs: [0.0, 0.0, 0.0]
                return [winner]

            kind.prune_configs = prune_configs
        for subclass in kind.__subclasses__():
            wrap(subclass)

    wrap(Autotuner)
    Autotuner.__init_subclass__ = classmethod(wrap)


EXPORTED: tuple[Any, ...] = (use_winners, key_text, by_text, source_hash, kernel_name, gpu_name)
EXPORTED_IMPORTS = (hashlib, inspect, itertools, re)
