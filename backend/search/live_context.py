"""The context of a live request. A read that fails or times out is skipped, and named in `degraded`."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from trailrank.backend.search.pipeline import Pending, SearchContext
from trailrank.backend.search.request_state import (
    CANDIDATES_DEADLINE_FRACTION,
    CONTEXT_DEADLINE_FRACTION,
    NEIGHBORS_DEADLINE_FRACTION,
    RequestState,
)
from trailrank.backend.search.resources import SearchResources
from trailrank.core.concurrency import wait_for_result
from trailrank.core.context import Context, DocumentClickStats
from trailrank.core.records import Search
from trailrank.core.sessions import DERIVED_SESSION_PREFIX
from trailrank.cypher.search_context import VisitorHistory
from trailrank.models.protocol import Neighbors


def build_fallback_context(search: Search) -> SearchContext:
    """Return the context that needs neither the graph nor the embeddings."""
    session_id = search.session or DERIVED_SESSION_PREFIX + search.id
    return SearchContext(search, Context(search.query, session_id, time=search.time), Neighbors())


@dataclass(frozen=True)
class LiveContextSource:
    """Reads the graph and the embeddings on background threads. The `bm25` ranker reads only the session."""

    resources: SearchResources
    state: RequestState
    find_neighbors: Callable[[str, float], Neighbors]
    """Returns the embedding neighbors of a query, by a deadline."""

    def start_context_reads(self) -> Pending[SearchContext]:
        search = self.state.search
        neighbors_future = None
        if not self.state.is_bm25_only:
            deadline = self.state.get_deadline(NEIGHBORS_DEADLINE_FRACTION)
            neighbors_future = self.resources.encoder_executor.submit(self.find_neighbors, search.query, deadline)
        pending_searches = self.resources.event_writer.list_pending_searches()
        history_future = self.resources.graph_executor.submit(
            self.resources.graph.read_visitor_history, search, pending_searches
        )
        return lambda: self._read_context(history_future, self._wait_for_neighbors(neighbors_future))

    def read_click_stats(self, doc_ids: Sequence[str]) -> Mapping[str, DocumentClickStats]:
        if self.state.is_graph_available:
            with self.state.run_optional_stage("graph"):
                deadline = self.state.get_deadline(CANDIDATES_DEADLINE_FRACTION)
                return self.resources.graph_executor.run_with_deadline(
                    deadline, self.resources.graph.read_click_stats, doc_ids
                )
        return {}

    def _wait_for_neighbors(self, neighbors_future: Future[Neighbors] | None) -> Neighbors:
        if neighbors_future:
            with self.state.run_optional_stage("vectors"):
                deadline = self.state.get_deadline(NEIGHBORS_DEADLINE_FRACTION)
                return wait_for_result(deadline, neighbors_future, "encoder")
        return Neighbors()

    def _read_context(self, history_future: Future[VisitorHistory], neighbors: Neighbors) -> SearchContext:
        """Return as much context as arrives in time: none, the visitor's session, or also the click counts."""
        search = self.state.search
        context = build_fallback_context(search).context
        deadline = self.state.get_deadline(CONTEXT_DEADLINE_FRACTION)
        with self.state.run_optional_stage("graph"):
            history = wait_for_result(deadline, history_future, "graph")
            search = history.search
            context = replace(context, session_id=history.session_id, turns=history.turns)
            if not self.state.is_bm25_only:
                context = self.resources.graph_executor.run_with_deadline(
                    deadline, self.resources.graph.read_context, history, neighbors.queries
                )
        return SearchContext(search, context, neighbors)
