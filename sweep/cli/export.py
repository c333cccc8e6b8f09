"""`sweep export`."""

import argparse

from sweep.cli.paths import RUN_HELP, announce, prepare_file, typed_path


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=typed_path, help=RUN_HELP)
    parser.add_argument("file", metavar="FILE", type=typed_path, help="its extension chooses the format")


def execute(options: argparse.Namespace) -> int:
    """Write a run as .parquet, .csv, or .json in Google Benchmark's format."""
    from sweep.results.export import export, writer_for
    from sweep.results.merge import load_runs

    writer_for(options.file)
    table = load_runs([options.run])
    prepare_file(options.file)
    export(table, options.file)
    announce(options.file)
    return 0
