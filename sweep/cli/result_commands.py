"""The subcommands that read results: report, best, compare and export.

Each imports what it needs when it runs, so that `--help` and a mistake in the call answer at once.
"""

import argparse
import gc
import logging
import math
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sweep.errors import SweepError, UsageError, one_line
from sweep.report.noise import DEFAULT_THRESHOLD

if TYPE_CHECKING:
    import pyarrow as pa

NEW_FOLDERS = Path("results")
_RUN_HELP = "a run's folder, or a results.arrow"
# Marks a results.arrow that `sweep report` derived from other runs, and so may replace.
_DERIVED_NOTE = "derived"

log = logging.getLogger(__name__)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{one_line(message)}; see {self.prog} --help")


def main(command: str, arguments: list[str]) -> int:
    declare, run = {
        "report": (_report_arguments, _report),
        "best": (_best_arguments, _best),
        "compare": (_compare_arguments, _compare),
        "export": (_export_arguments, _export),
    }[command]
    parser = _Parser(prog=f"sweep {command}", description=run.__doc__, allow_abbrev=False)
    declare(parser)
    try:
        options = parser.parse_intermixed_args(arguments)
    except SystemExit:  # --help has been printed
        return 0
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)  # a large run makes millions of objects, and almost none is garbage
    try:
        return run(options)
    except OSError as error:
        if error.filename is None:
            raise
        raise UsageError(f"cannot use {error.filename}: {error.strerror}; check the path") from error
    finally:
        gc.set_threshold(*thresholds)


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def _report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+", type=_path, help=_RUN_HELP)
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=_path,
        help=f"where to write (default: the folder of a single run, else a new one in {NEW_FOLDERS}/)",
    )


def _report(options: argparse.Namespace) -> int:
    """Merge runs, finished or not; print the table; write results.arrow and report.html."""
    from sweep.report.page import write_page
    from sweep.report.terminal import print_results
    from sweep.results import files, merge, schema

    table = merge.load_runs(options.runs)
    sources = {run.resolve() for run in options.runs}
    only_run = options.runs[0] if len(sources) == 1 and options.runs[0].is_dir() else None
    out: Path = options.out or only_run or _new_folder()
    if sources in ({out.resolve()}, {(out / merge.RESULTS).resolve()}):
        if only_run and (out / merge.PARTS).is_dir():
            _refresh(table, out / merge.RESULTS)
    else:
        _refuse_to_replace_a_run(out)
        _make_folder(out)
        files.write_arrow(schema.annotate(table, **{_DERIVED_NOTE: True}), out / merge.RESULTS)
    write_page(table, out / merge.REPORT)
    print_results(table)
    _announce(out / merge.RESULTS, out / merge.REPORT)
    return 0


def _refresh(table: "pa.Table", results: Path) -> None:
    """After damage to a part, the old merge may be the only copy of its rows."""
    from sweep.results import files

    try:
        lost = set(files.read_results(results)["point_id"].to_pylist()) - set(table["point_id"].to_pylist())
    except (FileNotFoundError, files.ForeignFileError):
        lost = set()
    if lost:
        log.warning(
            "%s holds points that the run's parts have lost, so it was kept; report on that file to see them",
            results,
        )
    else:
        files.write_arrow(table, results)


def _refuse_to_replace_a_run(out: Path) -> None:
    from sweep.results import files, merge

    inside_parts = out.resolve().name == merge.PARTS and (out.resolve().parent / merge.PLAN).exists()
    holds_a_run = inside_parts or (out / merge.PARTS).is_dir()
    if not holds_a_run and (out / merge.RESULTS).exists():
        try:
            metadata = files.read_results(out / merge.RESULTS).schema.metadata
        except files.ForeignFileError:
            metadata = {}
        holds_a_run = f"sweep.{_DERIVED_NOTE}".encode() not in metadata
    if holds_a_run:
        raise UsageError(
            f"{out} holds results of its own, which this would replace; give --out another folder"
        )


def _new_folder() -> Path:
    from sweep.results.files import make_unique_folder

    _make_folder(NEW_FOLDERS)
    return make_unique_folder(NEW_FOLDERS, time.strftime("report-%Y%m%d-%H%M%S"), "-")


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot make the folder {folder}: {error.strerror}; choose another place"
        ) from error


def _prepare_file(path: Path) -> None:
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file")
    _make_folder(path.parent)


def _announce(*paths: Path) -> None:
    from sweep.report.text import show

    show([(f"See {' and '.join(map(str, paths))}", "")], sys.stderr)


def _axis_list(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("name one or more axes, as in teams,threads")
    return names


def _json_path(text: str) -> Path:
    if _path(text).suffix.lower() != ".json":
        raise argparse.ArgumentTypeError(f"'{text}' does not end in .json")
    return _path(text)


def _best_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=_path, help=_RUN_HELP)
    parser.add_argument(
        "--over",
        metavar="AXES",
        type=_axis_list,
        action="extend",
        required=True,
        help="the axes to choose, as in teams,threads",
    )
    parser.add_argument("--json", metavar="FILE", type=_json_path, help="also write the winners to this file")


def _best(options: argparse.Namespace) -> int:
    """The fastest setting of some axes for each setting of the others, with its margins and ties."""
    from sweep.report.best_output import find_best, print_best, write_winners
    from sweep.results.merge import load_runs

    rankings = find_best(load_runs([options.run]), options.over)
    if not any(ranking.winner for ranking in rankings):
        raise SweepError(f"no point with those axes is ok in {options.run}; `sweep report` lists the reasons")
    if options.json:
        _prepare_file(options.json)
        write_winners(rankings, options.json)
    print_best(rankings)
    if options.json:
        _announce(options.json)
    return 0


def _threshold(text: str) -> float:
    """A bare 5 is refused: read as a fraction, it would let every slowdown through."""
    try:
        fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        fraction = math.nan
    if not 0 <= fraction < (math.inf if text.endswith("%") else 1):
        raise argparse.ArgumentTypeError(f"write '{text}' as a percentage (5%) or a fraction below 1 (0.05)")
    return fraction


def _compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE", type=_path, help=f"before the change: {_RUN_HELP}")
    parser.add_argument("new", metavar="NEW", type=_path, help="after the change")
    parser.add_argument(
        "--threshold",
        type=_threshold,
        default=DEFAULT_THRESHOLD,
        help=f"the smallest change that counts, as 5%% or 0.05 (default: {100 * DEFAULT_THRESHOLD:g}%%)",
    )
    parser.add_argument("--markdown", action="store_true", help="print Markdown for a pull request")


def _compare(options: argparse.Namespace) -> int:
    """Faster, slower, same or unsure for each point. Exits 1 when one is slower, or was ok and now fails."""
    from sweep.report.compare import compare
    from sweep.report.compare_output import print_comparison, print_markdown
    from sweep.results.merge import load_runs

    comparison = compare(load_runs([options.base]), load_runs([options.new]), options.threshold)
    (print_markdown if options.markdown else print_comparison)(comparison)
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if not comparison.pairs:
        raise UsageError(f"{options.base} and {options.new} share no point; run the same grid in both")
    return int(comparison.regressed)


def _export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=_path, help=_RUN_HELP)
    parser.add_argument("file", metavar="FILE", type=_path, help="its extension chooses the format")


def _export(options: argparse.Namespace) -> int:
    """Write a run as .parquet, .csv, or .json in Google Benchmark's format."""
    from sweep.results.export import export, writer_for
    from sweep.results.merge import load_runs

    writer_for(options.file)
    table = load_runs([options.run])
    _prepare_file(options.file)
    export(table, options.file)
    _announce(options.file)
    return 0
