"""`sweep history` lists the commits at which each point's time changed."""

import argparse
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweep.cli.paths import add_runs_and_out, make_folder, new_results_folder, print_paths
from sweep.errors import UsageError

HISTORY_FILE = "history.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runs_and_out(parser, f"where to write {HISTORY_FILE}")


def execute(options: argparse.Namespace) -> int:
    """List each step in a point's time with the commit that holds it, and write history.html."""
    from sweep.analysis.history.steps import find_history
    from sweep.analysis.provenance import COMMIT
    from sweep.report.html.history_page import write_history_page
    from sweep.report.terminal.history import print_history
    from sweep.results import merge, ownership, schema

    table = merge.load_runs(options.runs)
    stored = schema.commits(table)
    named = set(schema.with_keys(table)[COMMIT].drop_null().unique().to_pylist())
    history = find_history(table, _commits_of_working_folder(named - stored.keys()) | stored)
    if not history.series:
        raise UsageError("these runs hold only searches; measure a grid, for example with git=A..B")
    only_run = options.runs[0] if len(options.runs) == 1 and options.runs[0].is_dir() else None
    out = options.out or only_run or new_results_folder("history")
    make_folder(out)
    ownership.require_replaceable(out / HISTORY_FILE)
    print_history(history)
    write_history_page(history, out / HISTORY_FILE)
    print_paths(out / HISTORY_FILE)
    return 0


def _commits_of_working_folder(hashes: Collection[str]) -> dict[str, dict[str, Any]]:
    """Look up commits that a run names but does not describe, as in format 2. Those not found are left out."""
    from sweep.model.versions import describe_commits
    from sweep.taskfile.versions.repository import GitError, Repository

    # A stored file must not pass an option to git.
    if wanted := [commit for commit in hashes if commit.isalnum()]:
        with suppress(GitError):
            found = Repository.holding(Path.cwd()).log("--no-walk", "--ignore-missing", *wanted)
            return describe_commits(found)
    return {}
