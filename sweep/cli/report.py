"""`sweep report` merges runs and writes their HTML report."""

import argparse
from pathlib import Path

from sweep.cli.paths import add_runs_and_out, make_folder, new_results_folder, print_paths
from sweep.errors import UsageError

# This metadata key marks a results.arrow that `sweep report` derived from other runs, and so may replace.
_DERIVED_KEY = "derived"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runs_and_out(parser, "where to write")


def execute(options: argparse.Namespace) -> int:
    """Merge runs, finished or not; print the table; write results.arrow and report.html."""
    from sweep.report.html.page import write_page
    from sweep.report.terminal.results import print_results
    from sweep.results import files, merge, ownership, schema

    sources = {run.resolve() for run in options.runs}
    only_run = options.runs[0] if len(sources) == 1 and options.runs[0].is_dir() else None
    out: Path | None = options.out or only_run
    is_in_place = out and sources in ({out.resolve()}, {(out / merge.RESULTS_FILE).resolve()})
    is_refreshed = bool(is_in_place and only_run and (only_run / merge.PARTS_FOLDER).is_dir())
    table = merge.load_runs(options.runs, restore=is_refreshed)
    out = out or new_results_folder("report")
    make_folder(out)  # first, since a path through a missing folder hides what it leads to
    ownership.require_replaceable(out / merge.REPORT_FILE)
    if is_in_place:
        if is_refreshed:
            files.write_arrow(table, out / merge.RESULTS_FILE)
    else:
        _require_no_run_in(out)
        files.write_arrow(schema.with_metadata(table, **{_DERIVED_KEY: True}), out / merge.RESULTS_FILE)
    write_page(table, out / merge.REPORT_FILE)
    print_results(table)
    print_paths(out / merge.RESULTS_FILE, out / merge.REPORT_FILE)
    return 0


def _require_no_run_in(out: Path) -> None:
    """Raise UsageError if the output folder holds results that `sweep report` did not derive."""
    from sweep.results import files, merge, ownership, plan_file

    inside_parts = (
        out.resolve().name == merge.PARTS_FOLDER and (out.resolve().parent / plan_file.PLAN_FILE).exists()
    )
    holds_a_run = inside_parts or (out / merge.PARTS_FOLDER).is_dir()
    if not holds_a_run and (out / merge.RESULTS_FILE).exists():
        try:
            metadata = files.read_results(out / merge.RESULTS_FILE).schema.metadata
        except ownership.ForeignFileError:
            metadata = {}
        holds_a_run = f"sweep.{_DERIVED_KEY}".encode() not in metadata
    if holds_a_run:
        raise UsageError(
            f"{out} holds results of its own, which this would replace; give --out another folder"
        )
