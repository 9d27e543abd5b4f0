"""The candidate source of each live route. Each class's docstring says how its route differs from the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from trailrank.backend.search.candidates import (
    MAX_INDEX_MATCHES,
    fetch_by_ids,
    list_additional_doc_ids,
    list_doc_ids,
    propose_candidates,
    search_index,
)
from trailrank.backend.search.pipeline import CandidateSelection, PendingSelection, SearchContext
from trailrank.backend.search.request_state import (
    CANDIDATES_DEADLINE_FRACTION,
    EXPANSION_DEADLINE_FRACTION,
    RequestState,
)
from trailrank.backend.search.resources import SearchResources
from trailrank.backend.search.schemas import RankRequest, SearchRequest
from trailrank.core.concurrency import wait_for_result
from trailrank.core.context import Candidate, Context
from trailrank.core.errors import UnavailableError
from trailrank.core.records import Document
from trailrank.core.text import normalize_text
from trailrank.knowledge.expansion import Expansion
from trailrank.retrieval.filters import Filters
from trailrank.retrieval.protocol import IndexQuery


@dataclass(frozen=True)
class IndexRetrievalSource:
    """The candidates of `/v1/search`: the index's matches, and what the graph and the embeddings propose.

    The request fails if the index does. The `bm25` ranker gets the matches alone, without click statistics.
    """

    resources: SearchResources
    state: RequestState
    request: SearchRequest

    def retrieve_matches(self) -> list[Candidate]:
        with self.state.time_stage("index"):
            return self.resources.index.search(self.request.to_index_query())

    def start_selection(self, matches: list[Candidate], search_context: SearchContext) -> PendingSelection:
        expansion, expanded_matches = _expand_query(
            self.resources, self.state, self.request.to_index_query(), search_context.context, matches
        )
        unexpanded_source = {"index": list_doc_ids(matches)}
        if self.state.is_bm25_only:
            pending = PendingSelection([], lambda: CandidateSelection(expanded_matches, unexpanded_source))
        else:
            pending = _start_proposed_fetch(
                self.resources, self.state, expanded_matches, search_context, self.request.filters
            )

        def wait_for_selection() -> CandidateSelection:
            selection = pending.wait()
            doc_ids_by_source = dict(selection.doc_ids_by_source)
            if expansion and expansion.terms:
                doc_ids_by_source |= unexpanded_source
                doc_ids_by_source["expansion"] = list_doc_ids(selection.candidates[:MAX_INDEX_MATCHES])
            baseline = matches[: self.request.size]
            return CandidateSelection(selection.candidates, doc_ids_by_source, expansion, baseline)

        return PendingSelection(pending.click_stats_doc_ids, wait_for_selection)


@dataclass(frozen=True)
class CallerIdSource:
    """The candidates of `/v1/rank`: the caller's documents, in the caller's order. No other document is added.

    The request fails if the index does. Query expansion changes only the BM25 scores.
    """

    resources: SearchResources
    state: RequestState
    request: RankRequest

    def retrieve_matches(self) -> list[Candidate]:
        """Return the caller's documents, completed from the index. With `filters`, an unindexed one is dropped."""
        request_candidates = {candidate.id: candidate for candidate in self.request.candidates}
        with self.state.time_stage("index"):
            hits = fetch_by_ids(
                self.resources.index,
                list(request_candidates),
                query=self.request.query,
                filters=self.request.filters,
                ignore_template_filters=True,
            )
        hits_by_id = {hit.document.id: hit for hit in hits}

        candidates = []
        for doc_id, request_candidate in request_candidates.items():
            if self.request.filters and doc_id not in hits_by_id:
                continue
            hit = hits_by_id.get(doc_id) or Candidate(Document(doc_id, ""))
            document = replace(
                hit.document,
                title=request_candidate.title or hit.document.title,
                body=request_candidate.body or hit.document.body,
            )
            candidates.append(hit._replace(document=document))
        return candidates

    def start_selection(self, matches: list[Candidate], search_context: SearchContext) -> PendingSelection:
        doc_ids = list_doc_ids(matches)
        candidates = matches
        expansion = None
        if self.state.expansion_strategy and matches:
            index_query = IndexQuery(self.request.query, len(doc_ids), doc_ids=doc_ids, ignore_template_filters=True)
            expansion, hits = _expand_query(self.resources, self.state, index_query, search_context.context, matches)
            bm25_by_id = {hit.document.id: hit.bm25 for hit in hits}
            candidates = [match._replace(bm25=bm25_by_id.get(match.document.id, 0.0)) for match in matches]
        selection = CandidateSelection(candidates, {"caller": doc_ids}, expansion)
        return PendingSelection(doc_ids, lambda: selection)


