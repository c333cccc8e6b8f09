"""Describes a history in words and as a table, for both the terminal and the page."""

from collections.abc import Iterator, Sequence

from sweep.analysis.history.segmentation import Step
from sweep.analysis.history.series import Series
from sweep.analysis.history.steps import History
from sweep.model import units
from sweep.model.status import Status
from sweep.report.text import TextColumn

MAX_GAPS_NAMED = 5


def point_names(history: History) -> dict[Series, str]:
    """Name each series by its task, and by the labels that vary within that task."""
    values: dict[tuple[str, str], set[object]] = {}
    names = dict.fromkeys(name for series in history.series for name in series.labels)
    for series in history.series:
        for name in names:
            values.setdefault((series.labels["task"], name), set()).add(series.labels.get(name))

    def describe(series: Series) -> str:
        task = series.labels["task"]
        varying = [name for name in names if len(values[task, name]) > 1]
        return f"{units.format_value(task)} {units.format_labels(series.labels, varying)}".rstrip()

    return {series: describe(series) for series in history.series}


def step_columns(steps: Sequence[Step], names: dict[Series, str]) -> list[TextColumn]:
    intervals = [" to ".join(map(units.change, step.interval)) for step in steps]
    return [
        TextColumn("point", [names[step.series] for step in steps]),
        TextColumn("change", [units.change(step.ratio) for step in steps], numeric=True),
        TextColumn("interval", intervals, numeric=True),
        TextColumn("from", list(map(_evidence, steps))),
        TextColumn("commit", list(map(place, steps))),
        TextColumn("subject or cause", list(map(cause, steps)), style="prose"),
    ]


def place(step: Step) -> str:
    """Name the commit that holds the step, or else the range in git's notation, which leaves its start out."""
    if step.before == step.after or step.after.parent == step.before.key:
        return step.after.name
    return f"{step.before.name}..{step.after.name}"


def cause(step: Step) -> str:
    """Return the subject of the commit that holds the step, or what else changed."""
    if step.environment_changes:
        return f"not a commit: {'; '.join(step.environment_changes)}"
    if not step.blames_code:
        return "not a commit: the same code measured differently"
    is_exact = step.after.parent == step.before.key
    return step.after.subject if is_exact or not step.after.subject else f"up to: {step.after.subject}"


def _evidence(step: Step) -> str:
    """Say whether pairs or separate times show the step, and if one side of it has a single measurement."""
    if step.measurements == 1:
        return "one pair" if step.baseline else "one time"
    return "pairs" if step.baseline else "times"


def summary(history: History) -> Iterator[str]:
    """Yield the sentences that count the steps and name the gaps."""
    of_code = [step for step in history.steps if step.blames_code]
    slower = sum(step.log_ratio > 0 for step in of_code)
    counts = {
        "slower": slower,
        "faster": len(of_code) - slower,
        "not from a commit": len(history.steps) - len(of_code),
    }
    listed = ", ".join(f"{amount:,} {kind}" for kind, amount in counts.items() if amount)
    noun = "commit" if all(revision.is_commit for revision in history.revisions) else "revision"
    extent = f"{units.count(len(history.series), 'point')} over {units.count(len(history.revisions), noun)}"
    yield (
        f"{units.count(len(history.steps), 'step')} in {extent}: {listed}."
        if listed
        else f"No step in {extent}."
    )
    if history.steps:
        yield "The change is in time, so + is slower. Each interval holds with 95% confidence."
    elif len(history.revisions) < 2:
        yield "A step needs two commits: name more runs, or measure with git=A..B."
    gaps = {
        revision.position: revision.name
        for series in history.series
        for revision, point in series.points
        if point.status != Status.OK
    }
    if gaps:
        named = [gaps[position] for position in sorted(gaps)[:MAX_GAPS_NAMED]] + ["..."] * (
            len(gaps) > MAX_GAPS_NAMED
        )
        yield f"Gaps, where a point failed or was skipped, at {units.count(len(gaps), noun)}: {', '.join(named)}."
    if runs := sum(not revision.is_commit for revision in history.revisions):
        yield f"No commit is recorded for {units.count(runs, 'run')}; such a run is placed by its date."
