"""What becomes of a job whose actor died, overran or lost its CUDA context. Without Ray."""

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


def crash_row(ray_error: str, last_words: str) -> Row:
    """`last_words` is the end of the actor's standard error."""
    fatal = re.search(r"Fatal Python error: (.*)\n\s*.*\n((?:  File .*\n)*)", last_words)
    if fatal:
        frames = [
            line for line in fatal[2].splitlines() if not re.search(r"/(ray|sweep|package-\w+/sweep)/", line)
        ]
        stack = "".join(f"{line}\n" for line in reversed(frames))
        return {"status": "crashed", "message": f"{stack}the process died: {fatal[1]}"}
    if "low on memory" in ray_error or "OutOfMemoryError" in ray_error:
        cause = "Ray killed it, as the node ran out of memory; use a smaller size"
    elif "SYSTEM_ERROR" in ray_error or "ActorDiedError" in ray_error:
        cause = "it exited or was killed; look for os._exit in the task, or an out-of-memory kill in dmesg"
    else:
        cause = one_line(ray_error)[:500]
    return {"status": "crashed", "message": f"the process died: {cause}"}
