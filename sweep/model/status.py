"""Define the statuses with which a point can end."""

from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    ERROR = "error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    SKIPPED = "skipped"


FAILED_STATUSES = (Status.WRONG, Status.ERROR, Status.CRASHED, Status.TIMEOUT)
# Stands for a status where a version lacks the task or the point. A point's own row is then stored as skipped.
ABSENT = "absent"
