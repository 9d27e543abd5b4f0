"""Builds examples from logged searches, through the pipeline that serves live ones.

The sources here have no deadlines and use no threads, because building examples takes most of a training run's time.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from trailrank.backend.replay.graph import ReplayGraph
from trailrank.backend.search.candidates import fetch_by_ids, list_additional_doc_ids, propose_candidates, search_index
from trailrank.backend.search.pipeline import (
    CandidateSelection,
    Pending,
    PendingSelection,
    RankingPipeline,
    SearchContext,
)
from trailrank.core.context import Candidate, DocumentClickStats, Example
from trailrank.core.records import Document, Search
from trailrank.core.sessions import LoggedSearch
from trailrank.core.settings import Settings
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.protocol import Neighbors
from trailrank.retrieval.protocol import Index

MAX_CACHED_QUERIES = 10_000

CandidatePool = Literal["served", "shown", "either"]
"""An example's candidates: those that trailrank would serve, those that the log shows, or their union.

In the union, a document that was shown and not clicked is an additional negative.
"""


class ExampleBuilder:
    """No document becomes a candidate because it was clicked, so an example may lack its clicked document."""

    def __init__(
        self, settings: Settings, index: Index, catalog: Mapping[str, Document], embeddings: EmbeddingCache | None
    ) -> None:
        self._index = index
        self._catalog = catalog
        self._embeddings = embeddings
        self._search_index_cached = lru_cache(maxsize=MAX_CACHED_QUERIES)(self._search_index)
        titles = {doc_id: document.title for doc_id, document in catalog.items()}
        self.graph = ReplayGraph(titles, settings.session_gap_ms)

    def build_example(self, logged: LoggedSearch, pool: CandidatePool) -> Example:
        """Build the example of `logged`, which must be the search that `graph.replay` yielded last."""
        pipeline = RankingPipeline(
            _ReplayContextSource(self.graph, self._embeddings, logged),
            _LoggedListSource(self._index, self._search_index_cached, self._catalog, logged.search, pool),
        )
        search_context, selection = pipeline.build_ranking_input()
        clicks = self.graph.get_search_attributes(logged).clicks
        return Example(search_context.context, selection.candidates, clicks, logged.search.shown)

    def _search_index(self, query: str) -> list[Candidate]:
        """Return the matches of `query` with the catalog's document objects, so that caching them copies no text."""
        return [
            Candidate(self._catalog.get(hit.document.id, hit.document), hit.bm25)
            for hit in search_index(self._index, query)
        ]


@dataclass(frozen=True)
class _ReplayContextSource:
    """The graph and the embeddings as of the arrival of `logged`."""

    graph: ReplayGraph
    embeddings: EmbeddingCache | None
    logged: LoggedSearch

    def start_context_reads(self) -> Pending[SearchContext]:
        return self._read_context

    def read_click_stats(self, doc_ids: Sequence[str]) -> Mapping[str, DocumentClickStats]:
        return self.graph.read_click_stats(doc_ids)

    def _read_context(self) -> SearchContext:
        search = self.logged.search
        neighbors = Neighbors()
        if self.embeddings:
            # The cache also holds queries that were first issued later, which must not be neighbors yet.
            neighbors = self.embeddings.find_neighbors(search.query, self.graph.was_query_issued)
        return SearchContext(search, self.graph.read_context(self.logged, neighbors.queries), neighbors)


@dataclass(frozen=True)
class _LoggedListSource:
    """The candidates of a logged search.

    Unlike a live search, it has no filters and no query expansion, because the log does not record them, and it takes
    the proposed documents from `catalog` instead of fetching them from the index.
    """

    index: Index
    search_index_cached: Callable[[str], list[Candidate]]
    catalog: Mapping[str, Document]
    search: Search
    pool: CandidatePool

    def retrieve_matches(self) -> list[Candidate]:
        if self.pool == "shown":
            return fetch_by_ids(self.index, self._list_shown_ids(), query=self.search.query)
        return self.search_index_cached(self.search.query)

    def start_selection(self, matches: list[Candidate], search_context: SearchContext) -> PendingSelection:
        candidates_by_id: dict[str, Candidate] = {}
        if self.pool != "served":
            for doc_id in self._list_shown_ids():
                candidates_by_id[doc_id] = Candidate(self.catalog.get(doc_id) or Document(doc_id, ""))
        for match in matches:
            candidates_by_id[match.document.id] = match
        if self.pool != "shown":
            doc_ids_by_source = propose_candidates(matches, search_context.context, search_context.neighbors)
            for doc_id in list_additional_doc_ids(doc_ids_by_source):
                if doc_id in self.catalog:
                    candidates_by_id[doc_id] = Candidate(self.catalog[doc_id])
        selection = CandidateSelection(list(candidates_by_id.values()))
        return PendingSelection(list(candidates_by_id), lambda: selection)

    def _list_shown_ids(self) -> list[str]:
        """Return the shown ids in sorted order, so that a ranker's ties do not inherit the logged order."""
        return sorted(set(self.search.shown))
