"""The message of a point that raised, and whether it ran out of memory."""

import re
import traceback
from pathlib import Path

from sweep.paths import PACKAGE, TASKS

_COMPILER_ERROR = re.compile(
    r"^.*(\b(error|fatal)( #\S+)?\s*:|undefined reference|cannot find -l).*", re.MULTILINE
)
_TOO_MUCH = re.compile(r"uses too much (.+?) \((0x\w+) bytes, (0x\w+) max\)")
_NO_MEMORY = re.compile(
    r"out.?of.?memory|MemoryAllocation|RESOURCE_EXHAUSTED|_ALLOC(ATION)?_FAILED"
    r"|bad_alloc|(can't|cannot) allocate memory"
    # cuBLAS, cuDNN and their kin say these when there is no room for a handle or a workspace.
    r"|\bCU[A-Z]+_(STATUS_)?(NOT_INITIALIZED|INTERNAL_ERROR)|unable to find (an engine|a valid cuDNN algorithm)",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error, or one that led to it, reports a lack of memory on the GPU or on the host."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is seen for seen in chain):
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return any(
        isinstance(one, MemoryError) or _NO_MEMORY.search("".join(traceback.format_exception_only(one)))
        for one in chain
    )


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
