"""Failures that a user can act on. Each message is one line: the cause, then the remedy."""

import difflib
from collections.abc import Iterable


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


def one_line(text: object) -> str:
    return " ".join(str(text).split())
