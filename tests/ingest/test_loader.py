"""The loader gives the reference model's graph, whatever the order, batching or repetition of the events."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import pytest

from tests.support.graph_assertions import assert_graph_matches, run_cypher
from tests.support.graph_scenarios import build_search_events, read_context_at
from tests.support.random_logs import DAY_MS, MINUTE_MS, START_MS, generate_duplicate_records, generate_events
from trailrank.core.records import Interaction, PartialSearch, Search
from trailrank.cypher.drivers import ladybug, ladybug_connection
from trailrank.ingest.loader import load_events


@pytest.mark.parametrize("seed", range(2))
def test_load_events_matches_the_reference_model_for_any_order_split_and_repetition(graph, seed, monkeypatch):
    # With these thresholds, the batches exercise all three LadybugDB write paths: lists, Arrow tables and bulk COPY.
    monkeypatch.setattr(ladybug, "MIN_BULK_EVENTS", 100)
    monkeypatch.setattr(ladybug_connection, "MIN_ARROW_ROWS", 20)
    rng = random.Random(seed)
    events = generate_events(seed)
    remaining_events = [*events, *generate_duplicate_records(events, seed), *rng.sample(events, 30)]
    rng.shuffle(remaining_events)

    while remaining_events:
        batch_size = rng.choice([1, 2, 5, 40, 120])
        load_events(graph, remaining_events[:batch_size])
        del remaining_events[:batch_size]

    assert_graph_matches(graph, events)


@pytest.mark.parametrize(("seed", "batch_size"), [(0, 1), (1, 3)])
def test_load_events_merges_partial_searches_in_any_order(graph, seed, batch_size):
    click = Interaction("undated", "a", "click", START_MS + 7)
    events = 2 * [
        Search("dated", START_MS, "lamp", "browser"),
        PartialSearch(
            "dated", START_MS - 1, "lam", "other browser", user="ann", session="tab", impressions=((2, "b"),)
        ),
        PartialSearch("dated", START_MS + 1, impressions=((10, "c"), (1, "a"))),
        Search("listed", START_MS + 5, "rug", "bob", "window", ("a", "b")),
        PartialSearch("listed", START_MS + 5, session="tab", impressions=((1, "b"),)),
        PartialSearch("undated", 0, "sofa", "cy"),
        PartialSearch("undated", START_MS + 9),
        click,
    ]
    random.Random(seed).shuffle(events)

    for batch in batched(events, batch_size):
        load_events(graph, batch)

    expected_events = [
        Search("dated", START_MS, "lamp", "ann", "tab", ("a", "b", "c")),
        Search("listed", START_MS + 5, "rug", "bob", "window", ("a", "b")),
        Search("undated", click.time, "sofa", "cy"),
        click,
    ]
    assert_graph_matches(graph, expected_events)


def test_load_events_is_idempotent(graph):
    events = generate_events(9)

    assert all(load_events(graph, events))
    assert not any(load_events(graph, events))
    assert_graph_matches(graph, events)


def test_load_events_links_only_the_first_ten_clicked_documents_of_a_search(graph):
    # d11 is clicked first, and d00 last.
    clicks = [Interaction("a", f"d{index:02}", "click", START_MS + 20 - index) for index in range(12)]

    load_events(graph, [Search("a", START_MS, "kettle"), *clicks])

    pairs = run_cypher(graph, "MATCH (source:Document)-[:TRANSFER_TO]->(target:Document) RETURN source.id, target.id")
    assert len(pairs) == 45
    assert min(pairs) == ("d02", "d03")


def test_load_events_renames_a_session_of_several_days_when_its_first_search_arrives_late(graph):
    searches = [Search(f"s{index}", START_MS + index * 25 * MINUTE_MS, f"q{index % 3}", "bot") for index in range(300)]
    first_search, *later_searches = searches

    load_events(graph, later_searches)
    load_events(graph, [first_search])

    assert_graph_matches(graph, searches)
    assert graph.read_stats()["sessions"] == 1
    context_by_former_id = read_context_at(graph, 0, "x", user="bot", session="~s1")
    assert [turn.query for turn in context_by_former_id.turns] == [search.query for search in searches[-10:]]


def test_load_events_keeps_a_click_until_its_search_arrives(graph):
    search, click = build_search_events("a", 0, "kettle", "d1")

    load_events(graph, [click])
    assert graph.read_stats().items() >= {"searches": 0, "clicks": 0, "orphan_events": 1}.items()

    load_events(graph, [search])
    assert_graph_matches(graph, [search, click])


def test_load_events_counts_an_edge_once_per_visitor_and_day(graph):
    repeated_events = []
    for minute in range(50):
        repeated_events += build_search_events(f"s{minute}", minute, "kettle", "d1")
    next_day_events = build_search_events("next day", DAY_MS // MINUTE_MS, "kettle", "d1")
    second_user_events = build_search_events("b", 0, "kettle", "d1", user="bob")

    load_events(graph, repeated_events)
    load_events(graph, next_day_events + second_user_events)

    context = read_context_at(graph, 0, "kettle")
    assert context.query_clicks == {"d1": 3}
    assert context.user_query_clicks == {"d1": 2}


@pytest.mark.parametrize("text", ["'}) DETACH DELETE n //", "$ids {{label}}", '["a"]', "007", "2026-01-01", "银行 🏦"])
def test_load_events_stores_strings_verbatim(graph, text):
    events = [
        Search(id=text, time=START_MS, query=text, user=text, session=text, shown=(text,)),
        Interaction(search_id=text, doc_id=text, type="click", time=START_MS),
    ]

    load_events(graph, events)

    assert_graph_matches(graph, events)


def test_load_events_loses_no_update_with_concurrent_writers(graph):
    def load_batches(writer_index):
        for batch_index in range(5):
            events = []
            for user_index in range(50):
                user = f"{writer_index}-{batch_index}-{user_index}"
                events += build_search_events(user, 0, "hub", "d1", user=user)
            load_events(graph, events)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(load_batches, range(4)))

    assert read_context_at(graph, 0, "hub").query_clicks == {"d1": 4 * 5 * 50}
    assert run_cypher(graph, "MATCH (node:Query) RETURN count(node)") == [(1,)]
