"""After erasure or expiry, the graph is the one that the remaining events alone would give."""

from tests.support.graph_assertions import assert_graph_matches, run_cypher
from tests.support.graph_scenarios import build_search_events
from tests.support.random_logs import DAY_MS, MINUTE_MS, START_MS, generate_events
from trailrank.core.records import Interaction, PartialSearch, Search
from trailrank.core.timestamps import get_current_time_ms
from trailrank.ingest import deletion
from trailrank.ingest.deletion import erase_user, expire_searches
from trailrank.ingest.loader import load_events


def omit_searches(events, predicate):
    """Return `events` without the searches that satisfy `predicate`, and without their interactions."""
    omitted_ids = {event.id for event in events if isinstance(event, Search) and predicate(event)}
    return [event for event in events if get_search_id(event) not in omitted_ids]


def get_search_id(event):
    return event.id if isinstance(event, Search) else event.search_id


def count_searches(events):
    return sum(1 for event in events if isinstance(event, Search))


def load_clicks_and_searches_separately(graph, events):
    """Load the interactions both before and after their searches, in batches that name no user."""
    for event_type in (Interaction, Search, Interaction):
        load_events(graph, [event for event in events if isinstance(event, event_type)])


def test_erase_user_leaves_the_graph_of_the_remaining_users_even_after_a_reload(graph):
    events = generate_events(1)
    remaining_events = omit_searches(events, lambda search: search.user == "ann")
    load_events(graph, events)

    result = erase_user(graph, "ann")

    assert result.deleted_search_count == count_searches(events) - count_searches(remaining_events)
    assert_graph_matches(graph, remaining_events)

    load_clicks_and_searches_separately(graph, events + build_search_events("never loaded", 0, "late", "d1"))

    assert_graph_matches(graph, remaining_events)
    assert graph.read_stats()["orphan_events"] == 0


def test_erase_user_deletes_the_queries_and_documents_of_that_user_alone(graph):
    shared_events = build_search_events("a", 0, "lamp", "d1") + build_search_events("b", 0, "lamp", "d1", user="bob")
    load_events(graph, shared_events + build_search_events("c", 0, "private query", "private document"))

    result = erase_user(graph, "ann")

    assert result.deleted_queries == ["private query"]
    assert run_cypher(graph, "MATCH (node:Document) RETURN node.id") == [("d1",)]


def test_erase_user_deletes_a_search_that_has_no_query_yet(graph):
    load_events(
        graph, [PartialSearch("orphan", START_MS, client="ann"), Interaction("orphan", "d1", "click", START_MS)]
    )

    result = erase_user(graph, "ann")

    assert result.deleted_search_count == 1
    assert graph.read_stats()["orphan_events"] == 0


def test_erase_user_accepts_searches_made_after_the_erasure(graph):
    load_events(graph, build_search_events("old", 0, "lamp", "d1"))
    erase_user(graph, "ann")
    new_search = Search("new", get_current_time_ms() + 1000, "lamp", "ann")

    load_events(graph, [new_search])

    assert_graph_matches(graph, [new_search])


def test_expire_searches_leaves_the_graph_of_the_later_searches_even_after_a_reload(graph, monkeypatch):
    monkeypatch.setattr(deletion, "SEARCHES_PER_WRITE", 25)
    watermark_ms = START_MS + DAY_MS
    events = generate_events(2)
    remaining_events = omit_searches(events, lambda search: search.time < watermark_ms)
    load_events(graph, events)

    deleted_count = expire_searches(graph, watermark_ms)

    assert deleted_count == count_searches(events) - count_searches(remaining_events)
    assert deleted_count > deletion.SEARCHES_PER_WRITE
    assert_graph_matches(graph, remaining_events)

    load_clicks_and_searches_separately(graph, events)

    assert_graph_matches(graph, remaining_events)


def test_expire_searches_does_not_move_the_watermark_back(graph):
    expire_searches(graph, START_MS + DAY_MS)

    assert expire_searches(graph, START_MS) == 0
    assert load_events(graph, [Search("expired", START_MS + MINUTE_MS, "lamp")]) == [False]
