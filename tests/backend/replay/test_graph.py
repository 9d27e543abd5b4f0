"""The replay graph reproduces what the stored graph served, in bounded memory."""

import tracemalloc

from tests.support.random_logs import DAY_MS, MINUTE_MS, SESSION_GAP_MS, START_MS, generate_events, sort_searches
from trailrank.backend.replay import edge_counts
from trailrank.backend.replay import graph as replay_graph_module
from trailrank.backend.replay.graph import ReplayGraph
from trailrank.backend.replay.snapshot import RecordFile
from trailrank.backend.training import splits
from trailrank.backend.training.config import TrainingConfig
from trailrank.core.context import MAX_CLICK_NEIGHBORS, MAX_SESSION_TURNS
from trailrank.core.records import Interaction, Search
from trailrank.core.sessions import LoggedSearch
from trailrank.cypher import graph_store
from trailrank.ingest.loader import load_events

TITLES = {f"d{index}": f"Title {index}" for index in range(35)}
SIMILAR_QUERIES = {"b": 0.9, "never issued": 0.8, "c": 0.5}


def build_logged_search(search_id, offset_ms, click_offsets_ms=None, query="q", user="ann", session_id="session"):
    """Return a search with a click on each document id in `click_offsets_ms`. Offsets are relative to `START_MS`."""
    clicks = tuple(
        Interaction(search_id, doc_id, "click", START_MS + click_offset_ms)
        for doc_id, click_offset_ms in (click_offsets_ms or {}).items()
    )
    return LoggedSearch(Search(search_id, START_MS + offset_ms, query, user), clicks, session_id)


def serve_searches(graph, events, stride):
    """Load `events` in time order, and return the context and click statistics served to every `stride`th search."""
    served_inputs = []
    pending_events = []
    for index, search in enumerate(sort_searches(events)):
        if index % stride == 0:
            load_events(graph, [event for event in pending_events if event.time <= search.time])
            pending_events = [event for event in pending_events if event.time > search.time]
            context = graph.read_context(graph.read_visitor_history(search), SIMILAR_QUERIES)
            served_inputs.append((context, sorted(graph.read_click_stats(list(TITLES)).items())))
        pending_events.append(search)
        pending_events += [event for event in events if isinstance(event, Interaction) and event.search_id == search.id]
    load_events(graph, pending_events)
    return served_inputs


def replay_searches(history, target_searches):
    """Return the context and click statistics that a replay gives each of `target_searches`."""
    replay_graph = ReplayGraph(TITLES, SESSION_GAP_MS)
    replayed_inputs = []
    for logged in replay_graph.replay(history, target_searches):
        context = replay_graph.read_context(logged, SIMILAR_QUERIES)
        replayed_inputs.append((context, sorted(replay_graph.read_click_stats(list(TITLES)).items())))
    return replayed_inputs


def generate_growing_log(search_count):
    """Yield searches that each have a new query, with a new user and session for every second one."""
    for index in range(search_count):
        offset_ms = index * 10 * MINUTE_MS
        yield build_logged_search(
            f"{index:06}", offset_ms, {"d": offset_ms}, f"q{index}", f"u{index // 2}", f"s{index // 2}"
        )


def measure_peak_replay_bytes(history_path, search_count):
    """Return the peak Python memory of storing a log in a file, splitting it, and replaying 500 of its searches."""
    tracemalloc.start()
    try:
        with history_path.open("w+b") as file:
            history = RecordFile(file, LoggedSearch).write_records(generate_growing_log(search_count))
            training, validation = splits.split_by_time(history, {"d"}, TrainingConfig(1, max_searches=500))
            replayed_searches = ReplayGraph({}, SESSION_GAP_MS).replay(history, training[-250:] + validation[-250:])
            assert sum(1 for _ in replayed_searches) == 500
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak_bytes


