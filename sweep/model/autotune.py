"""The names and messages with which a search tunes the `triton.autotune` kernels of a task."""

from typing import TypedDict

# Three axes and a metric. None is an identifier, so no task has one of these names.
KERNEL, KEY, CONFIG = AXES = ("triton.kernel", "triton.key", "triton.config")
SOURCE = "triton.source"  # a hash of the kernel's source and configs
DISCOVERY = "triton.discovery"  # the axis that marks a discovery point, and the metric that holds its result


class AutotuneOptions(TypedDict):
    """How a worker runs a point of such a search. It is no part of the point's identity."""

    first_config: int  # every kernel that is not being tuned uses the first config from this index that runs
    compiles_all: bool  # whether to compile every config as soon as its kernel is found


class Discovery(TypedDict):
    """What one run of a task launches."""

    kernels: list[tuple[str, str, list[str]]]  # a kernel, a key, and the configs that pruning leaves
    first_config: int  # one with which the run passes its check, if there is any
