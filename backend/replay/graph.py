"""Rebuilds the session graph in memory in time order, so that a past search's inputs contain nothing later than it."""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trailrank.backend.replay.edge_counts import ANY_SEARCH, BaseEdgeCounts, IncrementalEdgeCounts
from trailrank.core.context import (
    MAX_CLICK_TIMES,
    MAX_RECENT_SEARCHES,
    MAX_SESSION_TURNS,
    Context,
    Counts,
    DocumentClickStats,
)
from trailrank.core.records import Document, Interaction, Search
from trailrank.core.sessions import LoggedSearch, build_turn, get_visitor_id, list_interacted_doc_ids
from trailrank.core.timestamps import DAY_MS
from trailrank.cypher.dataframes import use_in_memory_engine
from trailrank.cypher.edge_types import (
    ASKED,
    CHOSE,
    DOCUMENT_TRANSFER,
    EDGE_TYPES,
    QUERY_CLICK,
    QUERY_TRANSFER,
    USER_CLICK,
    USER_QUERY_CLICK,
    WORD_CLICK,
    EdgeType,
)
from trailrank.cypher.graph_rules import get_visitor_day, select_top_k
from trailrank.cypher.search_context import NeighborKind, VisitorHistory, build_click_stats, build_context
from trailrank.ingest.edge_derivation import EdgeDeriver, EdgeOccurrence

SEARCHES_PER_CHUNK = 10_000
"""The number of searches whose edges are derived together."""

_EDGE_TYPES_BY_NEIGHBOR_KIND: dict[NeighborKind, EdgeType] = {
    "query": QUERY_CLICK,
    "user_query": USER_QUERY_CLICK,
    "word": WORD_CLICK,
    "user": USER_CLICK,
    "next": QUERY_TRANSFER,
    "previous": QUERY_TRANSFER,
}


class SearchAttributes(NamedTuple):
    """A past search, with its clicks and the attributes by which an evaluation slices its results."""

    search: Search
    previous_turn_count: int
    """The number of earlier searches in its session, up to `MAX_SESSION_TURNS`."""
    clicks: tuple[Document, ...]
    query_frequency: int
    """The number of earlier searches with the same query, by any visitor."""
    is_returning_user: bool
    """Whether the user had searched in an earlier session."""
    is_repeated_click: bool
    """Whether the user had clicked one of `clicks` before. It depends on the labels, so no ranker may read it."""


class _ReplayedSearch(NamedTuple):
    search: Search
    interactions: list[Interaction]
    """The interactions up to the current time of the replay. A click can be later than subsequent searches."""
    session_id: str


class _EventOrigin(NamedTuple):
    """The search that a scheduled event belongs to."""

    replayed: _ReplayedSearch
    visitor_day: str
    counted_edges: set[tuple[str, EdgeType, str, str]]
    """The visitor-day, type, source and target of each edge counted for that day. All its searches share this set."""


