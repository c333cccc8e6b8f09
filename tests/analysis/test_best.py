import json

import pytest

from report.made_up import CPU, row, table
from sweep.analysis.best import find_best
from sweep.errors import UsageError
from sweep.report.terminal.best import print_best
from sweep.report.winners import write_winners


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


def test_a_setting_without_a_rival_is_not_called_best(capsys):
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


@pytest.mark.parametrize("other", [{"gpu_name": "Card B"}, CPU, {"timer_requested": "cold"}], ids=str)
def test_cards_and_requested_timers_are_ranked_apart(other):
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


def test_a_task_without_the_axes_is_left_out_aloud(caplog):
    rankings = find_best(table([row(teams=1), row(task="other", chunk=1)]), ["teams"])
    assert [ranking.winner.task for ranking in rankings] == ["demo"]
    assert "other has none of those axes" in caplog.text


def test_an_unknown_axis_gets_a_suggestion():
    with pytest.raises(UsageError, match="did you mean 'teams'"):
        find_best(table([row(teams=1)]), ["team"])
