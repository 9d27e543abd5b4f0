"""Builds small, hand-specified graphs. Times are given in minutes after `START_MS`."""

from tests.support.random_logs import MINUTE_MS, START_MS
from trailrank.core.records import Interaction, Search


def build_search_events(search_id, minute, query, *clicked_ids, user="ann"):
    """Return a search, followed by one click at the same time on each of `clicked_ids`."""
    time = START_MS + minute * MINUTE_MS
    clicks = [Interaction(search_id, doc_id, "click", time) for doc_id in clicked_ids]
    return [Search(search_id, time, query, user), *clicks]


def read_context_at(graph, minute, query, user="ann", session=""):
    """Return the context that `graph` would serve to a new search."""
    search = Search("next", START_MS + minute * MINUTE_MS, query, user, session)
    return graph.read_context(graph.read_visitor_history(search), {})
