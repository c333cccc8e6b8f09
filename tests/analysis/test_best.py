import json

import pytest

from report.synthetic import CPU, at, finalist, paired, row, table
from sweep.analysis.best import find_best
from sweep.errors import UsageError
from sweep.report.terminal.best import print_best
from sweep.report.winners import format_margin
from sweep.report.winners_file import winner_entries, write_winners


def teams(points):
    return [point.labels["teams"] for point in points]


def test_winner_margins_and_ties_for_each_group(tmp_path, capsys):
    times = {1: 1.5e-4, 2: 1e-4, 3: 1.002e-4, 4: 1.03e-4}
    rows = [row(time_s, dtype="int", teams=value) for value, time_s in times.items()]
    rows += [row(1e-4, dtype="long", teams=1), row(3e-4, dtype="long", teams=2)]
    rankings = find_best(table(rows, {"demo": {"teams": 1}}), ["TEAMS"])
    write_winners(rankings, tmp_path / "best.json")
    first, second = json.loads((tmp_path / "best.json").read_text())["winners"]
    assert first["group"] == {"dtype": "int", "timer_requested": "hot"}
    assert (first["best"], first["next"], first["ties"]) == ({"teams": 2}, {"teams": 3}, [{"teams": 3}])
    assert (first["next_ratio"], first["default_ratio"]) == pytest.approx((1.002, 1.5))
    assert (second["best"], second["ties"], second["default_ratio"]) == ({"teams": 1}, [], 1)
    print_best(rankings)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[2:4] == ["int teams=2 100.0 us +0.2% +50.0% teams=3", "long teams=1 100.0 us 3.00x is best"]


def test_the_only_setting_is_not_called_best(capsys):
    lone = row(n=1, teams=1)
    defaults = {"demo": {"teams": 1}}
    rankings = find_best(table([lone, row(n=2, teams=1), row(2e-4, n=2, teams=2)], defaults), ["teams"])
    print_best(rankings)
    out = capsys.readouterr().out
    assert (len(rankings), out.count("is best")) == (2, 1)
    assert "n=2" in out
    assert "1 group in which only one setting was run" in out
    print_best(find_best(table([lone], defaults), ["teams"]))
    assert capsys.readouterr().out.splitlines()[2].split() == ["teams=1", "100.0", "us", "only", "setting"]


def test_winners_and_ties_name_only_what_differs(capsys):
    times = {(1, "a"): 1e-4, (2, "a"): 1.001e-4, (1, "b"): 2e-4}
    rows = [row(time_s, teams=value, impl=impl, threads=8) for (value, impl), time_s in times.items()]
    print_best(find_best(table(rows), ["teams", "threads", "impl"]))
    heading, _, line, *_ = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert "threads=8" in heading
    assert line == "teams=1 impl=a 100.0 us +0.1% not run teams=2"


def test_a_setting_with_a_failed_repeat_cannot_win():
    rows = [row(1e-5, teams=1), row(teams=1, repeat=1, status="wrong"), row(1e-4, teams=2)]
    (ranking,) = find_best(table(rows), ["teams"])
    assert teams(ranking.ranked) == [2]
    assert ranking.notes() == ["1 failed"]


def test_one_lucky_repeat_does_not_win():
    times = {1: [0.9e-4, 1.3e-4, 1.3e-4], 2: [1e-4, 1e-4, 1e-4]}
    rows = [row(t, teams=value, repeat=index) for value in times for index, t in enumerate(times[value])]
    (ranking,) = find_best(table(rows), ["teams"])
    assert teams(ranking.ranked) == [2, 1]
    assert teams(ranking.ties()) == [1]


@pytest.mark.parametrize("other", [{"gpu_name": "GPU B"}, CPU, {"timer_requested": "cold"}], ids=str)
def test_gpus_and_requested_timers_are_ranked_apart(other):
    rankings = find_best(table([row(1e-4, teams=1), row(1e-5, teams=2, **other)]), ["teams"])
    assert [teams(ranking.ranked) for ranking in rankings] == [[1], [2]]


def test_a_ranking_says_when_more_than_the_setting_differs():
    rows = [row(teams=1), row(teams=2, timer="wall", source_hash="edited", bytes_processed=8)]
    (ranking,) = find_best(table(rows), ["teams"])
    assert ranking.notes() == ["timers differ", "sources differ", "work differs"]


