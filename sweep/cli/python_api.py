"""`sweep.run` and `sweep.tune` do the command's work, and return a table instead of printing it."""

import shlex
import threading
from collections.abc import Callable, Sequence

import pyarrow as pa

from sweep.api.task import TaskFunction
from sweep.cli.dry_run import points_table
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.invocation import Invocation
from sweep.engine.run import Run
from sweep.taskfile.loading.from_function import task_from_function
from sweep.taskfile.loading.lookup import FoundTask
from sweep.taskfile.tracking.used_modules import unload_changed_modules

# A run uses process-wide state: Hydra's plugins, `sys.path` and, when inline, the working folder and the GPU.
_RUN_LOCK = threading.RLock()


def call_exclusively(
    work: Callable[[Sequence[str], FoundTask | None], pa.Table],
    overrides: Sequence[str] | str,
    function: TaskFunction | None,
) -> pa.Table:
    """Call `work` with the parsed overrides and the task, after any other thread's run has ended."""
    arguments = shlex.split(overrides) if isinstance(overrides, str) else [str(word) for word in overrides]
    with _RUN_LOCK:
        if function is None:
            unload_changed_modules()
        return work(arguments, None if function is None else task_from_function(function))


def run_overrides(arguments: Sequence[str], task: FoundTask | None) -> pa.Table:
    """Run the grid that the arguments describe, and return its rows."""
    application = Application(["-m", *arguments])
    invocation = Invocation(application, make_plan(application, task))
    if invocation.plan.settings.dry_run:
        return points_table(invocation)
    run = Run(invocation)
    run.execute()
    return run.table
