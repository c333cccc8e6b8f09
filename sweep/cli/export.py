"""`sweep export` converts the results of runs to another file format."""

import argparse

from sweep.cli.paths import RUN_HELP, path_argument, prepare_file, print_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+", type=path_argument, help=RUN_HELP)
    parser.add_argument("file", metavar="FILE", type=path_argument, help="its extension chooses the format")


def execute(options: argparse.Namespace) -> int:
    """Write runs as .parquet, .csv, or Google Benchmark's .json; or their Triton winners as a .py module."""
    from sweep.results.export import export, writer_for
    from sweep.results.merge import load_runs

    if options.file.suffix.lower() == ".py":
        from sweep.report.tuned_module import write_module as write
    else:
        write = export
        writer_for(options.file)
    table = load_runs(options.runs)
    prepare_file(options.file)
    write(table, options.file)
    print_paths(options.file)
    return 0
