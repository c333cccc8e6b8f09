"""Failures that a user can act on. Each message is one line: the cause, then the remedy."""

import difflib
import errno
from collections.abc import Iterable

_WRITE_REMEDIES = {
    errno.ENOSPC: "free some space there",
    errno.EDQUOT: "free some space in your quota",
    errno.EFBIG: "raise the limit on the size of a file (ulimit -f)",
    errno.EROFS: "mount it for writing",
    errno.EACCES: "get permission to write there",
    errno.EPERM: "get permission to write there",
    errno.ENOENT: "check that its folder exists",
    errno.ENOTDIR: "move the file that has a folder's name in that path",
    errno.EEXIST: "move the file that has a folder's name in that path",
    errno.ENAMETOOLONG: "shorten the name",
    errno.EMFILE: "raise the limit on open files (ulimit -n)",
}


class SweepError(RuntimeError):
    """The run could not finish."""

    exit_status = 1


class UsageError(SweepError, ValueError):
    """A mistake in the call. Nothing was started."""

    exit_status = 2


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a word that is not among `known`: the nearest one, else all of them."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if nearest:
        return f"did you mean '{by_folded[nearest[0]]}'?"
    return f"choose from {', '.join(by_folded.values())}"


def explain_write(error: OSError, elsewhere: str = "choose another place") -> str:
    """Give the cause of a failed write, then its remedy. `elsewhere` says how to write to another place."""
    remedy = _WRITE_REMEDIES.get(error.errno or 0, "check that disk or mount")
    alternative = "" if error.errno == errno.EMFILE else f", or {elsewhere}"
    return f"{error.strerror or error}; {remedy}{alternative}"


def one_line(text: object) -> str:
    return " ".join(str(text).split())
