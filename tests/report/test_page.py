import html
import json
import re

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from report import synthetic
from report.synthetic import CPU, L2, PEAK, grid, paired, row, table
from sweep.analysis.best import find_best
from sweep.analysis.compare import compare, compare_pairs
from sweep.report.html import document, page, row_table
from sweep.report.terminal.best import print_best
from sweep.report.terminal.compare import print_comparison, print_markdown
from sweep.report.terminal.results import print_results

MARKUP = '</script><img src="x" onerror="document.title=1"><b>%{x}&amp;'


class Page:
    def __init__(self, rows, folder):
        page.write_page(table(rows) if isinstance(rows, list) else rows, folder / "report.html")
        source = (folder / "report.html").read_text("utf-8")
        self.figures, self.rows = map(json.loads, re.findall(r'-data">(.*?)</script>', source)[:2])
        self.headings = [column["title"] for column in self.rows["columns"] if column["role"] != "detail"]
        body = source[source.index("<body>") : source.index("</main>")].replace("<wbr>", "")
        self.text = " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    def series(self, index):
        return [trace for trace in self.figures[index]["data"] if trace.get("hoverinfo") == "text"]


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "read_plotly_js", lambda: b"")
    return lambda rows: Page(rows, tmp_path)


@pytest.mark.parametrize(
    ("rows", "kinds"),
    [
        (synthetic.reduction(), ["scatter"] * 3 + ["bar"]),
        (synthetic.reduction([2**27]), ["bar", "bar"]),
        (synthetic.transform(), ["heatmap"] * 7),
        (synthetic.writer(), ["scatter"]),
        (synthetic.latency(), ["bar"]),
        (synthetic.roundtrip(), ["bar"]),
    ],
    ids=["sizes", "one size", "transform", "writer", "latency", "roundtrip"],
)
def test_charts_follow_the_axes_and_draw_every_point(written, rows, kinds):
    report = written(rows)
    assert [figure["data"][0]["type"] for figure in report.figures] == kinds
    assert json.dumps(report.figures).count("<br>timed ") == len(rows)


def test_joined_grids_get_no_lines_or_heat_maps_of_one_point(written):
    rows = [row(op="sum", n=n, teams=0, threads=0) for n in (1, 2, 4)]
    rows += [row(**axes) for axes in grid(op=["sum", "max"], n=[9], teams=[1, 2], threads=[512])]
    rows += [row(**axes) for axes in grid(op=["dot"], n=[9], teams=[1, 2], threads=[64, 128])]
    report = written(rows)
    assert [figure["data"][0]["type"] for figure in report.figures] == ["scatter", "heatmap", "bar"]
    assert json.dumps(report.figures).count("<br>timed ") == len(rows)
    assert "Time against n (op=sum teams=0 threads=0)" in report.text


def test_a_point_in_a_heat_map_leaves_no_gap_among_the_bars(written):
    rows = [row(**axes) for axes in grid(dtype=["int", "long"], impl=["a", "b"], teams=[1], threads=[1])]
    rows += [row(**axes) for axes in grid(dtype=["int"], impl=["a"], teams=[1, 2], threads=[1, 2])[1:]]
    assert [trace["y"] for trace in written(rows).series(1)] == [[0, 1], [0, 1]]


def test_a_wide_interval_stays_inside_the_chart(written):
    (figure,) = written([row(1e-4, spread=0.2, impl=impl) for impl in "ab"]).figures
    assert figure["layout"]["xaxis"]["range"][1] >= 120


def test_the_rows_name_the_source_only_when_a_task_has_several(written):
    assert "source_hash" not in written([row(), row(task="other", source_hash="cc")]).headings
    assert "source_hash" in written([row(n=1), row(n=2, source_hash="cc")]).headings


def test_a_larger_size_with_one_setting_does_not_hide_the_ranking(written):
    rows = [row(n=n, teams=0) for n in range(100, 200)]
    text = written([*rows, row(1e-4, n=9, teams=1), row(2e-4, n=9, teams=2)]).text
    assert "Best teams (n=9) best time next teams=1 100.0 us 2.00x (+98.8% to 2.01x) Next" in text