@dataclass(frozen=True)
class CallerTextSource:
    """The candidates of `/v2/rerank`: one for each of the caller's texts, in the caller's order.

    A text that equals the title, body or full text of a document that a search for `query` would have as a candidate
    takes on that document's id and clicks. The index is therefore optional, and its time is not recorded.
    """

    resources: SearchResources
    state: RequestState
    query: str
    texts: Sequence[str]

    def retrieve_matches(self) -> list[Candidate]:
        try:
            return search_index(self.resources.index, self.query)
        except UnavailableError:
            self.state.mark_degraded("index")
            return []

    def start_selection(self, matches: list[Candidate], search_context: SearchContext) -> PendingSelection:
        if not matches:
            return PendingSelection([], lambda: self._match_texts([]))
        pending = _start_proposed_fetch(self.resources, self.state, matches, search_context, filters={})
        return PendingSelection(pending.click_stats_doc_ids, lambda: self._match_texts(pending.wait().candidates))

    def _match_texts(self, indexed_candidates: Sequence[Candidate]) -> CandidateSelection:
        candidates_by_text: dict[str, Candidate] = {}
        for candidate in indexed_candidates:
            document = candidate.document
            for text in (document.body, document.title, document.text):
                if text:
                    candidates_by_text.setdefault(normalize_text(text), candidate)

        candidates = []
        for text_index, text in enumerate(self.texts):
            # A real id cannot contain a tab, so this one has no clicks.
            unindexed_candidate = Candidate(Document(f"\t{text_index}", text))
            candidates.append(candidates_by_text.get(normalize_text(text), unindexed_candidate))
        return CandidateSelection(candidates)


class _ExpandedMatches(NamedTuple):
    expansion: Expansion | None
    matches: list[Candidate]


def _expand_query(
    resources: SearchResources, state: RequestState, index_query: IndexQuery, context: Context, matches: list[Candidate]
) -> _ExpandedMatches:
    """Expand `index_query` and run it again. Returns `matches` unchanged if expansion is off, fails or adds no term."""
    strategy = state.expansion_strategy
    if not strategy:
        return _ExpandedMatches(None, matches)

    def search_expanded_query() -> _ExpandedMatches:
        expansion = resources.expander.expand_query(
            index_query, strategy, context.turns, use_facts=state.is_graph_available
        )
        if not expansion.terms:
            return _ExpandedMatches(expansion, matches)
        return _ExpandedMatches(expansion, resources.index.search(expansion.apply_to(index_query)))

    with state.run_optional_stage("expansion"):
        deadline = state.get_deadline(EXPANSION_DEADLINE_FRACTION)
        return resources.index_executor.run_with_deadline(deadline, search_expanded_query)
    return _ExpandedMatches(None, matches)


def _start_proposed_fetch(
    resources: SearchResources,
    state: RequestState,
    matches: list[Candidate],
    search_context: SearchContext,
    filters: Filters,
) -> PendingSelection:
    """Start to fetch the documents that the graph and the embeddings propose, to be appended to `matches`.

    They are fetched from the index, because it applies `filters` and knows which documents are still in the catalog.
    If the fetch fails, the selection consists of `matches` alone.
    """
    doc_ids_by_source = propose_candidates(matches, search_context.context, search_context.neighbors)
    additional_ids = list_additional_doc_ids(doc_ids_by_source)
    fetch_future = resources.index_executor.submit(
        lambda: fetch_by_ids(resources.index, additional_ids, filters=filters)
    )

    def wait_for_selection() -> CandidateSelection:
        candidates = list(matches)
        with state.run_optional_stage("candidates"):
            hits = wait_for_result(state.get_deadline(CANDIDATES_DEADLINE_FRACTION), fetch_future, "index")
            candidates += sorted(hits, key=lambda hit: hit.document.id)
        return CandidateSelection(candidates, doc_ids_by_source)

    return PendingSelection(list_doc_ids(matches) + additional_ids, wait_for_selection)
