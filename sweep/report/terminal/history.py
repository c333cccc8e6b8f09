"""Prints the steps of a history."""

from sweep.analysis.history.segmentation import Step
from sweep.analysis.history.steps import History
from sweep.report.history import point_names, step_columns, summary
from sweep.report.text import show, table_lines


def print_history(history: History) -> None:
    if history.steps:
        columns = step_columns(history.steps, point_names(history))
        show([*table_lines(columns, list(map(_style, history.steps))), ("", "")])
    show((sentence, "") for sentence in summary(history))


def _style(step: Step) -> str:
    return ("red" if step.log_ratio > 0 else "green") if step.blames_code else "yellow"