def test_findings_say_when_the_winner_depends_on_the_size(written):
    rows = [
        row(1e-4 * (teams if n < 10 else 1 / teams), n=n, teams=teams) for n in range(50) for teams in (1, 2)
    ]
    text = written(rows).text
    assert "Best teams at the largest size (n=49)" in text
    assert "it loses in 10 smaller groups" in text


def test_long_findings_fold_after_the_largest_gains_and_follow_the_warnings(written):
    rows = [row(1e-4 * teams**op, op=f"op{op}", teams=teams) for op in range(1, 13) for teams in (1, 2)]
    text = written([*rows, row(task="other", warnings=["noisy"])]).text
    places = [text.index(words) for words in ("Warnings", "op12 ", "op5 ", "4 more lines", "op4 ")]
    assert places == sorted(places)


def test_unmatched_points_do_not_push_the_verdicts_off_the_screen(capsys):
    print_comparison(compare(table([row(n=1), row(n=2)]), table([row(2e-4, n=1)])))
    out = capsys.readouterr().out
    assert out.index("Only in BASE") < out.index("verdict")


def test_rate_against_size_has_intervals_the_peak_and_the_l2(written):
    (figure,) = written([row(1e-3, spread=0.2, n=n, bytes_processed=4 * n) for n in (10**9, 10**6)]).figures
    line, peak, l2 = figure["data"]
    assert figure["layout"]["xaxis"]["type"] == "log"
    assert (line["x"], line["y"]) == ([4 * 10**6, 4 * 10**9], [4, 4000])
    assert line["error_y"]["array"][1] == pytest.approx(4000 / 0.8 - 4000)
    assert line["error_y"]["arrayminus"][1] == pytest.approx(4000 - 4000 / 1.2, rel=1e-5)
    assert (peak["y"], l2["x"]) == ([PEAK / 1e9] * 2, [L2] * 2)


def test_a_long_shape_breaks_only_between_its_extents(written):
    (figure,) = written([row(shape=f"{side}x131072x131072x65536x128") for side in (16384, 32768)]).figures
    assert figure["layout"]["yaxis"]["ticktext"][0] == "shape=16384x131072x<br>131072x65536x128"


def test_a_size_of_zero_is_not_lost_on_a_log_axis(written):
    assert written([row(n=0), row(n=8)]).figures[0]["layout"]["xaxis"]["type"] == "linear"


def test_heat_map_cells_sit_at_their_settings(written):
    rows = [row(a["teams"] * a["threads"] * 1e-6, **a) for a in grid(teams=[3, 2], threads=[10, 1])[1:]]
    (figure,) = written(rows).figures
    assert figure["layout"]["xaxis"]["ticktext"] == ["2", "3"]
    assert figure["data"][0]["z"] == [[2, 3], [20, None]]


def test_gpus_and_runs_never_share_a_series(written):
    places = [{}, {"gpu_name": "GPU B"}, CPU, {"run": "second"}]
    report = written([row((k + 1) * 1e-6, n=n, **place) for k, place in enumerate(places) for n in (1, 2)])
    drawn = [[trace["y"] for trace in report.series(index)] for index in range(len(report.figures))]
    assert drawn == [[[1, 1], [4, 4]], [[2, 2]], [[3, 3]]]


def test_the_headline_rate_does_not_come_from_the_cache(written):
    cached = row(1e-6, n=1, bytes_processed=10**7, warnings=["cache_resident"])
    text = written([cached, row(1e-3, n=2, bytes_processed=24 * 10**8)]).text
    assert "beyond L2 2,400 GB/s n=2" in text
    assert "share of peak bandwidth 50.0%" in text


def test_the_slow_gpu_is_named(written):
    gpus = {"GPU-1": 1e-4, "GPU-2": 1.2e-4}
    text = written([row(t * n, n=n, pinned_to=gpu) for gpu, t in gpus.items() for n in (1, 2)]).text
    assert "GPU-2 GPU A node1 +20.0% GPU-1" in text


def test_a_run_without_a_time_still_gets_its_reasons(written):
    report = written([row(status="error", message=synthetic.TRACEBACK)])
    assert report.figures == []
    assert "ValueError: bad launch" in report.text
    assert "No results" in written([]).text


