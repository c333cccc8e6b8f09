"""`sweep.run`: the command's work, with a table for its answer."""

import shlex
from collections.abc import Sequence

import pyarrow as pa

from sweep.cli.dry_run import planned_table
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.invocation import Invocation
from sweep.engine.run import Run


def run_overrides(overrides: Sequence[str] | str) -> pa.Table:
    arguments = shlex.split(overrides) if isinstance(overrides, str) else [str(word) for word in overrides]
    application = Application(["-m", *arguments])
    invocation = Invocation(application, make_plan(application))
    if invocation.plan.settings.dry_run:
        return planned_table(invocation)
    run = Run(invocation)
    run.complete()
    return run.table
