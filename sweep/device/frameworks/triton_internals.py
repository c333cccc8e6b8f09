"""Every private or undocumented name of Triton that sweep uses."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

_GENERATED_BY_TORCH = "torch._inductor."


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

    def fill_cache(source: Any, target: Any, options: Any) -> None:
        kernel = triton.compile(source, target, vars(options))
        triton.runtime.driver.active.launcher_cls(source, kernel.metadata)  # which is built with a C compiler

    def report_and_make_ir(source: Any, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > 1 and not str(source.fn.__module__).startswith(_GENERATED_BY_TORCH):
            target, options = arguments[:2]
            if isinstance(target, triton.backends.compiler.GPUTarget):  # older releases do not pass it
                on_miss((source.hash(), options.hash()), partial(fill_cache, source, target, options))
        return make_ir(source, *arguments, **keywords)

    source_class.make_ir = report_and_make_ir
    return partial(setattr, source_class, "make_ir", make_ir)