def test_a_large_run_says_what_was_left_out_and_keeps_failures(written, monkeypatch):
    monkeypatch.setattr(row_table, "MAX_BYTES", 5000)
    monkeypatch.setattr(row_table, "MAX_SAMPLES", 1000)
    rows = [row(op=f"op{op}", n=n) for op in range(100) for n in (1, 2)]
    report = written([*rows, row(op="last", n=1, status="crashed")])
    assert report.rows["rows"][-1][1] == "crashed"
    assert f"The table holds {len(report.rows['rows'])} of 201 rows" in report.text
    assert "at most 4 of its samples" in report.text
    assert "76 charts of" in report.text


any_row = st.builds(
    row,
    st.sampled_from([0.0, 1e-9, 1e-4, 7.0]),
    spread=st.sampled_from([0, 0.01, 1]),
    samples=st.sampled_from([1, 2, 12]),
    task=st.sampled_from(["a", MARKUP]),
    n=st.sampled_from([0, 1, 2**62]),
    teams=st.sampled_from([0, 8, -1]),
    scale=st.sampled_from([0.5, 2.0, float("inf")]),
    impl=st.sampled_from([None, "", MARKUP]),
    status=st.sampled_from(["ok", "ok", "ok", "skipped", "crashed"]),
    gpu_name=st.sampled_from(["GPU A", "GPU A", None]),
    pinned_to=st.sampled_from([None, "GPU-1", "GPU-2"]),
    timer=st.sampled_from(["hot", "wall"]),
    bytes_processed=st.sampled_from([None, 0, 10**9]),
    shape=st.sampled_from(["8x8", "0x2", "4"]),
    settings_variant=st.sampled_from([None, None, "play-off"]),
    ours=st.sampled_from(
        [
            {},
            {"flops": 10**12, "energy_j": 0.5, "local_bytes": 8, "max_error": float("inf")},
            {"baseline": MARKUP, "speedup": 1.0, "energy_j": 0.0},
            {"baseline": MARKUP, "speedup": 2.0, "speedup_low": 0.0, "speedup_high": float("inf")},
            {"baseline": "teams=8", "speedup": 0.5, "speedup_low": 0.4, "speedup_high": 0.6},
        ]
    ),
    metrics=st.fixed_dictionaries({"cycles_mean": st.sampled_from([None, 0.0, float("nan"), 5.0])}),
)


@settings(
    max_examples=40,
    phases=[Phase.generate],
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(any_row, min_size=1, max_size=14))
def test_any_mix_of_rows_is_reported_whole_and_equals_itself(written, rows):
    rows = [made | {"axes": made["axes"] | {"impl": ""}} for made in rows]  # typed, even when all null
    assert len(written(rows).rows["rows"]) == len(rows)
    print_results(table(rows))
    print_best(find_best(table(rows), ["teams"]))
    print_comparison(compare_pairs(table(rows)))
    comparison = compare(table(rows), table(rows))
    print_comparison(comparison)
    print_markdown(comparison)
    assert (comparison.regressed, comparison.only_base, comparison.only_new) == (False, [], [])


def test_the_largest_gain_comes_first_even_where_the_default_won_or_was_not_run(written):
    times = {op: {1: 1 + op / 10, 2: 1} for op in range(1, 8)} | {8: {1: 1, 2: 9}, 9: {2: 1, 3: 9}}
    rows = [row(time_s, op=f"op{op}", teams=teams) for op in times for teams, time_s in times[op].items()]
    text = written(table(rows, {"demo": {"teams": 1}})).text.partition("largest gain over the default first")[
        2
    ]
    assert re.findall(r"op(\d) teams", text)[:9] == list("765432189")


def test_an_axis_that_may_set_the_work_gets_no_winner(written):
    assert "Best" not in written([row(1e-6 * spin, spin=spin) for spin in (1, 10, 100)]).text
    text = written([row(1e-4, kind="a"), row(2e-4, kind="b")]).text
    assert "Best" not in text
    assert "sweep best RUN --over kind" in text


