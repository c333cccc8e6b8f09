"""Format the error that a point raised, and detect out-of-memory errors."""

import re
import traceback
from pathlib import Path

from sweep.paths import PACKAGE, TASKS

_COMPILER_ERROR = re.compile(
    r"^.*(\b(error|fatal)( #\S+)?\s*:|undefined reference|cannot find -l).*", re.MULTILINE
)
_RESOURCE_EXCESS = re.compile(r"uses too much (.+?) \((0x\w+) bytes, (0x\w+) max\)")
_NO_MEMORY = re.compile(
    r"out.?of.?memory|MemoryAllocation|RESOURCE_EXHAUSTED|_ALLOC(ATION)?_FAILED"
    r"|bad_alloc|(can't|cannot) allocate memory"
    # cuBLAS, cuDNN and similar libraries report these when there is no memory for a handle or a workspace.
    r"|\bCU[A-Z]+_(STATUS_)?(NOT_INITIALIZED|INTERNAL_ERROR)|unable to find (an engine|a valid cuDNN algorithm)",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error, or one that led to it, reports a lack of GPU or host memory."""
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
    task_frames = [
        frame
        for frame in report.stack
        if not Path(frame.filename).is_relative_to(PACKAGE) or Path(frame.filename).is_relative_to(TASKS)
    ]
    report.stack = traceback.StackSummary.from_list(task_frames)
    cause = _cause_line(type(error).__name__, str(report))
    details = "".join(report.format()).replace("\0", "").rstrip()
    return cause if details.endswith(cause) and "\n" not in details else f"{cause}\n{details}"


def _cause_line(kind: str, message: str) -> str:
    """Summarise an error as "Type: message" on one line. For a compiler's log, use its first error."""
    lines = [line.strip() for line in message.replace("\0", "").splitlines() if line.strip()]
    if not lines:
        return kind
    line = lines[0]
    if "compil" in kind.lower():  # a log may open with warnings, and Triton's ends with its cause
        found = _COMPILER_ERROR.search("\n".join(lines))
        line = found[0] if found else lines[-1] if line.startswith("at ") else line
    return f"{kind}: {_RESOURCE_EXCESS.sub(_describe_excess, line)}"


def _describe_excess(excess: re.Match[str]) -> str:
    """Reword the compiler's "uses too much" error with decimal byte counts instead of hexadecimal."""
    what = excess[1].replace("shared data", "static shared memory")
    return f"asks for {int(excess[2], 16):,} bytes of {what}, and the limit is {int(excess[3], 16):,}"
