"""Triton's real Autotuner around Python functions, which stand in for kernels on the CPU."""

import inspect
import time

import triton
from triton.runtime import Autotuner

benchmarked = []  # an entry for each config that Triton's own tuning has timed
worked = []  # the mode and the seconds of each call of `work`


class Kernel(triton.runtime.KernelInterface):
    def __init__(self, fn):
        self.fn, self.arg_names = fn, list(inspect.signature(fn).parameters)

    def run(self, *args, grid, warmup, **kwargs):
        if not warmup:
            self.fn(*args, **{name: value for name, value in kwargs.items() if name in self.arg_names})


def do_bench(call, quantiles):
    """Give Triton the time that the call asked to sleep, which a busy machine does not change."""
    call()
    benchmarked.append(worked[-1][1])
    return benchmarked[-1:] * 3


def autotune(modes, key=(), kind=Autotuner, reset_to_zero=None, restore_value=None, **options):
    """Tune a function over its argument MODE. A mode may also be a whole Config."""
    configs = [mode if isinstance(mode, triton.Config) else triton.Config({"MODE": mode}) for mode in modes]

    def decorate(function):
        inner = function if hasattr(function, "arg_names") else Kernel(function)
        return kind(
            inner,
            inner.arg_names,
            configs,
            list(key),
            reset_to_zero,
            restore_value,
            do_bench=do_bench,
            **options,
        )

    return decorate


def work(mode, fast="fast"):
    """Take clearly longer in any mode but one. A wrong mode is the quickest of all."""
    worked.append((mode, 0 if mode.startswith("wrong") else 0.0002 if mode == fast else 0.004))
    time.sleep(worked[-1][1])
