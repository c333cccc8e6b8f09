import pytest
from playwright.sync_api import expect

from analysis.test_history import COMMITS, commit, nightly
from report import synthetic
from report.browser import chromium, needs_chromium, open_tab
from report.synthetic import row, table
from sweep.analysis.history.steps import find_history
from sweep.report.html.history_page import write_history_page
from sweep.report.html.page import write_page

MARKUP = '</script><img src="x" onerror="document.title=1"><b>%{x}&amp;'

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    marked = [row(task=MARKUP, label=label, impl=impl) for label in (MARKUP, "b") for impl in (MARKUP, "b")]
    marked[0]["warnings"] = ["noisy", "launch_bound"]
    failure = row(
        task=MARKUP, label="c", impl="b", status="error", message=MARKUP, ours={"printed": f"\x1b{MARKUP}"}
    )
    rows = [*marked, failure, *synthetic.writer(), *synthetic.transform()[:50]]
    path = tmp_path_factory.mktemp("page") / "my résumé.html"
    write_page(table(rows, specs={"first": {"writer": "writer"}}), path)
    return open_tab(browser, path, 400)


@pytest.fixture
def tab(opened):
    """Provide the open page, and check that it made no request, raised no error and ran no user markup."""
    opened.fill("#filter", "")
    yield opened
    assert opened.locator("img").count() == 0
    assert [url for url in opened.requests if not url.startswith(("data:", "blob:"))] == [opened.url]
    assert opened.errors == []


def drawn(figure):
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".main-svg").first).to_be_visible(timeout=30_000)
    return figure


def test_charts_are_drawn_with_a_users_text_as_text(tab):
    for figure in tab.locator("[data-figure]").all():
        drawn(figure)
    assert '</script><img src="x"' in tab.locator(".legendtext").first.text_content()
    assert "</script><img" in tab.locator(".ytick").first.text_content()
    assert tab.evaluate("document.documentElement.scrollWidth") == 400


def test_no_button_covers_a_legend_and_no_edge_cuts_one(tab):
    figures = [drawn(figure) for figure in tab.locator("[data-figure]").all()]
    legends = [figure for figure in figures if figure.locator(".legend").count()]
    assert legends
    for figure in legends:
        buttons, frame = figure.locator(".modebar").bounding_box(), figure.bounding_box()
        for entry in figure.locator(".legendtext").all():
            box = entry.bounding_box()
            assert buttons["y"] + buttons["height"] <= box["y"]
            assert box["x"] + box["width"] <= frame["x"] + frame["width"]


def test_rows_are_paged_sorted_and_opened(tab):
    lines = tab.locator("#table tbody tr")
    tab.click("#next")
    expect(tab.locator("#range")).to_have_text("51 to 61 of 61")
    tab.fill("#filter", "Writer buffer=0")
    expect(tab.get_by_role("button", name="items_per_thread")).to_be_hidden()
    tab.get_by_role("button", name="time", exact=True).click()
    expect(lines).to_contain_text(["39.34 ms", "254.4 ms", "3.695 s"])
    lines.first.locator("td:visible").last.click()
    expect(tab.locator(".samples .point")).to_have_count(12)
    expect(tab.locator(".samples")).to_be_in_viewport(ratio=0.95)
    expect(tab.locator(".detail-row .command").first).to_contain_text("task=writer")
    tab.fill("#filter", "status=error")
    lines.first.click()
    expect(tab.locator(".detail-row pre")).to_have_text([MARKUP, rf"\x1b{MARKUP}"])


def test_a_saved_chart_has_a_title_and_a_name(tab):
    figure = drawn(tab.locator("[data-figure]").last)
    tab.evaluate(
        "(save => { Plotly.downloadImage = (chart, how) => save(saved = chart, how) })(Plotly.downloadImage)"
    )
    with tab.expect_download() as download:
        figure.locator(".modebar-btn").first.dispatch_event("click")
    assert (
        download.value.suggested_filename
        == "transform-on-GPU-A-Bandwidth-by-threads-and-items_per_thread-dtype-int.png"
    )
    assert tab.evaluate("saved.layout.title.text") == "Bandwidth by threads and items_per_thread, dtype=int"


def test_the_page_and_its_charts_follow_a_dark_theme(tab):
    chart = drawn(tab.locator("[data-figure]").first).locator(".main-svg").first
    tab.emulate_media(color_scheme="dark")
    for element in (tab.locator(".card").first, chart):
        expect(element).to_have_css("background-color", "rgb(25, 30, 38)")
    tab.keyboard.press("Shift")  # the focus is drawn only after a key
    save = tab.locator(".modebar-btn").first
    save.focus()
    expect(save).to_have_css("outline", "rgb(125, 188, 242) solid 2px")


def test_a_history_is_drawn_with_its_subjects_as_text(browser, tmp_path):
    commits = COMMITS | {commit(8): COMMITS[commit(8)] | {"subject": MARKUP}}
    rows = nightly([1] * 8 + [1.2] * 8, lambda night: {"task": MARKUP})
    write_history_page(find_history(table(rows), commits), tmp_path / "history.html")
    tab = open_tab(browser, tmp_path / "history.html", 1280)
    chart = drawn(tab.locator("[data-figure]"))
    expect(chart.locator(".point")).to_have_count(16)
    expect(chart.locator(".shapelayer path")).to_have_css("fill", "rgb(213, 94, 0)")
    expect(tab.locator("#steps td").last).to_have_text(MARKUP)
    chart.evaluate("chart => Plotly.Fx.hover(chart, [{ curveNumber: 0, pointNumber: 8 }])")
    expect(chart.locator(".hovertext")).to_contain_text(MARKUP)
    assert (tab.locator("img").count(), tab.errors) == (0, [])
