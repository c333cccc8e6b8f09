"""`sweep best` prints the best settings of a run."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from sweep.cli.paths import RUN_HELP, path_argument, prepare_file, print_paths
from sweep.errors import SweepError, UsageError

if TYPE_CHECKING:
    from sweep.analysis.ranking import Ranking


def _axis_list(text: str) -> list[str]:
    """Parse a comma-separated list of axis names."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("name one or more axes, as in teams,threads")
    return names


def _json_path(text: str) -> Path:
    """Parse a path that must end in .json."""
    if path_argument(text).suffix.lower() != ".json":
        raise argparse.ArgumentTypeError(f"'{text}' does not end in .json")
    return path_argument(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=path_argument, help=RUN_HELP)
    parser.add_argument(
        "--over",
        metavar="AXES",
        type=_axis_list,
        action="extend",
        default=[],
        help="the axes to choose, as in teams,threads, or task (default: the tuning axes that the run declares)",
    )
    parser.add_argument(
        "--across",
        metavar="AXES",
        type=_axis_list,
        action="extend",
        default=[],
        help="choose one setting for all values of these axes, as in shape or m,n,k",
    )
    parser.add_argument(
        "--by",
        metavar="COLUMN",
        help="the column or metric to minimise (default: the time, or a search's tune.by)",
    )
    parser.add_argument("--json", metavar="FILE", type=_json_path, help="also write the winners to this file")


def execute(options: argparse.Namespace) -> int:
    """Show the best setting of some axes for each combination of the others, with its margins and ties."""
    from sweep.analysis.best import find_best
    from sweep.engine.tuning.lookup import BEST_FILE
    from sweep.report.terminal.best import print_best
    from sweep.report.winners_file import update_winners, write_winners
    from sweep.results.merge import load_runs

    rankings = find_best(load_runs([options.run]), options.over, options.by)
    if not any(ranking.winner for ranking in rankings):
        raise SweepError(f"no point with those axes is ok in {options.run}; `sweep report` lists the reasons")
    is_search_file = (
        options.json
        and options.json.resolve() == (options.run / BEST_FILE).resolve()
        and any(r.points[0].is_searched for r in rankings)
    )
    if options.across:
        if is_search_file:
            raise UsageError(f"{options.json} holds the search's winner for each problem; name another file")
        return _best_across(rankings, options)
    if options.json:
        prepare_file(options.json)
        if is_search_file:
            update_winners(options.json, rankings, rankings)
        else:
            write_winners(rankings, options.json)
    print_best(rankings)
    if options.json:
        print_paths(options.json)
    return 0


def _best_across(rankings: "list[Ranking]", options: argparse.Namespace) -> int:
    """Show the one setting that is best for all values of the `--across` axes, and what is still to measure."""
    from sweep.analysis.across import rank_across
    from sweep.cli.missing_points import missing_lines
    from sweep.report.across import across_entries, print_across
    from sweep.report.winners_file import write_entries

    found = rank_across(rankings, options.across)
    entries = across_entries(found)
    if options.json and entries:
        prepare_file(options.json)
        write_entries(entries, options.json)
    print_across(found, lambda ranking: missing_lines(ranking, options.run))
    if not entries:
        raise SweepError("no setting is ok on every problem; choose other axes, or measure more settings")
    if options.json:
        print_paths(options.json)
    return 0
