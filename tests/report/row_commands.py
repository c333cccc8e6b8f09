"""Runs the command that the page gives for a row."""

import shlex

import sweep
from sweep.analysis.rows import Rows
from sweep.report.html.row_command import RowCommands


def row_arguments(rows, index):
    commands = RowCommands(rows)
    command = f"{commands.commands(index)[0].start} {commands.axes(index)}"
    return shlex.split(command.removeprefix("python -m sweep "))


def run_row_command(table, index, out):
    """Run a row's command in this process, and return its rows."""
    first, *rest = [*row_arguments(Rows(table), index), "cluster.address=inline", f"out={out}"]
    return (sweep.tune(rest) if first == "tune" else sweep.run([first, *rest])).to_pylist()
