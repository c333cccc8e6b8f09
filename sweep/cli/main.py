"""The command: choose what to do, and turn how it ended into an exit status."""

import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sweep.cli.interruption import Interruption
from sweep.errors import SweepError
from sweep.version import VERSION

_RESULT_COMMANDS = ("report", "best", "compare", "export")


class _StandardError(logging.Handler):
    """Looks the stream up for each line, since the progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"sweep: {record.getMessage()}", file=sys.stderr, flush=True)


@contextmanager
def _logging_to_standard_error() -> Iterator[None]:
    logger = logging.getLogger("sweep")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [_StandardError()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    with _logging_to_standard_error(), Interruption() as interruption:
        try:
            status = _dispatch(argv)
            sys.stdout.flush()
            return status
        except SweepError as error:
            print(f"sweep: error: {error}", file=sys.stderr)
            return error.exit_status
        except KeyboardInterrupt:
            return 128 + interruption.signal_number
        except BrokenPipeError:  # as in `sweep dry_run=true | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE


def _dispatch(argv: list[str]) -> int:
    """Each branch imports only what it needs, which keeps the quick ones quick."""
    command = argv[0].casefold() if argv else ""
    if command == "--version":
        print(f"sweep {VERSION}")
        return 0
    if command in _RESULT_COMMANDS:
        from sweep.cli import result_commands

        return result_commands.main(command, argv[1:])
    if command == "tasks":
        from sweep.cli.listing import list_tasks

        return list_tasks(argv[1:])
    if command == "doctor":
        from sweep.cli.doctor import doctor

        return doctor(argv[1:])
    if command == "tune":
        from sweep.cli.tune import tune_command

        return tune_command(argv[1:])
    from sweep.cli.sweeping import sweep_command

    return sweep_command(argv)
