"""Chooses a search's winner among its finalists, for both the search and `sweep best`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from sweep.analysis.rows import SPEEDUP, TIME

Finalist = TypeVar("Finalist")


def rank_finalists(
    finalists: Iterable[Finalist], value: Callable[[Finalist, str], Any], by: str
) -> list[Finalist]:
    """Order the finalists of one play-off, the winner first. `value` pools a column over a finalist's repeats.

    The lowest `by` wins, and equal values go by time. Speed-ups are more exact than times, so they replace them.
    """
    ranked = sorted(finalists, key=lambda one: (value(one, by), value(one, TIME)))
    if by == TIME and all(value(one, SPEEDUP) for one in ranked):
        ranked.sort(key=lambda one: -value(one, SPEEDUP))
    return ranked