def test_a_winner_that_took_no_time_has_no_margin():
    (ranking,) = find_best(table([row(0.0, teams=1), row(0.0, teams=2), row(1e-9, teams=3)]), ["teams"])
    assert ranking.ratio(ranking.ranked[2]) is None
    assert teams(ranking.ties()) == [2]


def test_a_task_without_the_axes_is_left_out_with_a_warning(caplog):
    rankings = find_best(table([row(teams=1), row(task="other", chunk=1)]), ["teams"])
    assert [ranking.winner.task for ranking in rankings] == ["demo"]
    assert "other has none of those axes" in caplog.text


def test_an_unknown_axis_gets_a_suggestion():
    with pytest.raises(UsageError, match="did you mean 'teams'"):
        find_best(table([row(teams=1)]), ["team"])


def test_the_declared_axes_are_the_default_and_having_none_is_an_error():
    rows = [row(1e-4 / value, teams=value, n=n) for value in (1, 2) for n in (1, 2)]
    entries = winner_entries(find_best(table(rows, tuning={"demo": ["teams"]})))
    assert [(entry["group"]["n"], entry["best"]) for entry in entries] == [
        (1, {"teams": 2}),
        (2, {"teams": 2}),
    ]
    with pytest.raises(UsageError, match="name them with --over, from teams, n"):
        find_best(table(rows))


@pytest.mark.parametrize(
    ("by", "winner", "named"),
    [
        ("Time", 1, "median_s"),
        ("energy_j", 2, "energy_j"),
        ("energy", 2, "energy_j"),
        ("registers", 3, "registers"),
        ("sweep.registers", 1, "sweep.registers"),
    ],
)
def test_any_numeric_column_ranks_and_a_metric_takes_precedence(by, winner, named):
    facts = {1: (3.0, 16, float("nan")), 2: (1.0, 32, 7.0), 3: (None, 16, 5.0)}
    rows = [
        row(
            1e-4 * value,
            teams=value,
            ours={"energy_j": joules, "registers": ours},
            metrics={"registers": theirs},
        )
        for value, (joules, ours, theirs) in facts.items()
    ]
    (entry,) = winner_entries(find_best(table(rows), ["teams"], by))
    assert (entry["best"], entry["by"]) == ({"teams": winner}, named)


@pytest.mark.parametrize(
    ("by", "cause"),
    [
        ("enrgy_j", "did you mean 'energy_j'"),
        ("energy_j", "energy.time=1s"),
        ("tag", "a number"),
        *((rate, "would choose the slowest") for rate in ("byte rate", "flops_per_second", "speedup")),
    ],
)
def test_a_column_that_cannot_rank_is_refused(by, cause):
    with pytest.raises(UsageError, match=cause):
        find_best(table([row(teams=1, metrics={"tag": "a"})]), ["teams"], by)


def test_a_search_is_ranked_by_what_it_was_tuned_by():
    rows = [row(1e-4 * value, teams=value, ours={"energy_j": 1 / value}) for value in (1, 2)]
    (ranking,) = find_best(table(rows, tuning={"demo": ["teams"]}, tuned_by={"demo": "energy_j"}))
    assert (teams(ranking.ranked), ranking.ratio(ranking.runner_up)) == ([2, 1], 2)


def test_tasks_compete_on_the_axes_that_they_share():
    rows = [row(2e-4, task="old", n=n) for n in (1, 2)]
    rows += [
        row(1e-4 * n * tile, task="new", n=n, tile=tile, source_hash="cc")
        for n in (1, 2)
        for tile in (1.5, 3)
    ]
    entries = winner_entries(find_best(table(rows), ["task"]))
    assert [entry["best"] for entry in entries] == [{"task": "new", "tile": 1.5}, {"task": "old"}]
    assert [entry["notes"] for entry in entries] == [[], []]


SEARCH = [row(time_s, teams=value) for value, time_s in {1: 2e-4, 2: 0.8e-4, 3: 1e-4, 4: 0.9e-4}.items()]
PLAY_OFF = [finalist(1, 2e-4, teams=1), finalist(1.9, 1.01e-4, teams=2), finalist(2.0, 1.02e-4, teams=3)]


def tuned(rows):
    (ranking,) = find_best(table(rows, {"demo": {"teams": 1}}, tuning={"demo": ["teams"]}))
    return ranking


