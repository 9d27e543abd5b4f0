"""The rules of candidate generation, which serving and training share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from trailrank.core.context import (
    Candidate,
    Context,
    DocumentClickStats,
    propagate_similar_query_clicks,
    propagate_word_clicks,
)
from trailrank.models.protocol import Neighbors
from trailrank.retrieval.filters import Filters
from trailrank.retrieval.protocol import Index, IndexQuery

MAX_INDEX_MATCHES = 25
"""How many of the index's best matches become candidates."""

DocIdsBySource = Mapping[str, Sequence[str]]
"""The document ids that each source proposes, best first. The keys are the `sources` of an explanation."""

_NO_CLICK_STATS = DocumentClickStats()


def list_doc_ids(candidates: Iterable[Candidate]) -> list[str]:
    return [candidate.document.id for candidate in candidates]


def search_index(index: Index, query: str) -> list[Candidate]:
    """Return the best matches of `query`, without filters."""
    return index.search(IndexQuery(query, MAX_INDEX_MATCHES))


def fetch_by_ids(
    index: Index,
    doc_ids: Sequence[str],
    *,
    query: str = "",
    filters: Filters | None = None,
    ignore_template_filters: bool = False,
) -> list[Candidate]:
    """Return those of `doc_ids` that are indexed and pass `filters`, with their BM25 scores for `query`."""
    if not doc_ids:
        return []
    index_query = IndexQuery(
        query, len(doc_ids), filters or {}, doc_ids=doc_ids, ignore_template_filters=ignore_template_filters
    )
    return index.search(index_query)


def propose_candidates(matches: Sequence[Candidate], context: Context, neighbors: Neighbors) -> DocIdsBySource:
    """Return the documents that the index, the embeddings and each click signal propose for a search."""
    return {
        "index": list_doc_ids(matches),
        "vectors": list(neighbors.documents),
        "query clicks": list(islice(context.query_clicks, 15)),
        "habit": list(islice(context.user_query_clicks, 10)),
        "near queries": _select_top_doc_ids(propagate_similar_query_clicks(context), 20),
        "near habits": _select_top_doc_ids(propagate_similar_query_clicks(context, current_user_only=True), 5),
        "words": _select_top_doc_ids(propagate_word_clicks(context), 12),
        "session": context.session_clicks[:5],
        "user": list(islice(context.user_clicks, 4)),
    }


def list_additional_doc_ids(doc_ids_by_source: DocIdsBySource) -> list[str]:
    """Return the proposed document ids that are not among the index's matches, sorted."""
    proposed_ids: set[str] = set().union(*doc_ids_by_source.values())
    return sorted(proposed_ids.difference(doc_ids_by_source["index"]))


def attach_candidate_stats(
    candidates: Sequence[Candidate], neighbors: Neighbors, click_stats: Mapping[str, DocumentClickStats]
) -> list[Candidate]:
    """Return copies of `candidates` with their embedding similarity and click statistics."""
    return [
        Candidate(
            candidate.document,
            candidate.bm25,
            neighbors.documents.get(candidate.document.id, 0.0),
            click_stats.get(candidate.document.id, _NO_CLICK_STATS),
        )
        for candidate in candidates
    ]


def _select_top_doc_ids(scores: Counter[str], limit: int) -> list[str]:
    return [doc_id for doc_id, _ in scores.most_common(limit)]
