"""The page's table of rows, for a merge of several tasks."""

import pytest
from playwright.sync_api import expect

from report import synthetic
from report.browser import chromium, needs_chromium, open_tab
from report.synthetic import row, table
from sweep.report.html import document
from sweep.report.html.page import write_page

pytestmark = needs_chromium

ODD_TASK = 'my "odd", task'
LINES = "#table tr[data-status]"


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    odd = {"task": ODD_TASK, "gpu_name": "NVIDIA H200", "run": "second"}
    failures = [
        row(config="TILE=16 num_warps=1", status="wrong", message="got 1, expected 2", **odd),
        row(config="TILE=160 num_warps=16", status="wrong", message="got 3, expected 2", **odd),
        row(config="TILE=32 num_warps=8", status="wrong", message="the input changed", **odd),
        row(config="TILE=64 num_warps=4", warnings=["noisy", "drift"], verified=False, **odd),
        row(task="other", status="wrong", message="got 5, expected 2"),
    ]
    suites = [*synthetic.writer(), *synthetic.four_shapes(), *synthetic.latency(), *synthetic.roundtrip()]
    path = tmp_path_factory.mktemp("page") / "report.html"
    with pytest.MonkeyPatch.context() as patch:  # the charts are slow to load, and are tested elsewhere
        patch.setattr(document, "read_plotly_js", lambda: b"Plotly = { Icons: {}, newPlot() {}, purge() {} }")
        write_page(table([*failures, *suites, *synthetic.transform()[:50]]), path)
    with chromium() as browser:
        yield open_tab(browser, path, 1280)


@pytest.fixture
def tab(opened):
    opened.emulate_media(media="screen")
    opened.fill("#filter", "")
    yield opened
    assert opened.errors == []


def filtered(tab, terms):
    """Type a filter, and return the number of rows that match and the notes."""
    script = """terms => {
        const [box, range, notes] = ["filter", "range", "filter-notes"].map((id) => document.getElementById(id));
        box.value = terms;
        box.dispatchEvent(new Event("input"));
        return [Number(range.textContent.split(" of ")[1] ?? 0), notes.textContent];
    }"""
    return tuple(tab.evaluate(script, terms))


@pytest.mark.parametrize(("media", "width"), [("screen", 400), ("print", 700), ("screen", 1280)])
def test_a_rows_name_status_and_time_are_in_view(tab, media, width):
    tab.emulate_media(media=media)
    tab.set_viewport_size({"width": width, "height": 800})
    line = tab.locator(LINES).nth(5)
    line.evaluate("line => line.scrollIntoView({ inline: 'start' })")
    for text in ("chunk=256", "ok", "3.695 s"):
        expect(line.locator("td:visible", has_text=text).first).to_be_in_viewport(ratio=0.99)
    expect(line.locator("td:visible", has_text="36.32 MB/s")).to_have_count(1)


def test_labels_get_their_own_columns_where_they_fit(tab):
    tab.fill("#filter", "task=writer")
    expect(tab.locator("#table th:visible")).to_contain_text(["task", "chunk", "buffer", "status", "time"])


def test_the_filter_understands(tab):
    counts = {
        "status!=ok": 4,
        "threads>=512": 20,
        "dtype = int": 25,
        "status == 'ok' and threads < 128": 10,
        "threads=64, 128 dtype!=long": 10,
        "GPU=H200": 4,
        "time > 200 ms": 2,
        "task=matmul median_s<=70us": 2,
        "speed-up<1x": 3,
        "FLOP rate>700 TFLOP/s": 1,
        "shape=4Kix4Kix4Ki": 1,
        "baseline=impl=cublas": 4,
        "num_warps=1": 1,
        "tile>=32": 3,
        "warnings!=drift run=second": 3,
        "time= status=wrong": 4,
        "chunk=65,536": 2,
        "chunk=4Ki,2**8": 4,
        "total=128MiB chunk=65_536": 2,
        'host=node1 GPU="GPU A" device=cuda task=writer': 6,
        "verified=true timer=wall node1 writer": 6,
    }
    assert {terms: filtered(tab, terms) for terms in counts} == {t: (n, "") for t, n in counts.items()}


def test_the_filter_explains(tab):
    starts = {
        "card=H200": "No column is named card. Did you mean GPU=H200?",
        "treads>5": "No column is named treads. Did you mean threads>5?",
        "xyz=1": "No column is named xyz. The columns are task, config,",
        "status=failed": "No row has status=failed. Its values are wrong, ok.",
        "dtype>int": "dtype holds no numbers",
        "threads>=many": "threads>= needs one number",
        "threads=>5": "=> is no comparison",
        "time>100": "100 is read as seconds",
        "status=ok or threads=64": 'The filter has no "or"',
        "status:ok": "No row contains status:ok. Write terms",
        "<5": "< needs a column",
    }
    for terms, start in starts.items():
        count, notes = filtered(tab, terms)
        assert (count, notes[: len(start)]) == (0, start)


def test_failures_and_their_counts_lead_to_their_rows(tab):
    links = {
        "header a:text-is('4 wrong')": 4,
        "header a:text-is('1 not verified')": 1,
        "#problems summary:has-text('got 1') a": 2,
        "#warnings p:has-text('drift') a": 1,
        "#findings a:text-is('3 wrong')": 3,
        "#problems summary:has-text('input changed') a": 1,
    }
    for link, count in links.items():
        tab.dispatch_event(link, "click")
        expect(tab.locator(LINES)).to_have_count(count)
    expect(tab.locator(".detail-row pre")).to_be_in_viewport()
    expect(tab.locator(".detail-row pre")).to_have_text("the input changed")


def test_back_restores_the_filter_with_its_rows(tab):
    tab.fill("#filter", "writer")
    for leave in (lambda: tab.click("header a:text-is('4 wrong')"), lambda: tab.goto("about:blank")):
        leave()
        tab.go_back()
        expect(tab.locator("#filter")).to_have_value("writer")
        expect(tab.locator(LINES)).to_have_count(6)


def test_the_keyboard_reaches_a_row_at_once_and_leaves_its_start_in_view(tab):
    tab.goto("about:blank")
    tab.go_back()
    tab.focus(".skip")
    for keys, index in ((["Enter"], 0), (["ArrowDown"], 1), (["Shift+Tab", "ArrowRight", "Tab"], 1)):
        for key in keys:
            tab.keyboard.press(key)
        expect(tab.locator(LINES).nth(index)).to_be_focused()
    tab.focus("#filter")
    for _ in ("next", "headings", "rows"):
        tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    expect(tab.locator(LINES).nth(1)).to_have_attribute("aria-expanded", "true")
    tab.keyboard.press("End")
    expect(tab.locator(LINES).last.locator(".point")).to_be_in_viewport(ratio=0.9)
    tab.keyboard.press("Tab")
    expect(tab.locator("#table :focus")).to_have_count(0)
