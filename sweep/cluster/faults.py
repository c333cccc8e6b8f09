"""The row of a point whose actor died or overran."""

import itertools
import re

from sweep.cluster.retries import MOST_LOST_NODES
from sweep.errors import one_line
from sweep.model.columns import Row
from sweep.model.job import Job
from sweep.model.status import Status


def timeout_row(job: Job) -> Row:
    limit = job.points[0].method.timeout
    return {
        "status": Status.TIMEOUT,
        "message": f"it did not finish within {limit:g} s; fix a hang, or raise timeout=",
    }


def lost_nodes_row() -> Row:
    return {
        "status": Status.CRASHED,
        "message": f"{MOST_LOST_NODES} nodes were lost while they ran it; check their logs",
    }


def _task_stack(dump: str) -> str:
    """Python's dump of a dying thread, turned outermost first and with the user's own paths and frames."""
    inside_ray = itertools.takewhile(lambda line: "/sweep/cluster/remote.py" not in line, dump.splitlines())
    theirs = [line for line in inside_ray if not re.search(r"/package-[0-9a-f]{16}/sweep/", line)]
    stack = re.sub(r'".*/task-[0-9a-f]{16}/', '"/', "".join(f"{line}\n" for line in reversed(theirs)))
    # The dump is in ASCII. Surrogates stay escaped, as a row cannot hold them.
    escape = r"\\(?:x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|U[0-9a-f]{8})"
    return re.sub(escape, lambda match: chr(int(match[0][2:], 16)), stack)


def crash_row(ray_error: str, last_words: str) -> Row:
    """Name the cause of a death, then the task's stack. `last_words` ends the actor's standard error."""
    fatal = re.search(r"Fatal Python error: (.*)\n\s*.*\n((?:  File .*\n)*)", last_words)
    if fatal:
        message = f"the process died: {fatal[1]}\n{_task_stack(fatal[2])}"
        return {"status": Status.CRASHED, "message": message.rstrip()}
    if "low on memory" in ray_error or "OutOfMemoryError" in ray_error:
        cause = "Ray killed it, as the node ran out of memory; use a smaller size"
    elif "SYSTEM_ERROR" in ray_error or "ActorDiedError" in ray_error:
        cause = "it exited or was killed; look for os._exit in the task, or an out-of-memory kill in dmesg"
    else:
        cause = one_line(ray_error)[:500]
    return {"status": Status.CRASHED, "message": f"the process died: {cause}"}
