import shlex

from sweep.config.application import Application
from sweep.config.plan import make_plan


def plan(arguments, **options):
    """Plan a run from its arguments, without starting it."""
    return make_plan(
        Application(shlex.split(arguments) if isinstance(arguments, str) else arguments), **options
    )


def values(arguments, *axes):
    """List each planned point's value of one axis, or its tuple of values for several axes."""
    rows = [{**point.axes, "task": point.task, "timer": point.timer} for point in plan(arguments).points]
    return [tuple(row.get(axis) for axis in axes) if len(axes) > 1 else row[axes[0]] for row in rows]
