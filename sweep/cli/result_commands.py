"""The subcommands that read results: report, best, compare and export.

Each imports what it needs when it runs, so that `--help` and a mistake in the call answer at once.
"""

import argparse
import errno
import gc
import importlib
from typing import NoReturn

from sweep.cli.without_pandas import start_arrow_without_pandas
from sweep.errors import UsageError, explain_write, one_line

_WRITES_ONLY = (errno.EROFS, errno.ENOSPC, errno.EDQUOT)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{one_line(message)}; see {self.prog} --help")


def main(command: str, arguments: list[str]) -> int:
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
        cause = explain_write(error) if error.errno in _WRITES_ONLY else f"{error.strerror}; {remedy}"
        raise UsageError(f"cannot use {error.filename}: {cause}") from error
    finally:
        gc.set_threshold(*thresholds)
