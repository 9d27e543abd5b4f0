"""Result pages. The cursor carries the ranked order, so clicks and new models do not shift later pages."""

import base64
import json
from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, Field, FiniteFloat
from pydantic_core import to_jsonable_python

from trailrank.backend.search.candidates import fetch_by_ids
from trailrank.backend.search.pipeline import ScoredDocument
from trailrank.backend.search.request_state import RequestState
from trailrank.backend.search.schemas import Hit, Id, SearchRequest, SearchResponse
from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.serialization import USE_ALIASES
from trailrank.core.text import normalize_text
from trailrank.core.validation import MAX_CANDIDATES
from trailrank.knowledge.expansion import Expansion
from trailrank.retrieval.protocol import Index, IndexQuery, SearchExtras

MAX_RESULTS = 5000
"""Pagination ends after this many results."""
CURSOR_SCORE_DECIMALS = 6


class Cursor(BaseModel):
    """All that a later page needs. Any replica can continue it, so its JSON keys must not change."""

    model_config = USE_ALIASES

    request_digest: Annotated[str, Field(alias="request")]
    search_id: Id
    session_id: Id
    model_version: Id | None
    variant: Id | None
    degraded: list[Id]
    ranked: list[tuple[Id, FiniteFloat]] = Field(max_length=MAX_CANDIDATES)
    """The id and score of each ranked candidate, best first."""
    expansion: Expansion | None
    offset: int = Field(default=0, ge=0, le=MAX_RESULTS)

    @classmethod
    def from_request(cls, request: SearchRequest) -> Self:
        """Decode `request.cursor`. Raises `InputError` if it is malformed or belongs to a different request."""
        try:
            cursor = cls.model_validate_json(base64.urlsafe_b64decode(request.cursor or ""))
        except ValueError:
            raise InputError("cursor is malformed; pass the cursor of the previous page unchanged", "cursor") from None
        if cursor.request_digest != _compute_request_digest(request):
            raise InputError("cursor belongs to a request with a different query, filters or sort", "cursor")
        return cursor

    def encode(self) -> str:
        return base64.urlsafe_b64encode(self.model_dump_json().encode()).decode()


class _Page(NamedTuple):
    documents: list[ScoredDocument]
    next_offset: int | None


def build_unpaginated_response(
    state: RequestState, session_id: str, documents: Sequence[ScoredDocument]
) -> SearchResponse:
    return SearchResponse(
        search_id=state.search.id,
        session_id=session_id,
        hits=[_build_hit(scored, highlight=None) for scored in documents],
        cursor=None,
        model_version=state.bundle_info.version,
        degraded=state.degraded,
        variant=state.search.variant or None,
    )


def read_first_page(
    index: Index,
    request: SearchRequest,
    state: RequestState,
    session_id: str,
    ranked_documents: Sequence[ScoredDocument] = (),
    expansion: Expansion | None = None,
) -> SearchResponse:
    """Return the first page of `ranked_documents` followed by the index's other matches."""
    cursor = Cursor.model_construct(
        request_digest=_compute_request_digest(request),
        search_id=state.search.id,
        session_id=session_id,
        model_version=state.bundle_info.version,
        variant=state.search.variant or None,
        degraded=state.degraded,
        ranked=[(document.id, round(score, CURSOR_SCORE_DECIMALS)) for document, score in ranked_documents],
        expansion=expansion,
    )
    return _read_page(index, request, cursor, [scored.document for scored in ranked_documents])


def read_next_page(index: Index, request: SearchRequest) -> SearchResponse:
    """Return the page at `request.cursor`. A ranked document that no longer passes the filters is skipped."""
    cursor = Cursor.from_request(request)
    remaining_ids = [doc_id for doc_id, _ in cursor.ranked[cursor.offset :]]
    hits = fetch_by_ids(index, remaining_ids, filters=request.filters)
    return _read_page(index, request, cursor, [hit.document for hit in hits])