class ReplayGraph:
    """Answers reads as the stored graph did just before the search that `replay` yielded last.

    `titles` maps document ids to titles. An instance supports one call of `replay`.
    """

    def __init__(self, titles: Mapping[str, str], session_gap_ms: int) -> None:
        use_in_memory_engine()
        self._titles = titles
        self._session_gap_ms = session_gap_ms
        self._base_counts = BaseEdgeCounts()
        self._edge_counts = IncrementalEdgeCounts(self._base_counts)
        self._click_times_by_doc_id: dict[str, dict[str, int]] = {}
        """The latest times of the searches that led to a click on each document, by visitor-day."""

        # Only the sessions and users of the target searches are tracked.
        self._searches_by_session: dict[str, deque[_ReplayedSearch]] = {}
        self._searches_by_user: dict[str, deque[_ReplayedSearch]] = {}
        self._first_session_by_user: dict[str, str] = {}

        self._scheduled_events: list[tuple[int, int, Interaction | EdgeOccurrence, _EventOrigin]] = []
        """A heap of future events, ordered by time and then by sequence number."""
        self._sequence_numbers = itertools.count()
        self._current_day = 0
        self._edges_counted_today: set[tuple[str, EdgeType, str, str]] = set()

    def replay(
        self, history: Iterable[LoggedSearch], target_searches: Collection[LoggedSearch]
    ) -> Iterator[LoggedSearch]:
        """Apply `history`, which is in time order, and yield each of `target_searches` just before applying it."""
        for target in target_searches:
            self._searches_by_session[target.session_id] = deque(maxlen=MAX_SESSION_TURNS)
            if target.search.user:
                self._searches_by_user[target.search.user] = deque(maxlen=MAX_RECENT_SEARCHES)
        remaining_ids = {target.search.id for target in target_searches}
        first_target_ms = min((target.search.time for target in target_searches), default=0)
        first_day_start_ms = first_target_ms - first_target_ms % DAY_MS

        session_tails: list[LoggedSearch] = []
        for chunk in _split_into_chunks(history, first_day_start_ms):
            if chunk[0].search.time < first_day_start_ms:
                self._apply_in_bulk(chunk, session_tails, first_target_ms)
            else:
                yield from self._apply_incrementally(chunk, session_tails, remaining_ids)
                if not remaining_ids:
                    return
            session_tails = _select_session_tails([*session_tails, *chunk], self._session_gap_ms)

    def was_query_issued(self, query: str) -> bool:
        return self._edge_counts.get_total_count(ASKED, query) > 0

    def read_context(self, logged: LoggedSearch, similar_queries: Mapping[str, float]) -> Context:
        """Return the context of the target search `logged`. `similar_queries` maps past queries to their cosines."""
        turns = tuple(
            build_turn(replayed.search.query, replayed.interactions, self._titles)
            for replayed in self._searches_by_session[logged.session_id]
        )
        recent_searches = [
            LoggedSearch(replayed.search, tuple(replayed.interactions), replayed.session_id)
            for replayed in self._searches_by_user.get(logged.search.user, ())
        ]
        history = VisitorHistory(logged.search, logged.session_id, turns, recent_searches)
        return build_context(history, similar_queries, self._get_neighbors)

    def read_click_stats(self, doc_ids: Sequence[str]) -> dict[str, DocumentClickStats]:
        """Return the statistics of those of `doc_ids` that have at least one click so far."""
        edge_counts = self._edge_counts
        stats_by_doc_id = {}
        for doc_id in doc_ids:
            click_count = edge_counts.get_total_count(QUERY_CLICK, doc_id)
            if click_count:
                stats_by_doc_id[doc_id] = build_click_stats(
                    click_count,
                    list(self._get_click_times(doc_id).values()),
                    edge_counts.get_top_neighbors(QUERY_CLICK, doc_id, reverse=True),
                    edge_counts.get_top_neighbors(DOCUMENT_TRANSFER, doc_id),
                    edge_counts.get_top_neighbors(DOCUMENT_TRANSFER, doc_id, reverse=True),
                )
        return stats_by_doc_id

    def get_search_attributes(self, logged: LoggedSearch) -> SearchAttributes:
        user = logged.search.user
        clicked_ids = list_interacted_doc_ids(logged.interactions)
        return SearchAttributes(
            search=logged.search,
            previous_turn_count=len(self._searches_by_session[logged.session_id]),
            clicks=tuple(Document(doc_id, self._titles.get(doc_id, "")) for doc_id in clicked_ids),
            query_frequency=self._edge_counts.get_total_count(ASKED, logged.search.query),
            is_returning_user=self._first_session_by_user.get(user, logged.session_id) != logged.session_id,
            is_repeated_click=any(self._edge_counts.has_edge(USER_CLICK, user, doc_id) for doc_id in clicked_ids),
        )

    def _get_neighbors(self, kind: NeighborKind, node_id: str) -> Counts:
        edge_type = _EDGE_TYPES_BY_NEIGHBOR_KIND[kind]
        return self._edge_counts.get_top_neighbors(edge_type, node_id, reverse=kind == "previous")

    def _apply_in_bulk(
        self, chunk: Sequence[LoggedSearch], session_tails: Sequence[LoggedSearch], first_target_ms: int
    ) -> None:
        """Add complete days that precede every target search to the base counts.

        A click after `first_target_ms` must not be visible before its time, so the events of a visitor who has one
        are scheduled instead.
        """
        deferred_searches = _select_searches_to_defer(chunk, first_target_ms)
        deferred_ids = {logged.search.id for logged in deferred_searches}
        deferred_edges = self._derive_edges(deferred_searches, session_tails) if deferred_searches else {}
        bulk_searches = []
        for logged in chunk:
            if logged.search.id in deferred_ids:
                self._schedule_events(logged, deferred_edges[logged.search.id])
            else:
                self._track_search(_ReplayedSearch(logged.search, list(logged.interactions), logged.session_id))
                bulk_searches.append(logged)
        deriver = EdgeDeriver.from_logged_searches([*session_tails, *bulk_searches], self._session_gap_ms)
        self._base_counts.add_days(deriver, [logged.search.query for logged in chunk])

    def _apply_incrementally(
        self, chunk: Sequence[LoggedSearch], session_tails: Sequence[LoggedSearch], remaining_ids: set[str]
    ) -> Iterator[LoggedSearch]:
        """Apply `chunk` one search at a time, yielding the searches in `remaining_ids` and removing them from it."""
        edges_by_search_id = self._derive_edges(chunk, session_tails)
        for logged in chunk:
            if not remaining_ids:
                return
            search = logged.search
            self._apply_events_until(search.time)
            if search.id in remaining_ids:
                remaining_ids.remove(search.id)
                yield logged
            self._edge_counts.increment_count(ASKED, search.query, ANY_SEARCH, reverse=True)
            self._schedule_events(logged, edges_by_search_id[search.id])

    def _derive_edges(
        self, searches: Sequence[LoggedSearch], session_tails: Sequence[LoggedSearch]
    ) -> Mapping[str, Sequence[EdgeOccurrence]]:
        """Return the occurrences of counted edges by search id. A search without any maps to an empty list."""
        deriver = EdgeDeriver.from_logged_searches([*session_tails, *searches], self._session_gap_ms)
        edges_by_search_id: dict[str, list[EdgeOccurrence]] = defaultdict(list)
        for edge_type in EDGE_TYPES:
            if edge_type.is_counted:
                for edge in deriver.list_occurrences(edge_type):
                    edges_by_search_id[edge.search_id].append(edge)
        return edges_by_search_id

    def _track_search(self, replayed: _ReplayedSearch) -> None:
        if replayed.session_id in self._searches_by_session:
            self._searches_by_session[replayed.session_id].append(replayed)
        user = replayed.search.user
        if user in self._searches_by_user:
            self._searches_by_user[user].append(replayed)
            self._first_session_by_user.setdefault(user, replayed.session_id)

    def _schedule_events(self, logged: LoggedSearch, edges: Sequence[EdgeOccurrence]) -> None:
        """Track `logged` without its interactions, and schedule those and its `edges` for their own times."""
        day = logged.search.time // DAY_MS
        if day != self._current_day:
            # The previous day's set is freed when the last scheduled event that refers to it has been applied.
            self._current_day = day
            self._edges_counted_today = set()
        replayed = _ReplayedSearch(logged.search, [], logged.session_id)
        self._track_search(replayed)
        origin = _EventOrigin(replayed, get_visitor_day(logged.search), self._edges_counted_today)
        for event in (*logged.interactions, *edges):
            heapq.heappush(self._scheduled_events, (event.time, next(self._sequence_numbers), event, origin))

    def _apply_events_until(self, time_ms: int) -> None:
        while self._scheduled_events:
            event_time_ms, _, event, origin = self._scheduled_events[0]
            if event_time_ms > time_ms:
                return
            heapq.heappop(self._scheduled_events)
            if isinstance(event, EdgeOccurrence):
                self._count_edge(event, origin)
            else:
                self._apply_interaction(event, origin)

    def _apply_interaction(self, interaction: Interaction, origin: _EventOrigin) -> None:
        origin.replayed.interactions.append(interaction)
        click_times = self._get_click_times(interaction.doc_id)
        latest_time = max(origin.replayed.search.time, click_times.get(origin.visitor_day, 0))
        updated_times = click_times | {origin.visitor_day: latest_time}
        self._click_times_by_doc_id[interaction.doc_id] = select_top_k(updated_times, MAX_CLICK_TIMES)

    def _count_edge(self, edge: EdgeOccurrence, origin: _EventOrigin) -> None:
        """Increment the count of `edge`, unless it has already been counted for the same visitor-day."""
        key = (origin.visitor_day, edge.edge_type, edge.source, edge.target)
        if key in origin.counted_edges:
            return
        origin.counted_edges.add(key)
        self._edge_counts.increment_count(edge.edge_type, edge.source, edge.target)
        if edge.edge_type.max_reverse_neighbors:
            self._edge_counts.increment_count(edge.edge_type, edge.target, edge.source, reverse=True)

    def _get_click_times(self, doc_id: str) -> dict[str, int]:
        if doc_id not in self._click_times_by_doc_id:
            base_edges = self._base_counts.get_edges(CHOSE, doc_id, reverse=True, limit=MAX_CLICK_TIMES)
            self._click_times_by_doc_id[doc_id] = base_edges.weights
        return self._click_times_by_doc_id[doc_id]


