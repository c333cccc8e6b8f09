"""The `task` decorator turns a function's parameters after `device` into axes."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from sweep.api.axes import REQUIRED, Axis, axis_from_parameter
from sweep.api.case import Case
from sweep.errors import UsageError, suggest
from sweep.model.columns import RESERVED_NAMES
from sweep.model.point import Value

TIMERS = ("hot", "cold", "rotate", "wall", "trace")
# No axis can have one of these names. The list must never grow: a new key yields to a user's axis.
SETTING_KEYS = (
    *("task", "experiment", "device", "timer", "stop", "verify", "repeats", "seed", "where", "out"),
    *("timeout", "dry_run", "cluster", "grids", "hydra", "defaults"),
)

TaskFunction = Callable[..., Case]
Candidates = Mapping[str, Iterable[object]]


class Task:
    """A task function with its axes, timer and tuning declarations. It can still be called as the function."""

    def __init__(
        self,
        function: TaskFunction,
        timer: str,
        shares: Sequence[str],
        tune: Candidates | None = None,
        where: str | Sequence[str] = (),
    ) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        self.timer = timer.casefold()
        self.axes = _axes_of(function)
        self.shares = (shares,) if isinstance(shares, str) else tuple(shares)
        self.tune = _candidates(self, {} if tune is None else tune)
        self.where = _constraints(self, where)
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
def task(
    *,
    timer: str = "hot",
    shares: Sequence[str] = (),
    tune: Candidates | None = None,
    where: str | Sequence[str] = (),
) -> Callable[[TaskFunction], Task]: ...
def task(
    function: TaskFunction | None = None,
    /,
    *,
    timer: str = "hot",
    shares: Sequence[str] = (),
    tune: Candidates | None = None,
    where: str | Sequence[str] = (),
) -> Task | Callable[[TaskFunction], Task]:
    """Mark a function as a task.

    timer: the timer for its points, unless the sweep names one.
    shares: the axes that its `device.cached` inputs depend on. Points that agree on them run together.
    tune: the axes that `sweep tune` searches, each with its candidates.
    where: one expression over its axes, or several, that every point must meet.
    """
    if function is not None and not callable(function):
        raise UsageError(f"sweep.task takes its settings by name; write @sweep.task(timer={function!r})")
    if function is None:
        return lambda function: Task(function, timer, shares, tune, where)
    return Task(function, timer, shares, tune, where)


def _candidates(task: Task, tune: Candidates) -> dict[str, Sequence[Value]]:
    """Check the `tune` argument, and return each tuned axis's candidates in the order of the task's axes."""
    if not isinstance(tune, Mapping):
        raise UsageError(f"task {task.name} has tune={tune!r}; write it like tune={{'threads': (64, 128)}}")
    read = {}
    for name, values in tune.items():
        if name not in task.axes:
            raise UsageError(
                f"task {task.name} tunes the unknown axis '{name}'; {suggest(str(name), task.axes)}"
            )
        try:
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise ValueError(f"{values!r} is no collection; give a tuple, a list or a range")
            # A set's order changes between processes, and the search's would with it.
            read[name] = task.axes[name].read_all(
                sorted(values, key=str) if isinstance(values, Set) else values
            )
            if not read[name]:
                raise ValueError("there are none; give at least one")
        except ValueError as error:
            raise UsageError(f"the candidates for '{name}' of task {task.name}: {error}") from error
    return {name: read[name] for name in task.axes if name in read}


def _constraints(task: Task, where: str | Sequence[str]) -> tuple[str, ...]:
    """Check the `where` argument, and return its expressions, each on one line."""
    texts = tuple(where) if isinstance(where, list | tuple) else (where,)
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(
            f"task {task.name} has a `where` that is not text; write it like where='a * b <= 64'"
        )
    return tuple(" ".join(str(text).splitlines()).strip() for text in texts)


def _axes_of(function: TaskFunction) -> dict[str, Axis]:
    """Build an axis for each of the function's parameters after the first."""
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
    """Return whether a task's first parameter seems to be an axis, which means that `device` was forgotten."""
    is_plain = first.annotation in (int, float, str, bool, "int", "float", "str", "bool")
    return first.name != "device" and (
        is_plain or first.default is not REQUIRED or first.name in ("n", "dtype")
    )


def _annotation(function: TaskFunction, parameter: inspect.Parameter) -> Any:
    """Resolve one parameter's annotation alone, so that a type-checking-only name elsewhere does no harm."""
    holder = types.SimpleNamespace(__annotations__={"axis": parameter.annotation})
    names = {**vars(typing), **vars(npt), "np": np, "npt": npt, **inspect.unwrap(function).__globals__}
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["axis"]
    except NameError as error:
        raise ValueError(
            f"its annotation cannot be read ({error}); import that name at run time too"
        ) from error
