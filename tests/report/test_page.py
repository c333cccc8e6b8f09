import html
import json
import re
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from report import made_up
from report.made_up import CPU, L2, PEAK, grid, row, table
from sweep.analysis.best import find_best
from sweep.analysis.compare import compare
from sweep.report.html import page, row_table
from sweep.report.terminal.best import print_best
from sweep.report.terminal.compare import print_comparison, print_markdown
from sweep.report.terminal.results import print_results

MARKUP = '</script><img src="x" onerror="document.title=1"><b>%{x}&amp;'


class Page:
    def __init__(self, rows, folder):
        page.write_page(table(rows), folder / "report.html")
        source = (folder / "report.html").read_text("utf-8")
        self.figures, self.rows = map(json.loads, re.findall(r'-data">(.*?)</script>', source)[:2])
        self.headings = [column["title"] for column in self.rows["columns"] if column["shown"]]
        body = source[source.index("<body>") : source.index("</main>")]
        self.text = " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    def series(self, index):
        return [trace for trace in self.figures[index]["data"] if trace.get("hoverinfo") == "text"]


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_plotly", lambda: "")
    return lambda rows: Page(rows, tmp_path)


@pytest.mark.parametrize(
    ("rows", "kinds"),
    [
        (made_up.reduction(), ["scatter"] * 3 + ["bar"]),
        (made_up.reduction([2**27]), ["bar", "bar"]),
        (made_up.transform(), ["heatmap"] * 7),
        (made_up.writer(), ["scatter"]),
        (made_up.latency(), ["bar"]),
        (made_up.roundtrip(), ["bar"]),
    ],
    ids=["sizes", "one size", "transform", "writer", "latency", "roundtrip"],
)
def test_charts_follow_the_axes_and_draw_every_point(written, rows, kinds):
    report = written(rows)
    assert [figure["data"][0]["type"] for figure in report.figures] == kinds
    assert json.dumps(report.figures).count("<br>timer ") == len(rows)


def test_joined_grids_get_no_lines_or_heat_maps_of_one_point(written):
    rows = [row(op="sum", n=n, teams=0, threads=0) for n in (1, 2, 4)]
    rows += [row(**axes) for axes in grid(op=["sum", "max"], n=[9], teams=[1, 2], threads=[512])]
    rows += [row(**axes) for axes in grid(op=["dot"], n=[9], teams=[1, 2], threads=[64, 128])]
    report = written(rows)
    assert [figure["data"][0]["type"] for figure in report.figures] == ["scatter", "heatmap", "bar"]
    assert json.dumps(report.figures).count("<br>timer ") == len(rows)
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


def test_a_larger_size_without_rivals_does_not_hide_the_contest(written):
    rows = [row(n=n, teams=0) for n in range(100, 200)]
    text = written([*rows, row(1e-4, n=9, teams=1), row(2e-4, n=9, teams=2)]).text
    assert "Best teams (n=9) best time next teams=1 100.0 us 2.00x Next" in text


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


def test_a_size_of_zero_is_not_lost_on_a_log_axis(written):
    assert written([row(n=0), row(n=8)]).figures[0]["layout"]["xaxis"]["type"] == "linear"


def test_heat_map_cells_sit_at_their_settings(written):
    rows = [row(a["teams"] * a["threads"] * 1e-6, **a) for a in grid(teams=[3, 2], threads=[10, 1])[1:]]
    (figure,) = written(rows).figures
    assert figure["layout"]["xaxis"]["ticktext"] == ["2", "3"]
    assert figure["data"][0]["z"] == [[2, 3], [20, None]]


def test_cards_and_runs_never_share_a_series(written):
    places = [{}, {"gpu_name": "Card B"}, CPU, {"run": "second"}]
    report = written([row((k + 1) * 1e-6, n=n, **place) for k, place in enumerate(places) for n in (1, 2)])
    drawn = [[trace["y"] for trace in report.series(index)] for index in range(len(report.figures))]
    assert drawn == [[[1, 1], [4, 4]], [[2, 2]], [[3, 3]]]


def test_the_headline_rate_does_not_come_from_the_cache(written):
    cached = row(1e-6, n=1, bytes_processed=10**7, warnings=["cache_resident"])
    text = written([cached, row(1e-3, n=2, bytes_processed=24 * 10**8)]).text
    assert "beyond L2 2,400 GB/s n=2" in text
    assert "share of peak bandwidth 50.0%" in text


def test_the_slow_card_is_named(written):
    cards = {"GPU-1": 1e-4, "GPU-2": 1.2e-4}
    text = written([row(t * n, n=n, pinned_to=card) for card, t in cards.items() for n in (1, 2)]).text
    assert "GPU-2 Card A node1 +20.0% GPU-1" in text


def test_a_run_without_a_time_still_gets_its_reasons(written):
    report = written([row(status="error", message=made_up.TRACEBACK)])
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
    gpu_name=st.sampled_from(["Card A", "Card A", None]),
    pinned_to=st.sampled_from([None, "GPU-1", "GPU-2"]),
    timer=st.sampled_from(["hot", "wall"]),
    bytes_processed=st.sampled_from([None, 0, 10**9]),
    metrics=st.fixed_dictionaries({"cycles_mean": st.sampled_from([None, 0.0, float("nan"), 5.0])}),
)


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(any_row, min_size=1, max_size=14))
def test_any_mix_of_rows_is_reported_whole_and_equals_itself(written, rows):
    rows = [made | {"axes": made["axes"] | {"impl": ""}} for made in rows]  # typed, even when all null
    assert len(written(rows).rows["rows"]) == len(rows)
    print_results(table(rows))
    print_best(find_best(table(rows), ["teams"]))
    comparison = compare(table(rows), table(rows))
    print_comparison(comparison)
    print_markdown(comparison)
    assert (comparison.regressed, comparison.only_base, comparison.only_new) == (False, [], [])


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_the_page_works_offline_in_a_browser(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    marked = [row(task=MARKUP, label=label, impl=impl) for label in (MARKUP, "b") for impl in (MARKUP, "b")]
    failure = row(task=MARKUP, label="c", impl="b", status="error", message=MARKUP)
    path = tmp_path / "my résumé.html"
    page.write_page(table([*marked, failure, *made_up.writer(), *made_up.transform()[:50]]), path)
    quiet = ["background-networking", "component-update", "sync", "quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[*(f"--disable-{feature}" for feature in quiet), "--no-first-run"],
        )
        tab = browser.new_page()
        requests, errors = [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
        tab.goto(path.as_uri())

        for figure in tab.locator("[data-figure]").all():
            figure.scroll_into_view_if_needed()
            expect(figure.locator(".main-svg").first).to_be_visible(timeout=30_000)
        assert '</script><img src="x"' in tab.locator(".legendtext").first.text_content()
        assert '</script><img src="x"' in tab.locator(".ytick").first.text_content()

        lines = tab.locator("#table tbody tr")
        tab.click("#next")
        expect(tab.locator("#range")).to_have_text("51 to 61 of 61")
        tab.fill("#filter", "Writer buffer=0")
        expect(lines).to_have_count(3)
        expect(tab.get_by_role("button", name="items_per_thread")).to_be_hidden()
        tab.get_by_role("button", name="median time").click()
        expect(lines).to_contain_text(["39.34 ms", "254.4 ms", "3.695 s"])
        lines.first.click()
        expect(tab.locator(".samples .point")).to_have_count(12)
        tab.fill("#filter", "status=error")
        lines.first.click()
        expect(tab.locator(".detail pre")).to_have_text(MARKUP)

        assert tab.locator("img").count() == 0
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert errors == []
        browser.close()
