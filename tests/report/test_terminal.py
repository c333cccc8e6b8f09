import io
import sys

import pytest

from report import synthetic
from report.synthetic import TRACEBACK, row, table
from sweep.model import units
from sweep.model.warnings import WARNINGS
from sweep.report.terminal import results as terminal


@pytest.fixture
def printed(capsys):
    def print_rows(rows):
        terminal.print_results(table(rows))
        out, err = capsys.readouterr()
        return [" ".join(line.split()) for line in out.splitlines()], err

    return print_rows


def test_only_varying_axes_get_a_column(printed):
    lines, notes = printed([row(5e-4, n=n, dtype="int", bytes_processed=n * 10**9) for n in (1, 2)])
    assert lines[:3] == [
        "demo on GPU A: dtype=int timer=hot",
        "n status verified time interval byte rate of peak",
        "1 ok yes 500.0 us ±0.02% 2,000 GB/s 41.7%",
    ]
    assert notes == ""


def test_repeats_share_a_line_whose_rate_fits_its_time(printed):
    lines, _ = printed([row(t, repeat=i, bytes_processed=10**8) for i, t in enumerate([1e-4, 4e-4])])
    assert lines[2] == "ok yes 2 200.0 us ±101% 500.0 GB/s 10.4%"


def test_an_extreme_stays_an_extreme_over_repeats(printed):
    rows = [row(repeat=i, metrics={"cycles_min": c, "cycles_max": 10 * c}) for i, c in enumerate([2, 8])]
    assert printed(rows)[0][2].endswith(" 2 80")


def test_a_single_sample_shows_no_interval(printed):
    assert printed([row(samples=1, verified=False)])[0][1:3] == ["status verified time", "ok no 100.0 us"]


def test_a_chosen_value_shows_only_when_it_differs_from_the_axis(printed):
    assert "teams_used" not in printed([row(teams=8, metrics={"teams_used": 8})])[0][1]
    assert "teams_used" in printed([row(teams=0, metrics={"teams_used": 8})])[0][1]
    assert "cycles_mean" in printed(synthetic.latency())[0][1]


def test_gpus_runs_and_fallback_timers_are_named(printed):
    lines, _ = printed([row(n=1), row(n=2, gpu_name="GPU B", run="second", timer="wall")])
    assert lines[1].startswith("n device run timer used status")
    assert lines[3].startswith("2 GPU B second wall ok")


def test_notes_explain_warnings_failures_and_mixed_sources_once(printed):
    rows = [row(n=1, warnings=["noisy"]), row(n=2, warnings=["noisy"], source_hash="edited")]
    rows += [row(n=3, status="skipped", message="too big")]
    rows += [row(n=n, status="error", message=TRACEBACK) for n in (4, 5)]
    *lines, sources = printed(rows)[1].splitlines()
    assert lines == [
        f"noisy (2 points): {WARNINGS['noisy']}",
        "error: demo n=4 and 1 more: ValueError: bad launch",
        "skipped: demo n=3: too big",
    ]
    assert "2 versions of its source" in sources


def test_a_huge_run_is_cut_but_keeps_its_failures(printed):
    lines, _ = printed([*(row(n=n) for n in range(999)), row(n=999, status="timeout")])
    assert len(lines) < terminal.EXCERPT_LINES + 10
    assert "999 timeout" in lines
    assert lines[-5].startswith("998 ok")
    assert lines[-3].startswith("Shown, 30 of 1,000 points: failures, and a sample at spaced sizes.")


def test_a_long_run_shows_each_problems_winner_at_its_largest_size(printed):
    points = synthetic.grid(op=[f"op{index}" for index in range(20)], n=[4, 16, 1], teams=[1, 2])
    lines, _ = printed([row(1e-4 * axes["n"] / axes["teams"], **axes) for axes in points])
    assert [line.split()[:3] for line in lines[2:-3]] == [[f"op{index}", "16", "2"] for index in range(20)]


def test_a_long_tuning_run_shows_its_fastest_settings(printed):
    lines, _ = printed([row(1e-4 / teams, teams=teams) for teams in range(1, 101)])
    assert [int(line.split()[0]) for line in lines[2:-3]] == list(range(71, 101))


def test_a_long_run_of_skips_still_has_a_table(printed):
    assert printed([row(n=n, status="skipped") for n in range(99)])[0][2] == "0 skipped"


