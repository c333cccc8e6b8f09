"""Count the cycles of one call of a device function. The suite follows LLVM libc's GPU benchmarks."""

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
    argument, answer = (
        _character_and_answer(fn, input) if fn.startswith("is") else _number_and_answer(fn, input)
    )
    active = {"thread": 1, "warp": WARP, "block": threads}[mode]
    return sweep.time_device_function(
        device, SOURCE, f"latency_{fn}", inputs=np.full(active, argument), expected=np.full(active, answer)
    )


def _character_and_answer(fn: str, text: str) -> tuple[Any, Any]:
    """Parse the input of a character test such as `isalpha`, and return it with the expected result."""
    character = DEFAULT_CHARACTER if text == "auto" else text
    if len(character) != 1:
        raise sweep.Skip(f"fn={fn} takes one character as its input, not '{text}'")
    return np.int32(ord(character)), np.int32(character.isascii() and getattr(character, fn)())


def _number_and_answer(fn: str, text: str) -> tuple[Any, Any]:
    """Parse the input of a math function such as `sin`, and return it with the expected result."""
    try:
        number = np.float64(DEFAULT_NUMBER if text == "auto" else text)
    except ValueError:
        raise sweep.Skip(f"fn={fn} takes a number as its input, not '{text}'") from None
    with np.errstate(all="ignore"):
        return number, getattr(np, fn)(number)
