"""Seeded random logs that are dense in edge cases, and a reference model of the graph that a log should produce.

The model is plain Python, and deliberately shares no code with the loader except `split_words`.
"""

import random
from collections import Counter, defaultdict
from itertools import combinations
from typing import NamedTuple

from trailrank.core.records import Interaction, Search
from trailrank.core.text import split_words

MINUTE_MS = 60_000
DAY_MS = 86_400_000
SESSION_GAP_MS = 30 * MINUTE_MS
START_MS = 20_000 * DAY_MS
DOCUMENT_COUNT = 40
"""This exceeds the length of a top-neighbor list, so that the lists overflow."""


class EdgeKey(NamedTuple):
    source_label: str
    source: str
    edge_type: str
    target: str


def generate_events(seed, search_count=120):
    """Return searches, each followed by its interactions. Their times cluster around midnight UTC on four days."""
    rng = random.Random(seed)
    events = []
    for index in range(search_count):
        search = _generate_search(rng, f"s{index}")
        events.append(search)
        for document_index in rng.sample(range(DOCUMENT_COUNT), rng.choice([0, 1, 2, 3])):
            time = search.time + rng.choice([0, 0, MINUTE_MS, 50 * MINUTE_MS])
            interaction_type = rng.choice(["click", "click", "cart"])
            events.append(Interaction(search.id, f"d{document_index}", interaction_type, time, rng.randrange(3)))
    return events


def generate_duplicate_records(events, seed):
    """Return conflicting records of a quarter of `events`. Each is later than its original, which takes precedence."""
    rng = random.Random(seed)
    duplicates = []
    for event in rng.sample(events, len(events) // 4):
        if isinstance(event, Search):
            time = event.time + rng.choice([MINUTE_MS, 3 * DAY_MS])
            duplicates.append(event._replace(time=time, query="mistaken", user="other", shown=()))
        else:
            duplicates.append(event._replace(time=event.time + MINUTE_MS, position=0))
    return duplicates


def compute_expected_edges(events):
    """Return the weight of every derived edge that `events` should produce, by `EdgeKey`."""
    clicked_ids_by_search_id = defaultdict(set)
    for event in events:
        if isinstance(event, Interaction):
            clicked_ids_by_search_id[event.search_id].add(event.doc_id)

    weights = {}
    timelines = defaultdict(list)
    counted_edges_by_visitor_day = defaultdict(set)
    last_search_by_daily_click = {}
    for search in sort_searches(events):
        visitor = search.user or "\t" + (search.session or "~" + search.id)
        session_id, previous_query = _continue_timeline(timelines[visitor], search)
        weights[EdgeKey("User", visitor, "SEARCHED", search.id)] = search.time
        weights[EdgeKey("Session", session_id, "INCLUDES", search.id)] = search.time
        weights[EdgeKey("Search", search.id, "ASKED", search.query)] = search.time

        visitor_day = (visitor, search.time // DAY_MS)
        clicked_ids = clicked_ids_by_search_id[search.id]
        counted_edges_by_visitor_day[visitor_day].update(_list_counted_edges(search, clicked_ids, previous_query))
        for doc_id in clicked_ids:
            last_search_by_daily_click[visitor_day, doc_id] = search

    for (_, doc_id), search in last_search_by_daily_click.items():
        weights[EdgeKey("Search", search.id, "CHOSE", doc_id)] = search.time
    counts = Counter()
    for edges in counted_edges_by_visitor_day.values():
        counts.update(edges)
    return weights | counts


def sort_searches(events):
    """Return the searches among `events`, in order of time and id."""
    searches = [event for event in events if isinstance(event, Search)]
    return sorted(searches, key=lambda search: (search.time, search.id))


def _generate_search(rng, search_id):
    time = START_MS + rng.choice([0, 1, 2, 6]) * DAY_MS + rng.randrange(-20, 20) * 5 * MINUTE_MS
    user = rng.choice(["ann", "ann", "bob", "007", ""])
    session = rng.choice(["", "", "", "tab1", "tab2"])
    shown = tuple(f"d{index}" for index in rng.sample(range(DOCUMENT_COUNT), rng.choice([0, 3])))
    query = rng.choice(["a", "a", "a", "b", "a b", "c", "d", "it's {c}"])
    return Search(search_id, time, query, user, session, shown)


def _continue_timeline(timeline, search):
    """Append `search` to one visitor's `timeline` of (search, session id) pairs.

    Returns its session id, and that session's previous query within the gap, or None.
    """
    session_id = "~" + search.id
    last_query_by_session = {}
    for earlier_search, earlier_session_id in timeline:
        if search.time - earlier_search.time <= SESSION_GAP_MS:
            session_id = earlier_session_id
            last_query_by_session[earlier_session_id] = earlier_search.query
    session_id = search.session or session_id
    timeline.append((search, session_id))
    return session_id, last_query_by_session.get(session_id)


def _list_counted_edges(search, clicked_ids, previous_query):
    edges = []
    for doc_id in clicked_ids:
        edges.append(EdgeKey("Query", search.query, "CLICKED", doc_id))
        edges.extend(EdgeKey("Word", word, "CLICKED", doc_id) for word in split_words(search.query))
        if search.user:
            edges.append(EdgeKey("User", search.user, "CLICKED", doc_id))
            edges.append(EdgeKey("Habit", f"{search.user}\t{search.query}", "CLICKED", doc_id))
    for lower_id, higher_id in combinations(sorted(clicked_ids), 2):
        edges.append(EdgeKey("Document", lower_id, "TRANSFER_TO", higher_id))
    if previous_query not in (None, search.query):
        edges.append(EdgeKey("Query", previous_query, "TRANSFER_TO", search.query))
    return edges
