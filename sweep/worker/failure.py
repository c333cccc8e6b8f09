"""The message of a point that raised."""

import re
import traceback
from pathlib import Path

from sweep.paths import PACKAGE, TASKS

_COMPILER_ERROR = re.compile(
    r"^.*(\b(error|fatal)( #\S+)?\s*:|undefined reference|cannot find -l).*", re.MULTILINE
)
_TOO_MUCH = re.compile(r"uses too much (.+?) \((0x\w+) bytes, (0x\w+) max\)")


def describe_failure(error: BaseException) -> str:
    """Format an error for the user: its cause on the first line, then a traceback of only the task's frames."""
    report = traceback.TracebackException.from_exception(error)
    theirs = [
        frame
        for frame in report.stack
        if not Path(frame.filename).is_relative_to(PACKAGE) or Path(frame.filename).is_relative_to(TASKS)
    ]
    report.stack = traceback.StackSummary.from_list(theirs)
    cause, details = (
        _cause(type(error).__name__, str(report)),
        "".join(report.format()).replace("\0", "").rstrip(),
    )
    return cause if details.endswith(cause) and "\n" not in details else f"{cause}\n{details}"


def _cause(kind: str, message: str) -> str:
    lines = [line.strip() for line in message.replace("\0", "").splitlines() if line.strip()]
    if not lines:
        return kind
    line = lines[0]
    if "compil" in kind.lower():  # a log may open with warnings, and Triton's ends with its cause
        found = _COMPILER_ERROR.search("\n".join(lines))
        line = found[0] if found else lines[-1] if line.startswith("at ") else line
    return f"{kind}: {_TOO_MUCH.sub(_in_decimal, line)}"


def _in_decimal(excess: re.Match[str]) -> str:
    what = excess[1].replace("shared data", "static shared memory")
    return f"asks for {int(excess[2], 16):,} bytes of {what}, and the limit is {int(excess[3], 16):,}"
