"""Builds the ranking inputs of a search from the top-neighbor lists of the graph.

The `read_*` functions get the lists with Cypher. The `build_*` functions are shared with the replay graph, so that
training and serving compute the same inputs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from trailrank.core.context import (
    MAX_RECENT_SEARCHES,
    MAX_SESSION_TURNS,
    Context,
    Counts,
    DocumentClickStats,
    RelatedQuery,
    SessionTurn,
)
from trailrank.core.errors import NotFoundError
from trailrank.core.records import Interaction, InteractionType, Search
from trailrank.core.sessions import DERIVED_SESSION_PREFIX, LoggedSearch, assign_session_id, build_history, build_turn
from trailrank.cypher.edge_types import LIST_SEPARATOR, MAX_TRANSFER_NEIGHBORS, build_user_query_id, select_query_words
from trailrank.cypher.graph_rules import select_top_k
from trailrank.cypher.query_runner import QueryRunner
from trailrank.cypher.top_neighbors import parse_top_neighbors

NeighborKind = Literal["query", "user_query", "word", "user", "next", "previous"]
"""The documents clicked for a query, user-query pair, word or user; or the queries issued after or before a query."""
NeighborLookup = Callable[[NeighborKind, str], Counts]
"""Returns the top-neighbor list of a kind for a node id."""


class VisitorHistory(NamedTuple):
    """A search that is not stored yet, with its resolved session and its visitor's earlier searches."""

    search: Search
    session_id: str
    turns: tuple[SessionTurn, ...]
    recent_searches: Sequence[LoggedSearch]
    """The user's latest searches, in time order."""


class _EventRow(NamedTuple):
    """A search with one of its interactions. For a search without interactions, `doc_id` to `position` are null."""

    search_time: int
    search_id: str
    query: str
    doc_id: str
    title: str | None
    interaction_type: InteractionType
    interaction_time: int
    position: int
    session_id: str


class _ResolvedSessionRow(NamedTuple):
    precedence: int
    session_id: str | None


class _TransitionsRow(NamedTuple):
    next_queries: str | None
    next_counts: str | None
    previous_queries: str | None
    previous_counts: str | None


class _ClickListRow(NamedTuple):
    kind: NeighborKind
    node_id: str
    doc_ids: str | None
    counts: str | None


class _ClickStatsRow(NamedTuple):
    doc_id: str
    click_count: int
    latest_click_times: str
    queries: str | None
    query_counts: str | None
    co_clicked_ids: str | None
    co_click_counts: str | None
    reverse_co_clicked_ids: str | None
    reverse_co_click_counts: str | None


def build_context(
    history: VisitorHistory, similar_queries: Mapping[str, float], get_neighbors: NeighborLookup
) -> Context:
    """Build the context of `history.search`. `similar_queries` maps past queries to their cosine with its query."""
    search = history.search
    related_queries = []
    for query, cosine in similar_queries.items():
        user_query_clicks = get_neighbors("user_query", build_user_query_id(search.user, query))
        related_queries.append(RelatedQuery("near", query, cosine, get_neighbors("query", query), user_query_clicks))
    for direction in ("next", "previous"):
        for query, transition_count in get_neighbors(direction, search.query).items():
            related_queries.append(RelatedQuery(direction, query, transition_count, get_neighbors("query", query), {}))
    return Context(
        search.query,
        history.session_id,
        history.turns,
        query_clicks=get_neighbors("query", search.query),
        user_query_clicks=get_neighbors("user_query", build_user_query_id(search.user, search.query)),
        user_clicks=get_neighbors("user", search.user),
        word_clicks={word: get_neighbors("word", word) for word in select_query_words(search.query)},
        related=tuple(related_query for related_query in related_queries if related_query.clicks),
        history=build_history(history.recent_searches),
        time=search.time,
    )