def test_replay_reproduces_the_inputs_that_the_stored_graph_served(graph, graph_settings, monkeypatch):
    monkeypatch.setattr(graph_store, "ROWS_PER_READ", 8)
    monkeypatch.setattr(replay_graph_module, "SEARCHES_PER_CHUNK", 25)
    # Writes to Neo4j are slower, so fewer searches are compared there.
    stride = 5 if graph_settings.graph_url else 1
    graph.set_titles(TITLES)
    served_inputs = serve_searches(graph, generate_events(0), stride)
    history = list(graph.iter_searches())
    served_searches = history[::stride]

    # The later the first target, the more of the history is aggregated in bulk instead of event by event.
    target_slices = [slice(None), slice(3, None, 17)]
    target_slices += [slice(start, None, 7) for start in range(9, len(served_inputs), 23)]
    for target_slice in target_slices:
        replayed_inputs = replay_searches(history, served_searches[target_slice])
        # Comparing reprs also compares the order of each dictionary.
        assert list(map(repr, replayed_inputs)) == list(map(repr, served_inputs[target_slice]))

    # The log must be dense enough to fill the lists, and to produce every kind of related query.
    contexts = [context for context, _ in served_inputs]
    assert max(len(context.query_clicks) for context in contexts) == MAX_CLICK_NEIGHBORS
    assert max(len(context.turns) for context in contexts) == MAX_SESSION_TURNS
    assert {related.kind for context in contexts for related in context.related} == {"near", "next", "previous"}


def test_replay_counts_a_delayed_click_from_its_own_time_and_once_per_visitor_day():
    delayed_click_ms = 3 * DAY_MS + 5
    earlier_searches = [
        build_logged_search("a", 0, {"x": 1, "y": delayed_click_ms}),
        build_logged_search("b", 2, {"x": delayed_click_ms}),
        build_logged_search("c", 3, {"x": 3}, user="bob", session_id="bob's"),
    ]
    target_searches = [
        build_logged_search("before the clicks", delayed_click_ms - 5, session_id="later"),
        build_logged_search("after the clicks", delayed_click_ms + 4, session_id="later"),
    ]

    replayed_inputs = replay_searches(earlier_searches + target_searches, target_searches)

    assert [context.query_clicks for context, _ in replayed_inputs] == [{"x": 2}, {"x": 2, "y": 1}]


def test_get_search_attributes_uses_only_earlier_searches():
    history = [
        build_logged_search("a", 0, {"x": 0}),
        build_logged_search("b", 1, {"y": 1}, query="different query"),
        build_logged_search("c", 2, {"x": 2}, user="bob", session_id="bob's"),
        build_logged_search("d", 3, {"y": 3}, session_id="later"),
        build_logged_search("e", 4, {"x": 4}, user="", session_id="anonymous"),
    ]
    replay_graph = ReplayGraph({}, SESSION_GAP_MS)

    results = [replay_graph.get_search_attributes(logged) for logged in replay_graph.replay(history, history)]

    assert [attributes.query_frequency for attributes in results] == [0, 0, 1, 2, 3]
    assert [attributes.search.id for attributes in results if attributes.is_returning_user] == ["d"]
    assert [attributes.search.id for attributes in results if attributes.is_repeated_click] == ["d"]


def test_replay_memory_does_not_grow_with_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(edge_counts, "MAX_CACHED_NODES", 2000)
    monkeypatch.setattr(edge_counts, "MAX_EDGES_PER_TYPE", 2000)
    monkeypatch.setattr(replay_graph_module, "SEARCHES_PER_CHUNK", 2000)
    monkeypatch.setattr(splits, "MAX_VALIDATION_COUNT", 500)

    long_log_bytes = measure_peak_replay_bytes(tmp_path / "history", search_count=30_000)
    short_log_bytes = measure_peak_replay_bytes(tmp_path / "history", search_count=10_000)

    # Even a set of the search ids would exceed this bound. The growth that remains is pydantic's string cache.
    bytes_per_search = (long_log_bytes - short_log_bytes) / 20_000
    assert bytes_per_search < 90
