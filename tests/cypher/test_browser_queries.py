"""The saved queries and the style sheet for Neo4j Browser, run against a real Neo4j server."""

import re
from contextlib import closing
from importlib.resources import files

import neo4j
import pytest

from tests.support.servers import PASSWORD
from trailrank.backend.demo.simulation import load_demo_catalog, simulate_events
from trailrank.backend.stores import open_graph
from trailrank.core.records import Extraction, Search, Statement, Triple
from trailrank.core.settings import Settings
from trailrank.cypher.triple_store import store_extractions
from trailrank.ingest.loader import load_events

BROWSER_DIRECTORY = files("trailrank.cypher") / "browser"
QUERY_NAMES = [
    "around-a-query",
    "common-reformulations",
    "facts-about-a-term",
    "one-session",
    "one-user",
    "queries-without-a-click",
]
LAST_VISITOR_SEARCH_IDS = {"simulated-29-0", "simulated-29-1", "simulated-29-2"}


@pytest.fixture(scope="module")
def driver(neo4j_server):
    """A driver for a server that holds 30 simulated visitors, one search without a click, and one fact."""
    settings = Settings(graph_url=neo4j_server.url, graph_password=PASSWORD)
    statement = Statement(Triple("jaguar", "is_a", "cat"), "Cats such as the jaguar.")
    extraction = Extraction("w01", "Jaguar", "digest", [statement])
    with neo4j.GraphDatabase.driver(neo4j_server.url, auth=("neo4j", PASSWORD)) as neo4j_driver:
        neo4j_driver.execute_query("MATCH (node) DETACH DELETE node")
        with closing(open_graph(settings)) as graph:
            graph.set_titles({document.id: document.title for document in load_demo_catalog()})
            load_events(graph, [*simulate_events(30), Search("unclicked", 10**12, "unicorns", "ann")])
            graph.run_transaction(lambda runner: store_extractions(runner, [extraction]))
        yield neo4j_driver


def read_query(name):
    return (BROWSER_DIRECTORY / f"{name}.cypher").read_text()


def fetch_nodes(driver, query):
    """Return the nodes that the Browser would draw for `query`."""
    return driver.execute_query(query, result_transformer_=neo4j.Result.graph).nodes


def fetch_node_ids(driver, query, label):
    return {node["id"] for node in fetch_nodes(driver, query) if label in node.labels}


def test_browser_directory_holds_exactly_the_tested_queries():
    file_names = {path.name for path in BROWSER_DIRECTORY.iterdir()}

    assert file_names == {"trailrank.grass", *(f"{name}.cypher" for name in QUERY_NAMES)}


@pytest.mark.parametrize("name", ["one-session", "one-user"])
def test_visitor_query_defaults_to_the_latest_visitor(driver, name):
    assert fetch_node_ids(driver, read_query(name), "Search") == LAST_VISITOR_SEARCH_IDS


def test_one_user_query_shows_the_requested_user(driver):
    query = read_query("one-user").replace("WITH ''", "WITH 'ann'")

    assert fetch_node_ids(driver, query, "Search") == {"unclicked"}


def test_around_a_query_shows_clicked_documents_and_adjacent_queries(driver):
    query = read_query("around-a-query")

    assert fetch_node_ids(driver, query, "Document") & {"w01", "m01"}
    assert len(fetch_node_ids(driver, query, "Query")) > 1


def test_queries_without_a_click_lists_only_the_unclicked_query(driver):
    records = driver.execute_query(read_query("queries-without-a-click")).records

    assert [record.data() for record in records] == [{"query_text": "unicorns", "search_count": 1}]


def test_common_reformulations_lists_the_most_frequent_first(driver):
    records = driver.execute_query(read_query("common-reformulations")).records

    assert records[0]["transition_count"] > records[-1]["transition_count"]


def test_facts_about_a_term_shows_its_terms_and_source_documents(driver):
    query = read_query("facts-about-a-term")

    assert fetch_node_ids(driver, query, "Term") == {"jaguar", "cat"}
    assert fetch_node_ids(driver, query, "Document") == {"w01"}


def test_style_sheet_gives_every_drawn_node_a_caption(driver):
    style_sheet = (BROWSER_DIRECTORY / "trailrank.grass").read_text()
    captions_by_label = dict(re.findall(r"node\.(\w+) \{[^}]*caption: '(.*)'", style_sheet))

    for name in QUERY_NAMES:
        for node in fetch_nodes(driver, read_query(name)):
            (label,) = node.labels
            assert captions_by_label[label].format_map(node)
