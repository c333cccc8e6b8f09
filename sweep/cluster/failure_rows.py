"""Result rows for points whose process crashed or timed out."""

import itertools
import re

from sweep.cluster.retries import MAX_LOST_NODES
from sweep.errors import one_line
from sweep.model.columns import Row
from sweep.model.job import Job
from sweep.model.status import Status
from sweep.paths import PACKAGE, TASKS

_BUILD_LOCK_REMEDY = (
    "it waits for another program's PyTorch build, so if none is running, remove the file `lock` "
    "from the extension's folder in TORCH_EXTENSIONS_DIR or ~/.cache/torch_extensions"
)


def timeout_row(job: Job, stderr_tail: str) -> Row:
    """Build a timeout's row, with the limit, a remedy and the task's stack from `stderr_tail`."""
    dumps = re.findall(r"\(most recent call first\):\n((?:  File .*\n)*)", stderr_tail)
    stack = _task_stack(dumps[-1]) if dumps else ""  # the main thread's is the last
    waits_for_lock = re.search(r'/torch/utils/file_baton\.py", line \d+ in wait', stack)
    remedy = _BUILD_LOCK_REMEDY if waits_for_lock else "fix a hang, or raise timeout="
    message = f"it did not finish within {job.points[0].method.timeout:g} s; {remedy}\n{stack}"
    return {"status": Status.TIMEOUT, "message": message.rstrip()}


def reached_time_limit(stderr_tail: str) -> bool:
    """Return whether a dead actor ended itself at its time limit, for which faulthandler prints this line."""
    return bool(re.search(r"^Timeout \([\d:.]+\)!\nThread ", stderr_tail, re.MULTILINE))


def lost_nodes_row() -> Row:
    """Build the row of a point whose node was lost on too many attempts."""
    return {
        "status": Status.CRASHED,
        "message": f"{MAX_LOST_NODES} nodes were lost while they ran it; check their logs",
    }


def _task_stack(dump: str) -> str:
    """Reduce a faulthandler stack dump to the task's frames, outermost first, with the user's paths."""
    # The dump is in ASCII. Surrogates stay escaped, as a row cannot hold them.
    escape = r"\\(?:x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|U[0-9a-f]{8})"
    lines = re.sub(escape, lambda match: chr(int(match[0][2:], 16)), dump).split("\n")[:-1]
    callers = re.compile(r"/sweep/(worker/worker|cluster/remote)\.py")
    task_frames = [
        line
        for line in itertools.takewhile(lambda line: not callers.search(line), lines)
        if not _is_sweep_frame(line)
    ]
    return re.sub(r'".*/task-[0-9a-f]{16}/', '"/', "".join(f"{line}\n" for line in reversed(task_frames)))


def _is_sweep_frame(frame: str) -> bool:
    is_installed_here = f'"{PACKAGE}/' in frame and f'"{TASKS}/' not in frame
    return is_installed_here or bool(re.search(r"/package-[0-9a-f]{16}/sweep/", frame))


def crash_row(ray_error: str, stderr_tail: str) -> Row:
    """Build a crash's row, with the cause and the task's stack. `ray_error` is empty for an inline run."""
    fatal = re.search(r"Fatal Python error: (.*)\n\s*.*\n((?:  File .*\n)*)", stderr_tail)
    if fatal:
        message = f"the process died: {fatal[1]}\n{_task_stack(fatal[2])}"
        return {"status": Status.CRASHED, "message": message.rstrip()}
    if "low on memory" in ray_error or "OutOfMemoryError" in ray_error:
        cause = "Ray killed it, as the node ran out of memory; use a smaller size"
    elif not ray_error or "SYSTEM_ERROR" in ray_error or "ActorDiedError" in ray_error:
        cause = "it exited or was killed; look for os._exit in the task, or an out-of-memory kill in dmesg"
    else:
        cause = one_line(ray_error)[:500]
    return {"status": Status.CRASHED, "message": f"the process died: {cause}"}
