"""`sweep tasks` lists tasks with their axes and defaults, and the experiments."""

import argparse
import inspect
from collections.abc import Sequence

from sweep.api.axes import REQUIRED, Axis
from sweep.config.application import Application
from sweep.model.point import Value
from sweep.model.units import format_range
from sweep.taskfile.loading.lookup import BUILT_IN, find_task


def list_tasks(argv: Sequence[str]) -> int:
    """Print the named tasks, or all built-in ones, and then the experiments."""
    parser = argparse.ArgumentParser(
        "sweep tasks", description="List tasks, their axes, and the experiments."
    )
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="a name, FILE.py or FILE.py:NAME")
    parser.add_argument("--config-dir", "-cd", help="also list the experiments under this folder")
    flags = parser.parse_intermixed_args(argv)
    application = Application(["--config-dir", flags.config_dir] if flags.config_dir else [])
    for spec in flags.tasks or BUILT_IN:
        task = find_task(spec.removeprefix("task="), application.config_dirs).task
        summary = (inspect.getdoc(task.function) or "").partition("\n")[0]
        print(
            f"{task.name}: {summary} (timer={task.timer})" if summary else f"{task.name} (timer={task.timer})"
        )
        for axis in task.axes.values():
            label = axis.name if axis.default is REQUIRED else f"{axis.name}={axis.default}"
            print(f"  {label:<22} {_describe_values(axis)}")
        for name, candidates in task.tune.items():
            print(f"  tune {name}={_format_candidates(candidates)}")
        for constraint in task.where:
            print(f"  where {constraint}")
        print()
    print("experiments:")
    for name in application.options("experiment"):
        print(f"  {name}")
    return 0


def _format_candidates(values: Sequence[Value]) -> str:
    """Format candidates in the syntax of the command line."""
    if isinstance(values, range):
        return format_range(values)
    return ",".join("null" if value is None else str(value) for value in values)


def _describe_values(axis: Axis) -> str:
    """Describe the values that an axis accepts."""
    if axis.choices:
        values = ", ".join(map(str, axis.choices))
    elif axis.is_shape:
        values = axis.shape_description
    elif axis.allowed:
        values = axis.range_description
    else:
        values = "a dtype" if axis.is_dtype else axis.kind
    return f"{values} (required)" if axis.default is REQUIRED else values