def test_pairs_lead_the_page_and_arithmetic_has_its_rate_and_roofs(written):
    report = written(synthetic.matmul())
    assert "speed-up over impl=cublas 0.615x 0.615 to 0.616 geometric mean of 16 pairs" in report.text
    assert "highest FLOP rate 714.7 TFLOP/s" in report.text
    assert "share of peak" not in report.text
    speedups, _, roofline = report.figures
    shapes = [label.split("<br>")[0] for label in speedups["layout"]["yaxis"]["ticktext"][::2]]
    assert shapes == [
        f"shape={s}" for s in ("512x512x512", "1024x1024x1024", "8192x8192x128", "4096x4096x4096")
    ]
    roofs = {trace["name"]: trace for trace in roofline["data"]}
    flat = roofs["highest dtype=float: 51.77 TFLOP/s (in a pair)"]
    assert flat["x"][0] == pytest.approx(51.77e12 / PEAK, rel=1e-3)
    slope = roofs["memory: 4,800 GB/s"]
    assert slope["y"] == pytest.approx([x * PEAK / 1e12 for x in slope["x"]])


def test_many_shapes_make_a_line_in_order_of_size(written):
    sides = [3, 100, 20, 7, 1000, 64, 9, 50, 2]
    (figure,) = written([row(1e-6 * side, shape=f"{side}x{side}") for side in sides]).figures
    assert figure["layout"]["xaxis"]["ticktext"] == [f"{side}x{side}" for side in sorted(sides)]
    assert figure["data"][0]["y"] == pytest.approx([side / 1000 for side in sorted(sides)])


def test_a_search_shows_its_progress_its_gain_and_its_wrong_settings_first(written):
    rows = synthetic.search()
    report = written(rows.take(list(range(len(rows)))[::-1]))
    places = [
        report.text.index(words)
        for words in ("all with tile=16", "gain over the default 3.179x", "Which values")
    ]
    assert places == sorted(places)
    course = {trace.get("name"): trace for trace in report.figures[0]["data"]}
    best = course["best so far"]
    assert (best["x"][0], best["x"][-1], best["y"][0], best["y"][-1]) == (1, 60, 651, 204.75)
    assert (course["default"]["y"], course["best"]["y"]) == ([651], [204.75])
    by_tile = [course[f"tile={tile}"] for tile in (32, 64, 128, 256)]
    assert (sum(len(trace["x"]) for trace in by_tile), len(course["wrong"]["x"])) == (49, 11)
    assert len({trace["marker"]["color"] for trace in by_tile}) == 4


@pytest.mark.parametrize(
    "rows", [synthetic.reduction(), synthetic.roundtrip(), synthetic.transform()], ids=len
)
def test_each_of_three_merged_runs_is_a_series(written, rows):
    report = written([made | {"run": run} for run in "abc" for made in rows])
    assert {trace["name"].split()[0] for trace in report.series(0)} == {"run=a", "run=b", "run=c"}


def test_a_line_that_another_would_cover_is_wider(written):
    times = {"a": 1e-4, "b": 1e-4, "c": 5e-4}
    report = written([row(time_s * n, impl=impl, n=n) for impl, time_s in times.items() for n in (1, 2)])
    assert [trace["line"]["width"] for trace in report.series(0)] == [4.5, 2, 2]


def test_the_page_names_the_commit_the_libraries_and_an_ok_rows_note(written):
    ours = {"git_commit": "0123456789abcdef", "git_dirty": True, "libraries": ["torch 2.11"]}
    text = written([row(ours=ours, warnings=["lumpy"], message="the mean is 300 us")]).text
    assert "started 2026-01-02 03:04 UTC" in text
    assert "commit 0123456789ab (dirty) libraries torch 2.11" in text
    assert "the mean is 300 us" in text


def test_the_rows_keep_user_names_apart_from_built_in_ones(written):
    report = written([paired(2.0, time=1, gpu="x", ours={"registers": 32}, metrics={"registers": 7})])
    titles = [column["title"] for column in report.rows["columns"]]
    assert len(set(titles)) == len(titles)
    cells = dict(zip(titles, report.rows["rows"][0][0], strict=False))
    assert [cells[title][0] for title in ("time", "sweep.time", "registers", "sweep.registers")] == [
        "1",
        "100.0 us",
        "7",
        "32",
    ]
