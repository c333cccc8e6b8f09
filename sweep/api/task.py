"""The `task` decorator: a function's parameters after `device` become axes."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from sweep.api.axes import REQUIRED, Axis, axis_from_parameter
from sweep.api.case import Case
from sweep.errors import UsageError, suggest
from sweep.model.columns import RESERVED_NAMES

TIMERS = ("hot", "cold", "wall", "trace")
SETTING_KEYS = (
    *("task", "experiment", "device", "timer", "stop", "verify", "repeats", "seed", "where", "out"),
    *("timeout", "dry_run", "cluster", "grids", "hydra", "defaults"),
)

TaskFunction = Callable[..., Case]


class Task:
    """A task function, still callable as one, with what the planner needs to know of it."""

    def __init__(self, function: TaskFunction, timer: str, shares: Sequence[str]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        self.timer = timer.casefold()
        self.axes = _axes_of(function)
        self.shares = (shares,) if isinstance(shares, str) else tuple(shares)
        if self.timer not in TIMERS:
            raise UsageError(f"task {self.name} has the unknown timer '{timer}'; {suggest(timer, TIMERS)}")
        for name in self.shares:
            if name not in self.axes:
                raise UsageError(
                    f"task {self.name} shares the unknown axis '{name}'; {suggest(name, self.axes)}"
                )

    def __call__(self, *args: Any, **kwargs: Any) -> Case:
        return self.function(*args, **kwargs)


@overload
def task(function: TaskFunction, /) -> Task: ...
@overload
def task(*, timer: str = "hot", shares: Sequence[str] = ()) -> Callable[[TaskFunction], Task]: ...
def task(
    function: TaskFunction | None = None, /, *, timer: str = "hot", shares: Sequence[str] = ()
) -> Task | Callable[[TaskFunction], Task]:
    """Mark a function as a task.

    timer: the timer for its points, unless the sweep names one.
    shares: the axes that decide what it keeps in `device.cached`. Points that agree on them run together.
    """
    if function is not None and not callable(function):
        raise UsageError(f"sweep.task takes its settings by name; write @sweep.task(timer={function!r})")
    if function is None:
        return lambda function: Task(function, timer, shares)
    return Task(function, timer, shares)


def _axes_of(function: TaskFunction) -> dict[str, Axis]:
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or _looks_like_an_axis(parameters[0]):
        raise UsageError(f"task {function.__name__} takes no device; make `device` its first parameter")
    axes = {}
    for parameter in parameters[1:]:
        name = parameter.name
        try:
            if name in SETTING_KEYS or name in RESERVED_NAMES:
                raise ValueError("that name belongs to a key or a column of sweep; rename the parameter")
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ValueError("it cannot be passed by name; make it a plain parameter")
            axes[name] = axis_from_parameter(name, _annotation(function, parameter), parameter.default)
        except ValueError as error:
            raise UsageError(f"axis '{name}' of task {function.__name__}: {error}") from error
    return axes


def _looks_like_an_axis(first: inspect.Parameter) -> bool:
    is_plain = first.annotation in (int, float, str, bool, "int", "float", "str", "bool")
    return first.name != "device" and (
        is_plain or first.default is not REQUIRED or first.name in ("n", "dtype")
    )


def _annotation(function: TaskFunction, parameter: inspect.Parameter) -> Any:
    """Resolved alone, so that a name imported only for type checkers spoils no other parameter."""
    holder = types.SimpleNamespace(__annotations__={"axis": parameter.annotation})
    names = {**vars(typing), **vars(npt), "np": np, "npt": npt, **inspect.unwrap(function).__globals__}
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["axis"]
    except NameError as error:
        raise ValueError(
            f"its annotation cannot be read ({error}); import that name at run time too"
        ) from error
