"""Tests that the page's verdicts and ties are those of the terminal, and that it says where figures come from."""

import html
import json
import re

import pytest

from report import synthetic
from report.synthetic import paired, row, table
from sweep.analysis.best import find_best
from sweep.analysis.compare import compare_pairs
from sweep.report.html import document
from sweep.report.html.page import write_page
from sweep.report.terminal.best import print_best
from sweep.report.terminal.compare import print_comparison


def text_of(markup):
    markup = re.sub("<summary>.*?</summary>", "; ", markup.replace("<wbr>", ""))
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split()).replace(" ;", ";")


class Page:
    def __init__(self, results, path):
        write_page(results, path)
        source = path.read_text("utf-8")
        self.body = source[source.index("<main>") : source.index("</main>")]
        self.text = text_of(self.body)
        self.figures = json.loads(re.search(r'figure-data">(.*?)</script>', source)[1])

    def table(self, title):
        """Return the rows under a title as dicts, with the folded ones."""
        part = self.body.partition(f"<h4>{title}")[2].partition('<p class="note">')[0]
        headings = list(dict.fromkeys(map(text_of, re.findall(r"<th\b[^>]*>(.*?)</th>", part))))
        lines = (re.findall(r"<td[^>]*>(.*?)</td>", line, re.DOTALL) for line in part.split("<tr>"))
        return [dict(zip(headings, map(text_of, cells), strict=True)) for cells in lines if cells]


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "read_plotly_js", lambda: b"")
    return lambda results: Page(
        table(results) if isinstance(results, list) else results, tmp_path / "page.html"
    )


# Each alone is slower at 95%. Together, the intervals are wider and nothing is.
BORDERLINE = [paired(0.975, error=0.022, n=n) for n in range(12)]
MERGED = [paired(speedup, n=1, run=run) for run, speedup in (("a", 0.97), ("b", 1.03))]
FAILURES = [
    paired(1.1, n=1),
    paired(None, n=2),
    row(n=3, status="wrong"),
    paired(2, n=4, warnings=["outdated"]),
]


@pytest.mark.parametrize(
    ("results", "verdicts"),
    [
        (table(synthetic.four_shapes()), ["slower", "slower", "slower", "same"]),
        (synthetic.tied_search(), ["same"]),
        (table(BORDERLINE), ["unsure"] * 12),
        (table(MERGED), ["unsure"]),
        (table(FAILURES), ["broken", "unjudged", "faster"]),
    ],
)
def test_the_verdicts_are_those_of_compare(written, capsys, results, verdicts):
    print_comparison(compare_pairs(results))
    printed = capsys.readouterr().out.splitlines()
    page = written(results)
    assert page.text.startswith(f"Findings {next(line for line in printed if 'threshold of' in line)}")
    lines = page.table("Verdicts")
    assert [line["verdict"] for line in lines] == verdicts
    for line in lines:
        assert any(all(cell in text for cell in line.values()) for text in printed)


def test_the_chart_of_speed_ups_has_the_intervals_of_compare(written):
    low, high = compare_pairs(table(BORDERLINE)).matches[0].interval
    whiskers = written(BORDERLINE).figures[0]["data"][0]["error_y"]
    assert (0.975 - whiskers["arrayminus"][0], 0.975 + whiskers["array"][0]) == pytest.approx(
        (1 / high, 1 / low)
    )


def test_a_triton_key_shows_only_what_tells_two_problems_apart(written, capsys):
    problems = [("a", "N=1 M=2"), ("b", "N=1 M=2"), ("b", "N=1 M=3"), ("c", "int8 half"), ("c", "half int8")]
    rows = [
        row(time_s, **{"triton.kernel": kernel, "triton.key": key, "triton.config": config})
        for kernel, key in problems
        for config, time_s in (("num_warps=4", 1e-3), ("num_warps=8", 2e-3))
    ]
    results = table(rows, tuning={"demo": ["triton.config"]})
    wanted = {("a", ""), ("b", "M=2"), ("b", "M=3"), ("c", "int8 half"), ("c", "half int8")}
    lines = written(results).table("Best")
    assert {(line["triton.kernel"], line["triton.key"]) for line in lines} == wanted
    assert {line["best"] for line in lines} == {"num_warps=4"}
    print_best(find_best(results))
    printed = capsys.readouterr().out.splitlines()[2:7]
    assert {tuple(line.partition("num_warps=4")[0].split()) for line in printed} == {
        (kernel, *key.split()) for kernel, key in wanted
    }