def test_the_play_off_decides_the_winner_and_its_time():
    (entry,) = winner_entries([tuned([*SEARCH, *PLAY_OFF])])
    assert (entry["best"], entry["next"], entry["ties"]) == ({"teams": 3}, {"teams": 2}, [])
    assert (entry["time_s"], entry["default_ratio"]) == (1.02e-4, 2)
    assert entry["group"] == {"timer_requested": "hot"}


def test_only_the_last_play_off_of_the_last_source_counts():
    earlier = finalist(9.0, 1e-5, teams=4, second=500, settings_hash="earlier")
    assert teams(tuned([*SEARCH, earlier, *PLAY_OFF]).ranked) == [3, 2, 4, 1]
    edited = [made | {"source_hash": "edited", "started_at": at(2000)} for made in SEARCH]
    assert teams(tuned([*edited, *PLAY_OFF]).ranked) == [2, 4, 3, 1]


@pytest.mark.parametrize("variant", ["play-off", "baseline"])
def test_a_setting_that_failed_in_any_row_cannot_win(variant):
    race = row(teams=3, status="wrong", settings_variant=variant, settings_hash="play", repeat=1)
    ranking = tuned([*SEARCH, *PLAY_OFF, race])
    assert (teams(ranking.ranked), ranking.notes()) == ([2, 1, 4], ["1 failed"])


def test_the_winners_baseline_pair_gives_its_speed_up_and_is_not_ranked(capsys):
    ranking = tuned([*SEARCH, *PLAY_OFF, paired(0.95, 1e-6, teams=3, settings_variant="baseline")])
    (entry,) = winner_entries([ranking])
    assert (entry["time_s"], entry["baseline"], entry["speedup"]) == (1.02e-4, "impl=old", 0.95)
    print_best([ranking])
    assert "0.950x  0.949 to 0.951  impl=old" in capsys.readouterr().out


def test_a_dropped_finalist_ties_only_if_it_is_close_to_the_winner():
    def dropped(ratio, teams):
        return finalist(1 / ratio, 1e-4 * ratio, error=0.08, teams=teams, warnings=["dropped"])

    ranking = tuned([*SEARCH, finalist(1, 1e-4, teams=1), dropped(1.017, 2), dropped(1.055, 3)])
    close, far = ranking.ranked[1:3]
    assert teams(ranking.ties()) == [2]
    assert format_margin(ranking, close).startswith("tie: +1.7% (-")
    assert format_margin(ranking, far) == "dropped: +5.5%"


def test_a_dropped_setting_does_not_tie_by_having_few_samples():
    rows = [
        row(1e-4, teams=1),
        row(1.1e-4, samples=1, teams=2),
        row(1.1e-4, samples=1, teams=3, warnings=["dropped"]),
    ]
    assert teams(tuned(rows).ties()) == [2]


@pytest.mark.parametrize(
    ("flaw", "notes", "sentence"),
    [
        ({"verified": False}, ["unverified"], "The winner is unverified"),
        ({"warnings": ["weak_check"]}, ["weakly verified", "weak_check"], "weakly verified (weak_check)"),
        (
            {"warnings": ["cache_changed"]},
            ["weakly verified", "cache_changed"],
            "weakly verified (cache_changed)",
        ),
    ],
)
def test_an_unverified_or_weakly_verified_winner_is_flagged(flaw, notes, sentence, capsys):
    ranking = tuned([row(1e-5, teams=2, ours={"max_error": 0.25}, **flaw), row(teams=1)])
    (entry,) = winner_entries([ranking])
    assert (entry["notes"], entry["verified"], entry["max_error"]) == (notes, "verified" not in flaw, 0.25)
    print_best([ranking])
    out = capsys.readouterr().out
    assert sentence in out
    assert "max error" in out


def test_a_search_by_a_metric_that_no_row_has_names_no_winner():
    (ranking,) = find_best(table([row(teams=1)], tuning={"demo": ["teams"]}, tuned_by={"demo": "cost"}))
    assert ranking.winner is None


def test_a_winners_warnings_are_explained(capsys):
    rows = [row(1e-4, threads=1, warnings=["drift"]), row(2e-4, threads=2, warnings=["noisy"])]
    print_best(find_best(table(rows), ["threads"]))
    printed = capsys.readouterr().out
    assert "drift: the times moved" in printed
    assert "noisy:" not in printed
