"""The web console, in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import require_programs
from tests.support.api_client import open_api_client, serve_on_socket
from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.demo.simulation import load_demo_catalog, simulate_events
from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.report import write_report
from trailrank.backend.evaluation.runner import run_evaluation
from trailrank.backend.jobs.nightly_report import NightlyReport
from trailrank.backend.services.connection import open_local_services
from trailrank.core.records import Document
from trailrank.core.settings import Settings

ADMIN_KEY = "secret"
TIMEOUT_MS = 60_000
PHONE_WIDTH_PX = 360
MARKUP_TITLE = '<img src=x onerror="document.title=1"><b>Toucan</b>'
MARKUP_QUERY = "<i>toucan</i>"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
CONTENT_SELECTOR_BY_VIEW = {"search": "#baseline-hits li", "sessions": "#sessions button", "reports": "#nightly td"}


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    """The URL of an API with the demo data, an evaluation report and a nightly report."""
    data_directory = DataDirectory(tmp_path_factory.mktemp("data"))
    settings = Settings(data=data_directory.root, admin_key=ADMIN_KEY, deadline_ms=TIMEOUT_MS)
    with open_local_services(settings) as services:
        services.catalog.add_documents([*load_demo_catalog(), Document("markup", MARKUP_TITLE)])
        services.events.store_events(simulate_events(60))

    evaluation = run_evaluation(settings, EvaluationConfig(rankers=("bm25", "p-click")), lambda *_: None)
    write_report(evaluation, data_directory.reports_directory / "1")
    nightly_report = NightlyReport(started="2026-05-01T03:17:00+00:00", steps={"load": "0 new or changed files"})
    data_directory.nightly_report_file.parent.mkdir()
    data_directory.nightly_report_file.write_text(nightly_report.model_dump_json())

    with open_api_client(settings, []) as api_client, serve_on_socket(api_client) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    require_programs("chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, server_url):
    """The console with the admin key entered. The test fails if a script throws or contacts another origin."""
    script_errors = []
    request_urls = []
    page = browser.new_page()
    page.on("pageerror", lambda error: script_errors.append(error.message))
    page.on("request", lambda request: request_urls.append(request.url))

    page.goto(server_url)
    expect(page.locator("#key")).to_be_focused()
    page.keyboard.type(f"{ADMIN_KEY}\n")
    expect(page.locator("#search-status")).to_contain_text("One visitor searched for")
    yield page

    page.close()
    assert script_errors == []
    assert [url for url in request_urls if not url.startswith(server_url)] == []


def submit_input(page, selector, text):
    page.fill(selector, text)
    page.keyboard.press("Enter")


def wait_for_graph(page, graph_id, node_count):
    expect(page.locator(f"#{graph_id}")).to_have_accessible_name(re.compile(f"of {node_count} nodes"))


def start_session(page, query):
    """Run the first search of a session, and wait until its results are displayed."""
    submit_input(page, "#query", query)
    wait_for_graph(page, "search-graph", node_count=1)


def click_hit(page, index):
    """Click a hit of the session's first search, and return its title."""
    button = page.locator("#hits button").nth(index)
    title = button.inner_text()
    button.click()
    wait_for_graph(page, "search-graph", node_count=2)
    return title


def open_view(page, view):
    page.click(f"nav [href='#{view}']")


def get_hit_titles(page):
    return page.locator("#hits button").all_inner_texts()


def get_search_graph_texts(page):
    return page.evaluate("document.getElementById('search-graph').graph.nodes().map(node => node.data('text'))")


def test_search_view_records_keyboard_click_in_session_graph(page):
    start_session(page, "jaguar")
    fourth_title = get_hit_titles(page)[3]

    # Four form controls follow the query field, and then come the hits.
    for _ in range(4 + 4):
        page.keyboard.press("Tab")
    assert page.locator(":focus").inner_text() == fourth_title
    page.keyboard.press("Enter")

    wait_for_graph(page, "search-graph", node_count=2)
    assert get_search_graph_texts(page) == ["jaguar", fourth_title]


def test_search_view_shows_effect_of_click_on_next_search(page):
    start_session(page, "jaguar")
    clicked_title = click_hit(page, 3)

    submit_input(page, "#query", "jaguar")

    expect(page.locator("#prompt")).to_contain_text(f"graph: (q1, jaguar) <click on> (d1, {clicked_title})")
    wait_for_graph(page, "search-graph", node_count=2)
    new_index = get_hit_titles(page).index(clicked_title)
    assert new_index < 3
    assert clicked_title in page.locator("#baseline-hits li").all_inner_texts()
    expect(page.locator("#hits li").nth(new_index)).to_contain_text("clicked earlier in this session")


def test_console_displays_markup_as_text(page):
    start_session(page, MARKUP_QUERY)
    assert click_hit(page, 0) == MARKUP_TITLE
    assert get_search_graph_texts(page) == [MARKUP_QUERY, MARKUP_TITLE]

    for view, content_selector in CONTENT_SELECTOR_BY_VIEW.items():
        open_view(page, view)
        expect(page.locator(content_selector).first).to_be_visible()
        assert page.locator("main :is(img, b, i)").count() == 0
        assert page.title() == "trailrank"


def test_console_fits_phone_width(page):
    page.set_viewport_size({"width": PHONE_WIDTH_PX, "height": 700})
    start_session(page, MARKUP_QUERY)
    click_hit(page, 0)

    for view, content_selector in CONTENT_SELECTOR_BY_VIEW.items():
        open_view(page, view)
        expect(page.locator(content_selector).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH_PX


def test_sessions_view_opens_session_by_id(page):
    open_view(page, "sessions")
    expect(page.locator("#symbolic")).not_to_be_empty()

    submit_input(page, "#session-id", "~simulated-7-0")

    wait_for_graph(page, "session-graph", node_count=6)


def test_sessions_view_reports_unknown_session(page):
    open_view(page, "sessions")
    expect(page.locator("#session-id")).not_to_be_empty()

    submit_input(page, "#session-id", "unknown")

    expect(page.get_by_role("alert")).to_have_text("There is no session unknown.")


def test_terms_view_looks_up_clicked_term(page):
    open_view(page, "terms")
    submit_input(page, "#term", "jaguar")

    page.locator("#related").get_by_role("button", name="car", exact=True).click()

    expect(page.locator("#term")).to_have_value("car")
    expect(page.locator("#related")).to_contain_text("jaguar")


def test_reports_view_shows_evaluation_and_nightly_job(page):
    open_view(page, "reports")

    expect(page.locator("#evaluation")).to_contain_text("p-click")
    expect(page.locator("#nightly")).to_contain_text("0 new or changed files")