@pytest.mark.parametrize(
    "results",
    [
        synthetic.tied_search(),
        table([row(1e-4 + 1e-7 * tile, tile=tile) for tile in range(30)], tuning={"demo": ["tile"]}),
        table(
            [
                row(time_s, tile=tile, run=run)
                for run, tile, time_s in (("a", 1, 1), ("a", 2, 1.1), ("b", 1, 1.1), ("b", 2, 1))
            ],
            tuning={"demo": ["tile"]},
        ),
    ],
    ids=["search", "grid", "merged"],
)
def test_the_winner_and_all_its_ties_are_those_of_best(written, capsys, results):
    print_best(find_best(results))
    printed = capsys.readouterr().out.splitlines()[2]
    (line,) = written(results).table("Best")
    assert line["next"].startswith("tie: ")
    assert printed.startswith(f"{line['best']} ")
    assert printed.endswith(f"  {line['ties']}")


def test_a_setting_is_the_default_only_if_its_fixed_axes_are_too(written):
    rows = [row(1e-4 * tile, tile=tile, warps=8) for tile in (1, 2)]
    results = table(rows, {"demo": {"tile": 1, "warps": 4}}, tuning={"demo": ["tile", "warps"]})
    assert "default" not in written(results).table("Best")[0]


def test_a_search_without_a_gain_says_so_and_labels_each_of_its_figures(written):
    page = written(synthetic.tied_search())
    assert "gain over the default a tie 1.001x (0.982 to 1.020)" in page.text
    assert "block_n=64 took 304.0 us at the median, against 172.0 us for 256." in page.text
    assert [(line["measured"], line["FLOP rate"]) for line in page.table("The winner&#39;s")] == [
        ("timed in the search with the hot timer", "799.1 TFLOP/s"),
        ("timed in the play-off with the hot timer, sustained at the power limit", "712.8 TFLOP/s"),
        ("timed in a pair with the hot timer, sustained at the power limit", "723.4 TFLOP/s"),
    ]


def test_the_roofline_names_its_dots_with_the_limits_of_the_table(written):
    page = written(synthetic.four_shapes())
    lines = page.table("What limits")
    assert [line["limited by"] for line in lines] == [
        *["too few blocks"] * 2,
        "arithmetic",
        "the power limit",
    ]
    assert lines[1]["evidence"].startswith("its grid fills 6% of the SMs")
    names = [trace["name"] for trace in page.figures[-1]["data"]]
    assert names[:4] == [f"shape={line['shape']}: {line['limited by']}" for line in lines]


def test_energy_names_the_cheapest_setting_and_keeps_each_sides_colour(written):
    page = written(synthetic.energy_grid())
    line = page.table("Least energy")[1]
    assert (line["least energy"], line["energy"], line["ties"]) == (
        "impl=triton block_n=256",
        "133.5 mJ",
        "impl=cublas",
    )
    assert "ties for least energy: impl=cublas" in json.dumps(page.figures[-1])
    traces = [trace for figure in page.figures for trace in figure["data"] if "marker" in trace]
    sides = {("cublas" in trace["name"], trace["marker"]["color"]) for trace in traces}
    assert len(sides) == len({colour for _, colour in sides}) == 2


@pytest.mark.parametrize(
    ("code", "advice", "followed"),
    [
        ("power_limited", "baseline.AXIS", paired(1.1, n=2)),
        ("noisy", "repeats=5", row(n=1, repeat=1)),
        ("cache_resident", "timer=rotate,", row(n=1, timer_requested="rotate")),
        ("launch_bound", "Use a larger size", row(n=2, bytes_processed=10**9)),
    ],
)
def test_a_warning_does_not_advise_what_the_run_did(written, code, advice, followed):
    warned = row(n=1, warnings=[code])
    assert advice in written([warned]).text
    assert advice not in written([warned, followed]).text


def test_a_noisy_point_is_advised_a_setting_that_its_stop_rule_has(written):
    assert "raise stop.samples" in written([row(warnings=["noisy"], stop_rule="count(samples=5)")]).text


def test_a_baseline_is_named_in_words(written):
    page = written([paired(1.1, n=1), paired(1.2, n=2), row(n=3)])
    assert "sweep.baseline" not in page.text + json.dumps(page.figures)


def test_a_range_of_commits_names_the_one_that_is_slower(written):
    hashes = [digit * 40 for digit in "123456"]
    commits = {
        commit: {"subject": f"Change {place}", "parent": hashes[place - 1] if place else None, "time": place}
        for place, commit in enumerate(hashes)
    }
    rows = [
        row(1.2e-4 if place >= 3 else 1e-4, ours={"git": commit, "git_commit": commit}, source_hash=commit)
        for place, commit in enumerate(hashes)
    ]
    (step,) = written(table(rows, commits=commits)).table("Changes over the commits")
    assert (step["change"], step["commit"], step["subject or cause"]) == ("+20.0%", "4" * 12, "Change 3")


def test_a_doubtful_headline_figure_has_its_marks_beside_it(written):
    text = written([row(verified=False, warnings=["lumpy"], mean_s=3e-4)]).text
    assert "time 100.0 us unverified lumpy ±0.02%, but 300.0 us on average" in text
