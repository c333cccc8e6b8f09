"""The cycles of one call of a device function, after LLVM libc's GPU benchmarks."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

import sweep

SOURCE = Path(__file__).with_suffix(".cu")
WARP = 32
DEFAULT_CHARACTER, DEFAULT_NUMBER = "c", "0.5"


@sweep.task
def latency(
    device: sweep.Device,
    fn: Literal["isalnum", "isalpha", "sin", "exp", "sqrt"] = "isalnum",
    input: str = "auto",
    mode: Literal["thread", "warp", "block"] = "block",
    threads: Annotated[int, range(1, 1025)] = 64,
) -> sweep.Case:
    """Count the cycles that one call of a device function takes."""
    argument, answer = _classify(fn, input) if fn.startswith("is") else _calculate(fn, input)
    active = {"thread": 1, "warp": WARP, "block": threads}[mode]
    return sweep.time_device_function(
        device, SOURCE, f"latency_{fn}", inputs=np.full(active, argument), expected=np.full(active, answer)
    )


def _classify(fn: str, typed: str) -> tuple[Any, Any]:
    character = DEFAULT_CHARACTER if typed == "auto" else typed
    if len(character) != 1:
        raise sweep.Skip(f"fn={fn} takes one character as its input, not '{typed}'")
    return np.int32(ord(character)), np.int32(character.isascii() and getattr(character, fn)())


def _calculate(fn: str, typed: str) -> tuple[Any, Any]:
    try:
        number = np.float64(DEFAULT_NUMBER if typed == "auto" else typed)
    except ValueError:
        raise sweep.Skip(f"fn={fn} takes a number as its input, not '{typed}'") from None
    with np.errstate(all="ignore"):
        return number, getattr(np, fn)(number)
