"""The message of a point that raised."""

import traceback
from pathlib import Path

from sweep.paths import PACKAGE, TASKS


def describe_failure(error: BaseException) -> str:
    """Format an error for the user, showing only the task's frames."""
    report = traceback.TracebackException.from_exception(error)
    theirs = [
        frame
        for frame in report.stack
        if not Path(frame.filename).is_relative_to(PACKAGE) or Path(frame.filename).is_relative_to(TASKS)
    ]
    report.stack = traceback.StackSummary.from_list(theirs)
    return "".join(report.format()).rstrip()
