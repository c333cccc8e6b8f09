"""The command's entry point dispatches to a subcommand and converts its outcome to an exit status."""

import errno
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sweep.cli.interruption import Interruption
from sweep.errors import SweepError, explain_write
from sweep.version import VERSION

_RESULT_COMMANDS = ("report", "best", "compare", "history", "export")
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _StderrHandler(logging.Handler):
    """A log handler that looks up `sys.stderr` for each line, because the progress bar replaces the stream."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"sweep: {record.getMessage()}", file=sys.stderr, flush=True)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("sweep")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status.

    Without `argv`, use this process's arguments and assume that the process exits afterwards.
    """
    if argv is not None:
        return _run_command(list(argv))
    # An ASCII locale would mangle the accents in arguments, paths and files.
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (None if it was closed)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = _run_command(sys.argv[1:])
    gc.freeze()  # or Python's exit spends tenths of a second collecting the libraries
    return status


def _run_command(argv: list[str]) -> int:
    """Run the subcommand, print any expected error as one line, and return the exit status."""
    with _logging_to_stderr(), Interruption() as interruption:
        try:
            try:
                return _dispatch(argv)
            finally:
                sys.stdout.flush()
        except SweepError as error:
            print(f"sweep: error: {error}", file=sys.stderr)
            return error.exit_status
        except KeyboardInterrupt:
            return 128 + interruption.signal_number
        except BrokenPipeError:  # as in `sweep dry_run=true | head`
            _discard_stdout()
            return 128 + signal.SIGPIPE
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise
            _discard_stdout()
            where = error.filename or "the output"
            print(f"sweep: error: cannot write {where}: {explain_write(error)}", file=sys.stderr)
            return 1


def _discard_stdout() -> None:
    """Redirect stdout to the null device, so that Python does not retry the failed write when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(argv: list[str]) -> int:
    """Run the subcommand that `argv` names. Each branch imports only what it needs, so that it starts quickly."""
    command = argv[0].casefold() if argv else ""
    if command == "--version":
        print(f"sweep {VERSION}")
        return 0
    if command in _RESULT_COMMANDS:
        from sweep.cli import result_commands

        return result_commands.main(command, argv[1:])
    if command == "tasks":
        from sweep.cli.tasks import list_tasks

        return list_tasks(argv[1:])
    if command == "doctor":
        from sweep.cli.doctor import doctor

        return doctor(argv[1:])
    if command == "tune":
        from sweep.cli.tune import tune_command

        return tune_command(argv[1:])
    if command == "bisect":
        from sweep.cli.bisect import bisect_command

        return bisect_command(argv[1:])
    from sweep.cli.grid import sweep_command

    return sweep_command(argv)
