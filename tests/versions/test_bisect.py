"""Bisection: its policy on simulated slowdowns, and the command on a repository."""

import math
import random
from collections import defaultdict

import pytest

from commands import rows_of
from repositories import INLINE, commit, git
from sweep.cli.main import main
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.bisection_source import BisectionSource
from sweep.model.job import NoJob
from sweep.search.bisection import Bisection, Conclusion, Finding, Slowdown


def simulate(steps, rng, noise=0.001, broken=(), last=64):
    """Bisect a history with these slowdowns by commit. Return the conclusion and the number of measurements."""
    samples = defaultdict(list)
    search = Bisection(last, samples)
    while not isinstance(step := search.next_step(), Conclusion):
        base, commit = step[0]
        truth = sum(math.log1p(size) for at, size in steps.items() if base < at <= commit)
        samples[step[0]].append(None if commit in broken else Slowdown(rng.gauss(truth, noise), noise))
    return step, sum(map(len, samples.values()))


@pytest.mark.parametrize(("noise", "most_pairs"), [(0.0003, 8), (0.002, 35)])
def test_a_step_of_one_percent_is_found_and_noise_is_met_with_repeats(noise, most_pairs):
    rng = random.Random(1)
    results = {at: simulate({at: 0.01}, rng, noise) for at in range(1, 65, 3)}
    assert sum(end != (Finding.CULPRIT, (at - 1, at)) for at, (end, _) in results.items()) <= 1
    assert max(count for _, count in results.values()) <= most_pairs


def test_one_step_in_much_noise_is_not_called_spread():
    rng = random.Random(4)
    findings = [simulate({at: 0.01}, rng, 0.007)[0].finding for at in range(1, 65)]
    assert Finding.UNSURE in findings
    assert Finding.SPREAD not in findings


def test_ends_that_do_not_differ_are_seldom_blamed():
    rng = random.Random(2)
    assert sum(simulate({}, rng, 0.003)[0].finding is not Finding.NO_SLOWDOWN for _ in range(200)) <= 2


@pytest.mark.parametrize(
    ("steps", "broken", "finding", "pair"),
    [
        ({10: 0.02, 50: 0.02}, (), Finding.SPREAD, (9, 10)),
        (dict.fromkeys(range(1, 65), 0.001), (), Finding.SPREAD, None),
        ({20: -0.05}, (), Finding.NO_SLOWDOWN, (0, 64)),
        ({20: 0.05}, (32, 31, 16), Finding.CULPRIT, (19, 20)),
        ({20: 0.05}, (19, 20), Finding.CULPRIT, (18, 21)),
        ({20: 0.05}, (64,), Finding.FAILED, (0, 64)),
    ],
)
def test_other_histories(steps, broken, finding, pair):
    conclusion, _ = simulate(steps, random.Random(3), broken=broken)
    assert conclusion == (finding, pair or conclusion.pair)


def bisect(capsys, *revisions):
    status = main(["bisect", *revisions, "task=bench/b.py", *INLINE, "out=../run"])
    return status, capsys.readouterr().out


def test_the_command_names_the_commit_and_resumes(repo, capsys):
    git(repo, "tag", "v1.0")
    costs = [100, 100, "1 / 0", 100, 110, 110]
    hashes = [
        commit(repo, {"lib/__init__.py": f"COST = {cost}"}, f"[red]Step {i}") for i, cost in enumerate(costs)
    ]
    status, text = bisect(capsys, "v1.0", "main")
    assert status == 0
    assert f"The first slower commit is {hashes[4]}\n  [red]Step 4\n  Its time is +10.00% (+9." in text
    assert f"Skipped {hashes[2][:12]}: ZeroDivisionError" in text
    rows = rows_of("../run")
    assert {row["git"] for row in rows if row["baseline"] == f"git={hashes[3]}"} == {hashes[4]}
    assert bisect(capsys, "v1.0", "main")[1].startswith(text.partition("Results:")[0])
    measured_again = [row for row in rows_of("../run") if row not in rows]
    assert [row["git"] for row in measured_again] == [hashes[2]]
    assert main(["history", "../run"]) == 0
    assert "1 step in 1 point" in capsys.readouterr().out


def test_a_good_commit_on_a_branch_blames_no_commit_for_what_the_branch_gained(repo, capsys):
    git(repo, "switch", "-c", "release")
    commit(repo, {"lib/__init__.py": "COST = 50"})
    git(repo, "switch", "main")
    commit(repo, {"README": "a"}, "Innocent")
    commit(repo, {"README": "b"})
    _, text = bisect(capsys, "release", "main")
    assert "either branch" in text
    assert "Innocent" not in text


def test_idle_workers_get_the_commits_that_may_be_needed_next(repo):
    hashes = [commit(repo, {}) for _ in range(4)]
    points = make_plan(Application(["-m", "task=bench/b.py", "git=HEAD~4..", "baseline.git=HEAD~4"])).points
    source = BisectionSource(points, [])
    source.add_gpu_group(None)
    *jobs, last = (source.ask(worker, None) for worker in range(5))
    assert [hashes.index(job.points[0].commit.hash) for job in jobs] == [3, 1, 0, 2]
    assert last is NoJob.WAIT


def test_the_command_says_when_the_ends_do_not_differ(repo, capsys):
    commit(repo, {"README": ""})
    status, text = bisect(capsys, "HEAD^", "HEAD")
    assert status == 1
    assert "The two ends do not differ" in text


@pytest.mark.parametrize(
    "arguments", [["main"], ["a..b"], ["HEAD", "HEAD", "baseline.n=2"], ["nope", "main"]]
)
def test_bad_arguments_are_refused(repo, arguments, capsys):
    assert bisect(capsys, *arguments)[0] == 2
