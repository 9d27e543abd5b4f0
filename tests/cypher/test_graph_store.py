import polars as pl
import pytest

from tests.support.graph_assertions import assert_graph_matches, run_cypher
from tests.support.graph_scenarios import build_search_events
from tests.support.random_logs import DAY_MS, DOCUMENT_COUNT, START_MS, compute_expected_edges, generate_events
from trailrank.backend.stores import open_graph
from trailrank.core.errors import InputError
from trailrank.core.records import Interaction, PartialSearch, Search
from trailrank.cypher.drivers.ladybug import MIN_BULK_EVENTS
from trailrank.ingest.deletion import erase_user
from trailrank.ingest.loader import load_events


def test_read_stats_counts_loaded_events_and_orphans_separately(graph):
    events = generate_events(3)
    searches = [event for event in events if isinstance(event, Search)]
    interactions = [event for event in events if isinstance(event, Interaction)]
    orphans = [
        Interaction("never loaded", "d1", "click", START_MS + 99 * DAY_MS),
        Interaction("never loaded", "d1", "cart", START_MS + 99 * DAY_MS),
    ]
    load_events(graph, [*events, *orphans, PartialSearch("undated", 0, "sofa", "cy")])
    # Only d0 has no title, and so counts as not indexed.
    graph.set_titles({f"d{index}": "A title" for index in range(1, DOCUMENT_COUNT)})

    assert graph.read_stats() == {
        "users": len({search.user for search in searches if search.user}),
        "sessions": len({edge.source for edge in compute_expected_edges(events) if edge.source_label == "Session"}),
        "searches": len(searches),
        "clicks": sum(1 for interaction in interactions if interaction.type == "click"),
        "orphan_events": len(orphans),
        "unindexed_events": sum(1 for interaction in interactions if interaction.doc_id == "d0"),
        "latest_search": max(search.time for search in searches),
    }


@pytest.mark.parametrize("event_count", [0, MIN_BULK_EVENTS])
def test_run_transaction_rolls_back_after_an_exception(graph, event_count):
    def write_and_fail(runner):
        runner.bind_placeholders(label="User").run_batch("add_nodes", pl.DataFrame({"id": ["ann"]}))
        raise KeyError

    with pytest.raises(KeyError):
        graph.run_transaction(write_and_fail, event_count)

    assert run_cypher(graph, "MATCH (user:User) RETURN user.id") == []
    assert load_events(graph, build_search_events("a", 0, "kettle")) == [True]


def test_purge_deleted_data_preserves_the_remaining_graph(graph):
    events = generate_events(1)
    load_events(graph, events + build_search_events("erased", 0, "a", "d1", user="cy"))
    erase_user(graph, "cy")

    graph.purge_deleted_data()

    assert_graph_matches(graph, events)


def test_open_graph_rejects_a_different_session_gap(graph_settings):
    open_graph(graph_settings).close()

    with pytest.raises(InputError, match="30 idle minutes"):
        open_graph(graph_settings.model_copy(update={"session_gap_minutes": 5}))
