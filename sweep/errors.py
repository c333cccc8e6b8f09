"""The errors that a user can act on. Each message is one line that gives the cause and then the remedy."""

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
    """The arguments or the config are invalid, so nothing was started."""

    exit_status = 2


def suggest(word: str, known: Iterable[str], fallback: str = "") -> str:
    """Suggest the known word closest to a misspelled one. If none is close, return `fallback` or list them all."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if nearest:
        return f"did you mean '{by_folded[nearest[0]]}'?"
    return fallback or f"choose from {', '.join(by_folded.values())}"


def explain_write(error: OSError, elsewhere: str = "choose another place") -> str:
    """Return the cause and the remedy of a failed write. `elsewhere` says how to write to another place."""
    remedy = _WRITE_REMEDIES.get(error.errno or 0, "check that disk or mount")
    alternative = "" if error.errno == errno.EMFILE else f", or {elsewhere}"
    return f"{error.strerror or error}; {remedy}{alternative}"


def one_line(text: object) -> str:
    """Collapse each run of whitespace, including line breaks, into one space."""
    return " ".join(str(text).split())
