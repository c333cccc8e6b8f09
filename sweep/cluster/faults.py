"""What becomes of a job whose actor died, overran or lost its CUDA context. Without Ray."""

import itertools
import re

from sweep.cluster.schedule import Job
from sweep.columns import Row
from sweep.errors import one_line

MOST_FAULTS = 2
MOST_LOST_NODES = 5  # a point that takes its node down must not do so for ever


def blame(job: Job) -> bool:
    """Count a fault of the job's own. Returns whether it gets another try."""
    job.faults += 1
    return job.faults < MOST_FAULTS


def excuse(job: Job) -> bool:
    """Count the loss of its node. Returns whether it gets another try."""
    job.lost_nodes += 1
    return job.lost_nodes < MOST_LOST_NODES


def timeout_row(job: Job) -> Row:
    limit = job.point.method.timeout
    return {
        "status": "timeout",
        "message": f"it did not finish within {limit:g} s; fix a hang, or raise timeout=",
    }


def lost_nodes_row(job: Job) -> Row:
    return {
        "status": "crashed",
        "message": f"{job.lost_nodes} nodes were lost while they ran it; check their logs",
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
    """`last_words` is the end of the actor's standard error."""
    fatal = re.search(r"Fatal Python error: (.*)\n\s*.*\n((?:  File .*\n)*)", last_words)
    if fatal:
        stack = _task_stack(fatal[2])
        return {"status": "crashed", "message": f"{stack}the process died: {fatal[1]}"}
    if "low on memory" in ray_error or "OutOfMemoryError" in ray_error:
        cause = "Ray killed it, as the node ran out of memory; use a smaller size"
    elif "SYSTEM_ERROR" in ray_error or "ActorDiedError" in ray_error:
        cause = "it exited or was killed; look for os._exit in the task, or an out-of-memory kill in dmesg"
    else:
        cause = one_line(ray_error)[:500]
    return {"status": "crashed", "message": f"the process died: {cause}"}
