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
