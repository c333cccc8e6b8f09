"""Catching what a task prints, from Python, C, a child process or a kernel."""

import ctypes
import faulthandler
import io
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

LONGEST_TEXT = 8000


def truncate(text: str) -> str:
    """Cut the middle out of a long text, and make it valid Unicode."""
    if len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 2]}\n[...]\n{text[-LONGEST_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


class OutputPassthrough:
    """Lets it through at once, as a debugger needs; Python's output joins the progress on standard error."""

    @contextmanager
    def capturing(self) -> Iterator[None]:
        with redirect_stdout(sys.stderr):
            yield

    def take(self) -> str:
        return ""


class OutputCapture(OutputPassthrough):
    """Points the process's descriptors 1 and 2 at a file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._originals = {number: os.dup(number) for number in (1, 2)}
        self._flush_c = ctypes.CDLL(None).fflush
        if faulthandler.is_enabled():  # the driver reads a crash's stack from the real standard error
            faulthandler.enable(self._originals[2], all_threads=False)
        # `remote.stderr_tail` asks for the stack of a hang. The handler is in C, so it does not need the GIL.
        faulthandler.register(signal.SIGURG, self._originals[2], all_threads=False)

    @contextmanager
    def capturing(self) -> Iterator[None]:
        for number in self._originals:
            os.dup2(self._file.fileno(), number)
        text = io.TextIOWrapper(
            io.FileIO(1, "w", closefd=False), "utf-8", "backslashreplace", write_through=True
        )
        try:
            with redirect_stdout(text), redirect_stderr(text):
                yield
        finally:
            self._flush_c(None)
            for number, original in self._originals.items():
                os.dup2(original, number)

    def take(self) -> str:
        descriptor = self._file.fileno()
        if not (size := os.fstat(descriptor).st_size):
            return ""
        ends = os.pread(descriptor, LONGEST_TEXT, 0)
        ends += os.pread(descriptor, LONGEST_TEXT, max(size - LONGEST_TEXT, LONGEST_TEXT))
        os.ftruncate(descriptor, 0)
        return truncate(ends.decode(errors="replace"))
