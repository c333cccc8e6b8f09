"""`sweep compare` compares two runs, or one run's points with their baselines."""

import argparse
import logging
import math

from sweep.analysis.noise import DEFAULT_THRESHOLD
from sweep.cli.paths import RUN_HELP, path_argument
from sweep.errors import UsageError

log = logging.getLogger(__name__)


def _threshold(text: str) -> float:
    """Parse 5% or 0.05 as a fraction. A bare 5 is rejected, because as a fraction it would allow any slowdown."""
    try:
        fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        fraction = math.nan
    if not 0 <= fraction < (math.inf if text.endswith("%") else 1):
        raise argparse.ArgumentTypeError(f"write '{text}' as a percentage (5%) or a fraction below 1 (0.05)")
    return fraction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE", type=path_argument, help=f"before the change: {RUN_HELP}")
    parser.add_argument(
        "new",
        metavar="NEW",
        type=path_argument,
        nargs="?",
        help="after the change; without it, BASE's points are judged against the baseline that they were paired with",
    )
    parser.add_argument(
        "--threshold",
        type=_threshold,
        default=DEFAULT_THRESHOLD,
        help=f"the smallest change that counts, as 5%% or 0.05 (default: {100 * DEFAULT_THRESHOLD:g}%%)",
    )
    parser.add_argument("--markdown", action="store_true", help="print Markdown for a pull request")


def execute(options: argparse.Namespace) -> int:
    """Report each point as faster, slower, same or unsure. Exit 1 if one is slower, broken or missing."""
    from sweep.analysis.compare import UNUSED_BETWEEN_RUNS, UNUSED_IN_PAIRS, Verdict, compare, compare_pairs
    from sweep.report.terminal.compare import print_comparison, print_markdown
    from sweep.results.merge import load_runs

    if options.new:
        base, new = (load_runs([run], without=UNUSED_BETWEEN_RUNS) for run in (options.base, options.new))
        comparison = compare(base, new, options.threshold)
    else:
        comparison = compare_pairs(load_runs([options.base], without=UNUSED_IN_PAIRS), options.threshold)
        if not comparison.matches:
            raise UsageError(
                f"{options.base} holds no pairs; name a second run, "
                "or measure with baseline.git=REV or baseline.AXIS=VALUE"
            )
    (print_markdown if options.markdown else print_comparison)(comparison)
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if not comparison.matches:
        raise UsageError(f"{options.base} and {options.new} share no point; run the same grid in both")
    if comparison.is_paired and all(match.verdict == Verdict.UNTIMED for match in comparison.matches):
        raise UsageError(
            f"skips left no pair of {options.base} with a speed-up; remove their cause and run again"
        )
    return int(comparison.regressed)
