"""The text of a command that starts a run: a line for the shell, or a Python call if the task is a function."""

import ast
import codecs
import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from sweep.model.units import shell_quote

GRID, SEARCH = ("-m",), ("tune",)

_PROGRAM = ("python", "-m", "sweep")
_MODE_LENGTHS = {"-m": 1, "tune": 1, "bisect": 3}


class CommandLine(NamedTuple):
    """A command, as a run stores it and as the reports print it."""

    words: Sequence[str]  # Hydra's flags and overrides
    mode: tuple[str, ...] = ()  # GRID, SEARCH, `bisect` with its two commits, or nothing for one point
    function: str | None = None  # the name of the task, if it is a function

    def __str__(self) -> str:
        if self.function:
            return f"sweep.{'tune' if self.is_search else 'run'}({list(self.words)!r}, task={self.function})"
        return " ".join(map(shell_quote, [*_PROGRAM, *self.mode, *self.words]))

    @property
    def is_search(self) -> bool:
        return self.mode == SEARCH

    @classmethod
    def parse(cls, text: str) -> "CommandLine":
        """Read the text that `str` returns."""
        if call := re.fullmatch(r"sweep\.(run|tune)\((\[.*\]), task=(.*)\)", text):
            return cls(ast.literal_eval(call[2]), SEARCH if call[1] == "tune" else GRID, call[3])
        quoted = re.findall(r"""(?:[^\s'"]|'[^']*'|"[^"]*")+""", text)
        words = [_unquote(word) for word in quoted[len(_PROGRAM) :]]
        length = _MODE_LENGTHS.get(words[0], 0) if words else 0
        return cls(words[length:], tuple(words[:length]))


def _unquote(word: str) -> str:
    """Reverse `shell_quote`. `shlex` cannot read the `$'...'` in which control characters are quoted."""
    if word.startswith("$'"):
        return os.fsdecode(codecs.decode(word[2:-1], "unicode_escape").encode("latin-1"))
    return shlex.split(word)[0]
