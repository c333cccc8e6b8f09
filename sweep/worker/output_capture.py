"""Capture what a task prints, from Python, C, a child process or a kernel."""

import ctypes
import faulthandler
import io
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

MAX_TEXT_LENGTH = 8000


def truncate(text: str) -> str:
    """Cut the middle out of a long text, and make it valid Unicode."""
    if len(text) > MAX_TEXT_LENGTH:
        text = f"{text[: MAX_TEXT_LENGTH // 2]}\n[...]\n{text[-MAX_TEXT_LENGTH // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


class OutputPassthrough:
    """Shows a task's output at once, as a debugger needs. Python's standard output goes to standard error."""

    @contextmanager
    def capturing(self) -> Iterator[None]:
        with redirect_stdout(sys.stderr):
            yield

    def take(self) -> str:
        return ""


class OutputCapture(OutputPassthrough):
    """Captures a task's output by redirecting file descriptors 1 and 2 to a temporary file."""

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
        """Return the captured output, truncated if it is long, and clear it."""
        descriptor = self._file.fileno()
        if not (size := os.fstat(descriptor).st_size):
            return ""
        ends = os.pread(descriptor, MAX_TEXT_LENGTH, 0)
        ends += os.pread(descriptor, MAX_TEXT_LENGTH, max(size - MAX_TEXT_LENGTH, MAX_TEXT_LENGTH))
        os.ftruncate(descriptor, 0)
        return truncate(ends.decode(errors="replace"))
