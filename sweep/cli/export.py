"""`sweep export` converts a run's results to another file format."""

import argparse

from sweep.cli.paths import RUN_HELP, path_argument, prepare_file, print_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=path_argument, help=RUN_HELP)
    parser.add_argument("file", metavar="FILE", type=path_argument, help="its extension chooses the format")


def execute(options: argparse.Namespace) -> int:
    """Write a run as .parquet, .csv, or .json in Google Benchmark's format."""
    from sweep.results.export import export, writer_for
    from sweep.results.merge import load_runs

    writer_for(options.file)
    table = load_runs([options.run])
    prepare_file(options.file)
    export(table, options.file)
    print_paths(options.file)
    return 0