def test_an_empty_table_prints_a_line(printed):
    assert printed([]) == (["no points"], "")


def test_a_narrow_ascii_terminal_gets_uncut_numbers_and_escaped_text(monkeypatch):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    screen = Terminal(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setenv("COLUMNS", "20")
    terminal.print_results(table([row(label="[red]é:smile:\x1b[2J\n"), row(label="b")]))
    text = screen.buffer.getvalue().decode()
    assert r"[red]\xe9:smile:\x1b[2J\n  ok      yes       100.0 us    ~0.02%" in text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0 ns"),
        (5e-10, "0.5000 ns"),
        (9.99996e-6, "10.00 us"),
        (0.0123456, "12.35 ms"),
        (4321.4, "4,321 s"),
    ],
)
def test_times_keep_four_digits(value, text):
    assert units.seconds(value) == text


def test_pairs_lead_with_the_speed_up_and_end_with_its_mean(printed):
    rows = [
        synthetic.paired(1, error=None, impl="old"),
        synthetic.paired(2, impl="a"),
        synthetic.paired(8, impl="b"),
    ]
    lines, _ = printed(rows)
    assert lines[0].endswith("against impl=old")
    assert lines[1].startswith("impl speed-up 95% interval status")
    assert lines[3].startswith("a 2.000x 1.998 to 2.002 ok")
    assert lines[5] == "Speed-up over impl=old: 4.000x (3.997 to 4.003), the geometric mean of 2 pairs."


def test_a_compute_bound_kernel_shows_no_fraction_of_peak_bandwidth(printed):
    lines, _ = printed([row(1e-3, bytes_processed=10**8, ours={"flops": 7 * 10**11})])
    assert lines[2].endswith("±0.02% 700.0 TFLOP/s")
    lines, _ = printed([row(1e-3, bytes_processed=24 * 10**8, ours={"flops": 10**9})])
    assert lines[2].endswith("1.000 TFLOP/s 2,400 GB/s 50.0%")


def test_metrics_show_as_far_as_they_fit_and_the_rest_are_named(printed, monkeypatch):
    rows = [row(metrics={f"metric_{index}": index for index in range(6)})]
    monkeypatch.setenv("COLUMNS", "200")
    assert printed(rows)[0][1].endswith("metric_4 metric_5")
    monkeypatch.setenv("COLUMNS", "66")
    lines, _ = printed(rows)
    assert lines[1].endswith("metric_1 metric_2")
    assert lines[3].startswith("Left out for lack of width: metric_3, metric_4, metric_5.")


def test_user_names_keep_their_headings_and_built_in_ones_get_a_prefix(printed):
    theirs = {"energy": 5, "speedup": 6, "interval": 7}
    lines, _ = printed([row(time=time, metrics=theirs, ours={"energy_j": 2.0}) for time in (1, 2)])
    assert lines[1:3] == [
        "time status verified sweep.time sweep.interval sweep.energy energy speedup interval",
        "1 ok yes 100.0 us ±0.02% 2.000 J 5 6 7",
    ]


def test_similar_messages_of_ok_rows_are_shown_once(printed):
    rows = [row(n=n, mean_s=n * 1e-4, warnings=["lumpy"], message=f"the mean is {n}00 us") for n in (3, 4)]
    lines, notes = printed(rows)
    assert "400.0 us lumpy" in lines[3]
    assert notes.splitlines()[1:] == ["note: demo n=3 and 1 more: the mean is 300 us"]


@pytest.mark.parametrize(
    "message",
    [
        f"ValueError: bad launch\n\n{TRACEBACK}more words",
        TRACEBACK,
        f"{TRACEBACK}  a log of\nmany lines\n\0",
        f"{TRACEBACK.replace('Value', 'Key')}\nDuring handling of it:\n\n{TRACEBACK}",
        '  File "task.py", line 3 in run\nValueError: bad launch',
    ],
)
def test_the_cause_is_found_in_messages_of_either_format(message):
    assert units.failure_reason(message) == "ValueError: bad launch"


def test_each_model_of_gpu_has_its_own_mean_speed_up(printed):
    lines, _ = printed([synthetic.paired(2), synthetic.paired(0.5, gpu_name="GPU B")])
    assert [line.partition(" (")[0] for line in lines[4:6]] == [
        "Speed-up over impl=old on GPU A: 2.000x",
        "Speed-up over impl=old on GPU B: 0.500x",
    ]
