"""`sweep.run`: the command's work, with a table for its answer."""

import shlex
from collections.abc import Sequence

import pyarrow as pa

from sweep.cli.call import Call
from sweep.cli.dry_run import planned_table
from sweep.cli.session import Session
from sweep.grid.application import Application


def run_overrides(overrides: Sequence[str] | str) -> pa.Table:
    arguments = shlex.split(overrides) if isinstance(overrides, str) else [str(word) for word in overrides]
    call = Call(Application(["-m", *arguments]))
    if call.plan.settings.dry_run:
        return planned_table(call)
    session = Session(call)
    session.run()
    return session.table
