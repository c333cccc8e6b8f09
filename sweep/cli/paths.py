"""This module parses the subcommands' path arguments and prepares their output paths."""

import argparse
import sys
import time
from pathlib import Path

from sweep.errors import UsageError, explain_write
from sweep.model.user_path import user_path

NEW_FOLDERS = Path("results")
RUN_HELP = "a run's folder, or a results.arrow"


def path_argument(text: str) -> Path:
    """Parse a path argument, expanding `~`."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        return user_path(text)
    except UsageError as error:  # argparse would replace its message
        raise argparse.ArgumentTypeError(str(error)) from error


def add_runs_and_out(parser: argparse.ArgumentParser, out_help: str) -> None:
    """Add the runs to read and `--out`. The help of `--out` is completed with its default."""
    parser.add_argument("runs", metavar="RUN", nargs="+", type=path_argument, help=RUN_HELP)
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=path_argument,
        help=f"{out_help} (default: the folder of a single run, else a new one in {NEW_FOLDERS}/)",
    )


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {folder}: {explain_write(error)}") from error


def new_results_folder(prefix: str) -> Path:
    """Create a new folder in `NEW_FOLDERS`, named by the prefix and the current time."""
    from sweep.results.files import make_unique_folder

    make_folder(NEW_FOLDERS)
    return make_unique_folder(NEW_FOLDERS, time.strftime(f"{prefix}-%Y%m%d-%H%M%S"), "-")


def prepare_file(path: Path) -> None:
    """Check that an output path is not a folder, and create its parent folder."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file")
    make_folder(path.parent)


def print_paths(*paths: Path) -> None:
    """Tell the user, on stderr, which files were written."""
    from sweep.report.text import show

    show([(f"See {' and '.join(map(str, paths))}", "")], sys.stderr)
