"""Says which points `sweep best --across` lacks, and builds the command that measures them."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from sweep.analysis.across import POSSIBLE_LEAD, AcrossRanking, Score
from sweep.analysis.points import PooledPoint, distinct, group_by, split
from sweep.model import autotune, units
from sweep.model.command_line import GRID, SEARCH, CommandLine
from sweep.model.overrides import override_value
from sweep.report.text import Line
from sweep.results import schema
from sweep.results.plan_file import PLAN_FILE

MAX_SETTINGS = 20  # in one command, which names each of them


def missing_lines(ranking: AcrossRanking, run: Path) -> Iterator[Line]:
    """Yield the lines on the settings that have not been measured on every problem."""
    if not ranking.incomplete:
        return
    first, contenders = ranking.points[0], ranking.contenders
    group = units.format_labels(
        first.labels, [n for n in ranking.problems[0].group if n not in ranking.across]
    )
    amount = units.count(len(ranking.incomplete), "setting")
    fact = f"{group}{': ' * bool(group)}{amount} ran on only some of the problems"
    if not contenders:
        yield f"{fact}, and none could win without a lead of over {POSSIBLE_LEAD:.0%} on the others.", "dim"
        return
    chosen = contenders[:MAX_SETTINGS]
    which = "" if chosen == contenders else f" of the {MAX_SETTINGS} most promising"
    points = units.count(sum(len(ranking.lacking(score)) for score in chosen), "missing point")
    yield (
        f"{fact}, and {len(contenders):,} of them could still win. To measure the {points}{which}, run:",
        "yellow",
    )
    folder = run if run.is_dir() else run.parent
    is_resumable = (folder / PLAN_FILE).exists() and len(first.rows.commands) == 1
    beside = folder.with_name(f"{folder.name}-missing") if folder.name else Path("missing")
    out = folder if is_resumable else beside
    for scores in group_by(chosen, lambda score: score.point.task).values():
        yield f"  {_command(ranking, scores, out)}", ""
    if not is_resumable:
        yield f"  python -m sweep report {units.shell_quote(str(run))} {units.shell_quote(str(out))}", ""


def _command(ranking: AcrossRanking, scores: Sequence[Score], out: Path) -> str:
    """Return the run's latest command, changed to measure these settings of one task on the problems they lack."""
    sample = scores[0].point
    rows, task, run = sample.rows, sample.task, sample.first("run")
    latest = CommandLine.parse((rows.commands.get(run) or [""])[-1])
    words, is_search, function = latest.words, latest.is_search, latest.function and task
    if autotune.CONFIG in ranking.over:  # a config is no axis, so only a search can measure it
        words = [word for word in words if not word.startswith("tune.budget=")]
        return str(CommandLine([*words, "tune.budget=all", f"out={out}"], SEARCH, function))
    has_file = any(word.startswith(("--config", "experiment=")) for word in words)
    # A grid leaves best.json alone, but it refuses the `tune` keys that a config file may have.
    stays_search = is_search and has_file
    replaced = {*rows.axes, "where", "timer", "out", "tune.budget", "tune.start_from"}
    unused = ("tune.", "baseline.", "repeats=") if is_search and not stays_search else ()
    spec = schema.task_specs(rows.table).get(run, {}).get(task)
    # A task that shares its function's name with another is named by its file only while both are in the command.
    narrows_task = spec and len(set(rows["task"])) > 1 and task.isidentifier()
    replaced |= {"task"} if narrows_task else set()
    words = [
        w
        for w in words
        if w.lstrip("+~").partition("=")[0].strip() not in replaced and not w.startswith(unused)
    ]
    words += [f"task={override_value(spec)}"] if narrows_task else []
    words += _selection(ranking, scores, stays_search, has_file)
    words += [f"timer={sample.labels['timer_requested']}", *["tune.budget=all"] * stays_search, f"out={out}"]
    return str(CommandLine(words, SEARCH if stays_search else GRID, function))


def _selection(ranking: AcrossRanking, scores: Sequence[Score], is_search: bool, has_file: bool) -> list[str]:
    """Return the overrides that select these settings on the problems they lack, whatever a config file sets."""
    sample, words = scores[0].point, []
    rows, task = sample.rows, sample.task
    lacking = sorted({index for score in scores for index in ranking.lacking(score)})
    problems = [ranking.problems[index].points[0] for index in lacking]
    settings = [score.point for score in scores]
    if is_search:  # it holds each play-off again, which must include the present winner
        settings += filter(None, (ranking.problems[index].winner for index in lacking))
    defaults = rows.defaults.get(task, {})
    axes = [name for name in rows.axes if name in defaults or name in sample.labels]
    conditions = [one.where.text for one in ranking.constraints if one.task == task and not one.is_declared]
    conditions += [] if task.isidentifier() else [f"task=={json.dumps(task, ensure_ascii=False)}"]
    for points, is_tuned in ((problems, False), (settings, True)):
        values = {name: distinct(points, name) for name in axes if (name in ranking.over) == is_tuned}
        words += [
            f"{name}={','.join(map(override_value, own))}"
            for name, own in values.items()
            if has_file or name not in defaults or own != [defaults[name]]
        ]
        varied = [name for name, own in values.items() if len(own) > 1]
        if len(alike := split(points, varied)) < math.prod(map(len, values.values())):
            conditions.append(" or ".join(_equality(members[0], varied) for members in alike))
    if conditions or has_file:
        words.append(f"where={' and '.join(f'({text})' for text in conditions) or 'null'}")
    return words


def _equality(point: PooledPoint, names: Sequence[str]) -> str:
    """Return the `where` expression that holds for a point's values of these axes."""
    values = (json.dumps(value, ensure_ascii=False) for value in point.key(names))
    return " and ".join(f"{name}=={value}" for name, value in zip(names, values, strict=True))