def _read_page(index: Index, request: SearchRequest, cursor: Cursor, prefetched: Sequence[Document]) -> SearchResponse:
    """Build the response at `cursor.offset`. `prefetched` holds the documents of `cursor.ranked` from there on."""
    index_query = request.to_index_query()
    if cursor.expansion:
        index_query = cursor.expansion.apply_to(index_query)
    page = _select_page(index, index_query, request.size, cursor, prefetched)

    extras = SearchExtras()
    if index.external:
        doc_ids = [scored.document.id for scored in page.documents]
        options = {"aggs": request.aggs, "highlight": request.highlight}
        extras = index.external.fetch_extras(index_query, doc_ids, options)

    next_cursor = None
    if page.next_offset is not None:
        next_cursor = cursor.model_copy(update={"offset": page.next_offset}).encode()
    return SearchResponse(
        search_id=cursor.search_id,
        session_id=cursor.session_id,
        hits=[_build_hit(scored, extras.highlights.get(scored.document.id)) for scored in page.documents],
        cursor=next_cursor,
        model_version=cursor.model_version,
        degraded=cursor.degraded,
        variant=cursor.variant,
        total=extras.total,
        aggregations=extras.aggregations,
    )


def _select_page(
    index: Index, index_query: IndexQuery, page_size: int, cursor: Cursor, prefetched: Sequence[Document]
) -> _Page:
    """Select a page from the ranked candidates and, after them, the index's other matches in its own order."""
    documents_by_id = {document.id: document for document in prefetched}
    results_by_offset = {}
    for offset, (doc_id, score) in enumerate(cursor.ranked[cursor.offset :], start=cursor.offset):
        if doc_id in documents_by_id:
            results_by_offset[offset] = ScoredDocument(documents_by_id[doc_id], score)

    # One result beyond the page shows whether there is a next page.
    missing_count = page_size + 1 - len(results_by_offset)
    if missing_count > 0:
        results_by_offset |= _fetch_unranked_matches(index, index_query, cursor, missing_count)

    offsets = [offset for offset in results_by_offset if offset < MAX_RESULTS]
    next_offset = offsets[page_size] if len(offsets) > page_size else None
    return _Page([results_by_offset[offset] for offset in offsets[:page_size]], next_offset)


def _fetch_unranked_matches(
    index: Index, index_query: IndexQuery, cursor: Cursor, limit: int
) -> dict[int, ScoredDocument]:
    """Return, by offset, the next `limit` matches that are not in `cursor.ranked`."""
    ranked_ids = [doc_id for doc_id, _ in cursor.ranked]
    first_offset = max(cursor.offset, len(ranked_ids))
    hits = index.search(
        replace(index_query, limit=limit, excluded_ids=ranked_ids, offset=first_offset - len(ranked_ids))
    )
    matches_by_offset = {}
    for offset, hit in enumerate(hits, start=first_offset):
        score = hit.bm25
        if cursor.ranked:
            # This keeps the BM25 order, below every ranked candidate.
            _, min_ranked_score = cursor.ranked[-1]
            score = min_ranked_score - 1 / (1 + hit.bm25)
        matches_by_offset[offset] = ScoredDocument(hit.document, score)
    return matches_by_offset


def _build_hit(scored: ScoredDocument, highlight: dict[str, list[str]] | None) -> Hit:
    """Build a hit. Its declared fields take precedence over document fields of the same name."""
    document = scored.document
    body_field = {"body": document.body} if document.body else {}
    return Hit.model_validate(
        {
            **body_field,
            **document.fields,
            "id": document.id,
            "title": document.title,
            "score": scored.score,
            "explain": None,
            "highlight": highlight,
        }
    )


def _compute_request_digest(request: SearchRequest) -> str:
    """Hash the parts of `request` that must be equal on all of its pages."""
    parts = [normalize_text(request.query), to_jsonable_python(request.filters), request.sort]
    return blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).hexdigest()
