"""Capture what a task prints, from Python, C, a child process or a kernel."""

import ctypes
import faulthandler
import io
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO

MAX_TEXT_LENGTH = 8000
MAX_TIME_LIMIT_S = 1e9  # faulthandler rejects much larger ones
_UNBUFFERED = 2  # _IONBF
# Copies a growing file to standard error. It empties the file for each byte of its input, and ends with that.
_ECHO = """
import os, select, sys
file, shown, last = int(sys.argv[1]), 0, b"\\n"
while True:
    is_asked = select.select([0], [], [], 0.05)[0]
    while text := os.pread(file, 65536, shown):
        if os.isatty(2) and last.endswith(b"\\n"):
            os.write(2, b"\\r\\x1b[K")  # erases the progress bar
        shown += os.write(2, last := text)
    if is_asked:
        if not os.read(0, 1):
            break
        os.ftruncate(file, shown := 0)
        os.write(1, b".")
"""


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
    """Captures a task's output by redirecting file descriptors 1 and 2 to a file."""

    def __init__(self, path: Path | None = None) -> None:
        """A file at `path` keeps the running job's output if this process dies."""
        self._file = path.open("a+b", buffering=0) if path else tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._originals = {number: os.dup(number) for number in (1, 2)}
        # What C has buffered would be lost in a crash.
        libc = ctypes.CDLL(None)
        libc.fflush(None)
        if sys.platform == "linux":
            libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _UNBUFFERED, 0)
        self._flush_c = libc.fflush

    def keep_stacks_on_stderr(self) -> None:
        """Send the stack of a crash or a hang to the real standard error, where the driver reads it."""
        if faulthandler.is_enabled():
            faulthandler.enable(self._originals[2], all_threads=False)
        # `remote.last_output` asks for the stack of a hang. The handler is in C, so it does not need the GIL.
        faulthandler.register(signal.SIGURG, self._originals[2], all_threads=False)

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        """End this process, with its stack on the real standard error, if the block takes longer than this."""
        faulthandler.dump_traceback_later(min(seconds, MAX_TIME_LIMIT_S), exit=True, file=self._originals[2])
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    @contextmanager
    def capturing(self) -> Iterator[None]:
        for number in self._originals:
            os.dup2(self._file.fileno(), number)
        text = self._python_stream()
        try:
            with redirect_stdout(text), redirect_stderr(text):
                yield
        finally:
            self._flush_c(None)
            for number, original in self._originals.items():
                os.dup2(original, number)

    def _python_stream(self) -> TextIO:
        return io.TextIOWrapper(
            io.FileIO(2, "w", closefd=False), "utf-8", "backslashreplace", write_through=True
        )

    def take(self) -> str:
        """Return the captured output, truncated if it is long, and clear it."""
        descriptor = self._file.fileno()
        if not (size := os.fstat(descriptor).st_size):
            return ""
        ends = os.pread(descriptor, MAX_TEXT_LENGTH, 0)
        ends += os.pread(descriptor, MAX_TEXT_LENGTH, max(size - MAX_TEXT_LENGTH, MAX_TEXT_LENGTH))
        self._clear()
        return truncate(ends.decode(errors="replace"))

    def _clear(self) -> None:
        self._file.truncate(0)


class EchoedOutputCapture(OutputCapture):
    """Captures a task's output and also shows it at once, as an inline run needs.

    Another process shows it, so that it appears even if this one hangs or crashes.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        descriptor = self._file.fileno()
        self._echo = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _ECHO, str(descriptor)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=[descriptor],
            start_new_session=True,  # Ctrl-C must not end it
        )

    def _python_stream(self) -> TextIO:
        # A notebook or a test runner has a stream of its own, on which it expects Python's output.
        with suppress(OSError, AttributeError):
            if sys.stderr.fileno() == 2:
                return super()._python_stream()
        return sys.stderr

    def _clear(self) -> None:
        """Have the other process show the rest of the file and empty it, and wait until it has."""
        assert self._echo.stdin
        assert self._echo.stdout
        with suppress(BrokenPipeError):
            self._echo.stdin.write(b".")
            self._echo.stdout.read(1)
        super()._clear()

    def close(self) -> None:
        self._clear()
        with self._echo, self._file:
            self._echo.kill()
        for original in self._originals.values():
            os.close(original)
