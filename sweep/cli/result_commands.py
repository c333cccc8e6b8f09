"""This module runs the subcommands that read results: report, best, compare, history and export.

Each imports its dependencies only when it runs, so that `--help` and usage errors are quick.
"""

import argparse
import errno
import gc
import importlib
from typing import NoReturn

from sweep.cli.without_pandas import start_arrow_without_pandas
from sweep.errors import UsageError, explain_write, one_line

_WRITE_ERRORS = (errno.EROFS, errno.ENOSPC, errno.EDQUOT)


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises UsageError instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{one_line(message)}; see {self.prog} --help")


def main(command: str, arguments: list[str]) -> int:
    """Parse the arguments of one of these subcommands, run it and return its exit status."""
    module = importlib.import_module(f"sweep.cli.{command}")
    parser = _Parser(prog=f"sweep {command}", description=module.execute.__doc__, allow_abbrev=False)
    module.add_arguments(parser)
    try:
        options = parser.parse_intermixed_args(arguments)
    except SystemExit:  # --help has been printed
        return 0
    start_arrow_without_pandas()
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)  # a large run makes millions of objects, and almost none is garbage
    try:
        return int(module.execute(options))
    except OSError as error:
        if error.filename is None:
            raise
        remedy = "check its permissions" if isinstance(error, PermissionError) else "check the path"
        cause = explain_write(error) if error.errno in _WRITE_ERRORS else f"{error.strerror}; {remedy}"
        raise UsageError(f"cannot use {error.filename}: {cause}") from error
    finally:
        gc.set_threshold(*thresholds)