def _split_into_chunks(history: Iterable[LoggedSearch], boundary_ms: int) -> Iterator[list[LoggedSearch]]:
    """Split `history` into chunks of about `SEARCHES_PER_CHUNK` searches, none of which spans `boundary_ms`.

    Before `boundary_ms`, a chunk ends only at the end of a day.
    """
    chunk: list[LoggedSearch] = []
    previous_ms = 0
    for logged in history:
        time_ms = logged.search.time
        crosses_boundary = previous_ms < boundary_ms <= time_ms
        may_end_chunk = previous_ms >= boundary_ms or previous_ms // DAY_MS != time_ms // DAY_MS
        is_full = len(chunk) >= SEARCHES_PER_CHUNK
        if chunk and (crosses_boundary or (is_full and may_end_chunk)):
            yield chunk
            chunk = []
        chunk.append(logged)
        previous_ms = time_ms
    if chunk:
        yield chunk


def _select_searches_to_defer(searches: Sequence[LoggedSearch], time_ms: int) -> list[LoggedSearch]:
    """Return all `searches` of the visitors who have an interaction after `time_ms` in one of them."""
    visitor_ids = {
        get_visitor_id(logged.search)
        for logged in searches
        for interaction in logged.interactions
        if interaction.time > time_ms
    }
    if not visitor_ids:
        return []
    return [logged for logged in searches if get_visitor_id(logged.search) in visitor_ids]


def _select_session_tails(searches: Sequence[LoggedSearch], session_gap_ms: int) -> list[LoggedSearch]:
    """Return the last search of each session that may continue after `searches`, without its interactions.

    The next chunk needs these to derive the query transitions that cross into it.
    """
    cutoff_ms = searches[-1].search.time - session_gap_ms
    tails = {
        (get_visitor_id(logged.search), logged.session_id): logged
        for logged in searches
        if logged.search.time >= cutoff_ms
    }
    return [logged._replace(interactions=()) for logged in tails.values()]