def build_click_stats(
    click_count: int,
    latest_click_times: Sequence[int],
    top_queries: Counts,
    co_clicks: Counts,
    reverse_co_clicks: Counts,
) -> DocumentClickStats:
    """Build a document's statistics. A co-click edge may point either way, so the two directions are merged."""
    if co_clicks and reverse_co_clicks:
        merged_co_clicks = select_top_k({**co_clicks, **reverse_co_clicks}, MAX_TRANSFER_NEIGHBORS)
    else:
        merged_co_clicks = co_clicks or reverse_co_clicks
    return DocumentClickStats(click_count, top_queries, merged_co_clicks, latest_click_times)


def read_visitor_history(
    runner: QueryRunner, search: Search, pending_searches: Sequence[LoggedSearch], session_gap_ms: int
) -> VisitorHistory:
    """Resolve the session of `search` and read its visitor's history, treating `pending_searches` as stored.

    In the returned search, `session` is set only if it must be stored with the search.
    """
    user_rows: list[_EventRow] = []
    recent_searches: list[LoggedSearch] = []
    if search.user:
        user_rows = runner.fetch_rows(_EventRow, "recent_searches", user=search.user)
        pending_for_user = [pending for pending in pending_searches if pending.search.user == search.user]
        user_searches = _sort_distinct_searches([*pending_for_user, *_decode_searches(user_rows, search.user)])
        recent_searches = user_searches[-MAX_RECENT_SEARCHES:]

    session_id = _derive_session_id(search, recent_searches, session_gap_ms)
    if search.session:
        derived_session_id = session_id
        session_id = _resolve_session_id(runner, search.session) or search.session
        # A derived id that the caller only echoes is not stored. The session stays derived, so that late-arriving
        # events can still join it.
        is_echoed = search.session.startswith(DERIVED_SESSION_PREFIX) and session_id == derived_session_id
        search = search._replace(session="" if is_echoed else session_id)

    is_new_session = session_id == DERIVED_SESSION_PREFIX + search.id
    session_rows = [] if is_new_session else _read_latest_session_rows(runner, session_id, user_rows)
    pending_in_session = [pending for pending in pending_searches if pending.session_id == session_id]
    turns = _build_turns(session_rows, pending_in_session)
    return VisitorHistory(search, session_id, turns[-MAX_SESSION_TURNS:], recent_searches)


def read_context(runner: QueryRunner, history: VisitorHistory, similar_queries: Mapping[str, float]) -> Context:
    """Read the lists that `build_context` needs, in two queries, and return its result."""
    search = history.search
    next_queries: Counts = {}
    previous_queries: Counts = {}
    for transitions in runner.fetch_rows(_TransitionsRow, "query_transitions", query=search.query):
        next_queries = parse_top_neighbors(transitions.next_queries, transitions.next_counts)
        previous_queries = parse_top_neighbors(transitions.previous_queries, transitions.previous_counts)

    queries = [search.query, *similar_queries]
    click_rows = runner.fetch_rows(
        _ClickListRow,
        "top_clicked_documents",
        queries=[*queries, *next_queries, *previous_queries],
        user_query_ids=[build_user_query_id(search.user, query) for query in queries],
        # An empty list would make the runner skip the whole query.
        words=select_query_words(search.query) or [""],
        user=search.user,
    )
    neighbors: dict[tuple[NeighborKind, str], Counts] = {
        (row.kind, row.node_id): parse_top_neighbors(row.doc_ids, row.counts) for row in click_rows
    }
    neighbors["next", search.query] = next_queries
    neighbors["previous", search.query] = previous_queries
    return build_context(history, similar_queries, lambda kind, node_id: neighbors.get((kind, node_id), {}))


def read_click_stats(runner: QueryRunner, doc_ids: Sequence[str]) -> dict[str, DocumentClickStats]:
    """Return the statistics of those of `doc_ids` that have at least one click."""
    return {
        row.doc_id: build_click_stats(
            row.click_count,
            list(map(int, row.latest_click_times.split())),
            parse_top_neighbors(row.queries, row.query_counts),
            parse_top_neighbors(row.co_clicked_ids, row.co_click_counts),
            parse_top_neighbors(row.reverse_co_clicked_ids, row.reverse_co_click_counts),
        )
        for row in runner.fetch_rows(_ClickStatsRow, "document_click_stats", doc_ids=list(doc_ids))
    }


