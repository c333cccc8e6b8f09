"""Record a launch of an autotuned Triton kernel, so that it can be repeated alone with any config.

Triton launches PyTorch's tensors, so this module needs PyTorch. It is imported only to tune such kernels.
"""

import contextvars
import itertools
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sweep.device.frameworks import triton_internals
from sweep.paths import PACKAGE

MAX_COPIED_SHARE = 0.25  # of the free memory; a larger argument is taken to be an input
_ALLOCATORS = (
    *((torch, name) for name in ("empty", "empty_like", "empty_strided")),
    (torch.Tensor, "new_empty"),
)
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Launch:
    """The first launch of one autotuned kernel under one key, with its arguments and its configs."""

    def __init__(self, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.configs = triton_internals.by_text(triton_internals.pruned_configs(kernel, args, kwargs))
        self.has_hooks = triton_internals.has_hooks(kernel)
        self._kernel, self._args = kernel, args
        self._kwargs = kwargs | {"grid": _with_frozen_closure(kwargs.get("grid"))}
        self._arguments = triton_internals.named_arguments(kernel, args, kwargs)
        self._context = contextvars.copy_context()  # it holds Triton's allocator
        self._kept_alive = _callers_variables()  # an argument may be a table of their addresses
        self.tensors = tensors_in(list(self._arguments.values()))
        self._before: dict[int, Any] = {}  # what each tensor that the launch writes held, by its index
        self.persistent: list[int] = []  # the indices of those that the task keeps between runs
        self._was_run_again = False
        self._hooked_config: Any = None

    def run(self, config: Any) -> Any:
        return self._context.run(triton_internals.run_with, self._kernel, config, self._args, self._kwargs)

    def compile(self, config: Any) -> None:
        triton_internals.run_with(self._kernel, config, self._args, self._kwargs | {"warmup": True})

    @contextmanager
    def finding_outputs(self) -> Iterator[None]:
        """Surround the first launch, to learn which tensors it writes and what they held before."""
        _synchronize()
        before = {index: tensor.clone() for index, tensor in enumerate(self.tensors) if _can_copy(tensor)}
        yield
        _synchronize()
        self._before = {
            index: copy for index, copy in before.items() if not _has_same_bits(copy, self.tensors[index])
        }

    def outputs(self, tensors: list[Any] | None = None) -> list[Any]:
        """Return the tensors that the launch writes, or those at the same indices of `tensors`."""
        return [(tensors or self.tensors)[index] for index in self._before]

    def find_persistent(self, tensors: list[Any]) -> None:
        """Given this launch's tensors in a second run, record which outputs both runs share, and restore those."""
        if not self._was_run_again:
            self._was_run_again = True
            addresses = {tensor.data_ptr() for tensor in tensors}
            self.persistent = [index for index in self._before if self.tensors[index].data_ptr() in addresses]
            self.undo(only_persistent=True)

    def undo(self, only_persistent: bool = False) -> None:
        """Give the tensors that the launch writes the values that they had before the first launch."""
        self._call_post_hook()
        with torch.inference_mode():
            for index in self.persistent if only_persistent else self._before:
                self.tensors[index].copy_(self._before[index])

    def prepare(self, config: Any) -> None:
        """Undo the last launch, and call the autotuner's hooks as Triton does between two trials."""
        self.undo()
        with torch.inference_mode():
            triton_internals.call_pre_hook(self._kernel, config, self._arguments)
        self._hooked_config = config

    def _call_post_hook(self) -> None:
        config, self._hooked_config = self._hooked_config, None
        if config is not None:
            with torch.inference_mode():
                triton_internals.call_post_hook(self._kernel, config, self._arguments)


def tensors_in(value: Any) -> list[Any]:
    """Return the tensors in a value and its containers and tensor descriptors, detached from autograd."""
    if isinstance(value, torch.Tensor):
        return [value.data] if value.layout == torch.strided else []
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in tensors_in(part)]
    base = getattr(value, "base", None)
    return tensors_in(base) if isinstance(base, torch.Tensor) else []


@contextmanager
def poisoning_new_tensors() -> Iterator[None]:
    """Fill what `torch.empty` and its like return, since reused memory may hold the last run's right answer.

    Floats become NaN. Integers become 0, which is safe as an index.
    """

    def poisoning(allocate: Callable[..., Any]) -> Callable[..., Any]:
        def allocate_poisoned(*args: Any, **kwargs: Any) -> Any:
            tensor = allocate(*args, **kwargs)
            if type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_complex():
                _bits(tensor.data).fill_(-1 if tensor.is_floating_point() else 0)
            return tensor

        return allocate_poisoned

    originals = [getattr(owner, name) for owner, name in _ALLOCATORS]
    for (owner, name), original in zip(_ALLOCATORS, originals, strict=True):
        setattr(owner, name, poisoning(original))
    try:
        yield
    finally:
        for (owner, name), original in zip(_ALLOCATORS, originals, strict=True):
            setattr(owner, name, original)


def erase(tensors: list[Any]) -> None:
    """Set the floats among the tensors to zero, or all the tensors if there are none."""
    with torch.inference_mode():
        for tensor in [one for one in tensors if one.is_floating_point()] or tensors:
            _bits(tensor).zero_()


def _bits(tensor: Any) -> Any:
    return tensor if tensor.is_complex() else tensor.view(_INTEGERS[tensor.element_size()])


def _has_same_bits(one: Any, other: Any) -> bool:
    return bool(torch.equal(_bits(one), _bits(other)))


def _can_copy(tensor: Any) -> bool:
    return not tensor.is_cuda or tensor.nbytes < MAX_COPIED_SHARE * torch.cuda.mem_get_info()[0]


def _synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _with_frozen_closure(grid: Any) -> Any:
    """Copy a grid function with the present values of its variables, which its wrapper may go on to change."""
    if not isinstance(grid, types.FunctionType) or not grid.__closure__:
        return grid
    try:
        cells = tuple(types.CellType(cell.cell_contents) for cell in grid.__closure__)
    except ValueError:  # one of them has no value yet
        return grid
    frozen = types.FunctionType(grid.__code__, grid.__globals__, None, grid.__defaults__, cells)
    frozen.__kwdefaults__ = grid.__kwdefaults__
    return frozen


def _callers_variables() -> list[Any]:
    """Return the values of the local variables of the task's functions that are making the current launch."""

    def is_ours(frame: types.FrameType) -> bool:
        return frame.f_code.co_filename.startswith(f"{PACKAGE}/")

    frames = itertools.dropwhile(is_ours, (frame for frame, _ in traceback.walk_stack(sys._getframe())))
    callers = itertools.takewhile(lambda frame: not is_ours(frame), frames)
    return [value for frame in callers for value in frame.f_locals.values()]