def read_session_turns(runner: QueryRunner, session_id: str) -> tuple[SessionTurn, ...]:
    """Return the turns of a session in time order. Raises `NotFoundError` if `session_id` cannot be resolved."""
    resolved_id = _resolve_session_id(runner, session_id)
    if not resolved_id:
        raise NotFoundError(f"There is no session {session_id}.")
    return _build_turns(runner.fetch_rows(_EventRow, "session_events", session_id=resolved_id), [])


def _derive_session_id(search: Search, recent_searches: Sequence[LoggedSearch], session_gap_ms: int) -> str:
    """Return the session that `search` would belong to if the caller had supplied none."""
    previous = None
    if recent_searches:
        latest = recent_searches[-1]
        previous = (latest.search.time, latest.session_id)
    return assign_session_id(search._replace(session=""), previous, session_gap_ms)


def _resolve_session_id(runner: QueryRunner, session_id: str) -> str | None:
    """Return the current id of a session, which a late-arriving search may have renamed, or None if it is unknown."""
    first_search_id = ""
    if session_id.startswith(DERIVED_SESSION_PREFIX):
        first_search_id = session_id.removeprefix(DERIVED_SESSION_PREFIX)
    rows = runner.fetch_rows(
        _ResolvedSessionRow, "resolve_session", session_id=session_id, first_search_id=first_search_id
    )
    if not rows:
        return None
    return min(rows, key=lambda row: row.precedence).session_id


def _read_latest_session_rows(
    runner: QueryRunner, session_id: str, prefetched_rows: Sequence[_EventRow]
) -> list[_EventRow]:
    """Return the rows of a session's latest searches, reading only those that are not in `prefetched_rows`."""
    search_ids: set[str] = set()
    for encoded_ids in runner.fetch_values("latest_search_ids_in_session", session_id=session_id):
        search_ids.update(encoded_ids.split(LIST_SEPARATOR))
    rows = [row for row in prefetched_rows if row.search_id in search_ids]
    missing_ids = search_ids.difference(row.search_id for row in rows)
    return rows + runner.fetch_rows(_EventRow, "events_by_search_id", search_ids=list(missing_ids))


def _build_turns(rows: Sequence[_EventRow], pending_searches: Sequence[LoggedSearch]) -> tuple[SessionTurn, ...]:
    titles = {row.doc_id: row.title or "" for row in rows}
    searches = _sort_distinct_searches([*pending_searches, *_decode_searches(rows)])
    return tuple(build_turn(logged.search.query, logged.interactions, titles) for logged in searches)


def _decode_searches(rows: Iterable[_EventRow], user: str = "") -> list[LoggedSearch]:
    """Group `rows` into one `LoggedSearch` per search id, attributed to `user`."""
    first_rows: list[_EventRow] = []
    interactions: dict[str, list[Interaction]] = {}
    for row in rows:
        if row.search_id not in interactions:
            first_rows.append(row)
            interactions[row.search_id] = []
        if row.doc_id:
            interactions[row.search_id].append(
                Interaction(row.search_id, row.doc_id, row.interaction_type, row.interaction_time, row.position)
            )
    return [
        LoggedSearch(
            Search(row.search_id, row.search_time, row.query, user), tuple(interactions[row.search_id]), row.session_id
        )
        for row in first_rows
    ]


def _sort_distinct_searches(searches: Iterable[LoggedSearch]) -> list[LoggedSearch]:
    """Sort `searches` by time and id. For a duplicate id, keep the last."""
    searches_by_id = {logged.search.id: logged for logged in searches}
    return sorted(searches_by_id.values(), key=lambda logged: (logged.search.time, logged.search.id))
