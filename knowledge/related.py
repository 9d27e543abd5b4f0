"""Common uses of the semantic knowledge graph: related terms, the senses of a query, and similar documents."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from trailrank.core.errors import NotFoundError
from trailrank.core.records import MAX_MODEL_TEXT_LENGTH
from trailrank.core.text import split_words
from trailrank.knowledge.query_parser import parse_text_query
from trailrank.knowledge.relatedness import ScoredTerm, find_overrepresented_terms
from trailrank.knowledge.schemas import (
    ClassifyRequest,
    Recommendations,
    RecommendedDocument,
    RecommendRequest,
    RelatedRequest,
    RelatedTerms,
    Sense,
    Senses,
)
from trailrank.knowledge.traversal import build_term_filter
from trailrank.retrieval.expressions import (
    ALL_TEXT_FIELDS,
    MATCH_ALL,
    FilterExpression,
    IdFilter,
    Phrase,
    all_of,
    parse_filters,
)
from trailrank.retrieval.protocol import Index, IndexQuery, TermCounter, TermCountRequest

MAX_TERMS_PER_SENSE = 8
MAX_SOURCE_TERMS = 200
"""How many of the source text's words and bigrams are scored for a recommendation."""
MIN_BIGRAM_WORD_LENGTH = 4
MAX_TOPIC_QUERY_WORDS = 100
MAX_TOPIC_DOCUMENTS = 20
"""How many similar documents define the topic of a recommendation request that has no `topic`."""
MAX_RECOMMENDATION_TERMS = 25


def find_related_terms(counter: TermCounter, request: RelatedRequest) -> RelatedTerms:
    """Return the terms of `request.field` that are most related to the query, except the words of `query` and `via`."""
    query_words: set[str] = set()
    if counter.is_text_field(request.field):
        query_words = set(split_words(f"{request.query} {request.via or ''}"))
    count_request = _build_count_request(request, request.field, request.foreground, request.limit + len(query_words))
    (scored_terms,) = find_overrepresented_terms(counter, [count_request])
    return RelatedTerms(terms=_exclude_terms(scored_terms, query_words, request.limit))


def find_senses(counter: TermCounter, request: ClassifyRequest) -> Senses:
    """Return the categories that are most related to the query, each with the query's related words within it."""
    categories = find_related_terms(counter, request).terms
    query_words = set(split_words(request.query))
    limit = MAX_TERMS_PER_SENSE + len(query_words)
    count_requests = []
    for category in categories:
        foreground = all_of(request.foreground, build_term_filter(counter, request.field, category))
        count_requests.append(_build_count_request(request, ALL_TEXT_FIELDS, foreground, limit))

    senses = []
    for category, scored_terms in zip(categories, find_overrepresented_terms(counter, count_requests), strict=True):
        terms = _exclude_terms(scored_terms, query_words, MAX_TERMS_PER_SENSE)
        senses.append(Sense(category=category, relatedness=categories[category], terms=terms))
    return Senses(senses=senses)


def recommend_documents(index: Index, request: RecommendRequest) -> Recommendations:
    """Search for those words and bigrams of the source document or text that are related to its topic."""
    if request.doc_id:
        source_text = _fetch_document_text(index, request.doc_id)
        excluded_ids = [request.doc_id]
    else:
        source_text = request.text or ""
        excluded_ids = []
    source_terms = _extract_frequent_terms(source_text)

    if request.topic:
        topic = parse_text_query(ALL_TEXT_FIELDS, request.topic)
    else:
        topic = _find_similar_documents(index, source_terms, excluded_ids)
    term_weights = _compute_topic_weights(index.get_term_counter(), source_terms, topic)

    index_query = IndexQuery(
        query="",
        limit=request.limit,
        filters=request.filters,
        excluded_ids=excluded_ids,
        expansion_terms=term_weights,
        match_expansion_terms=True,
    )
    documents = [
        RecommendedDocument(id=hit.document.id, title=hit.document.title, score=hit.bm25)
        for hit in index.search(index_query)
    ]
    return Recommendations(terms=term_weights, documents=documents)


def _build_count_request(
    request: RelatedRequest, field_name: str, foreground: FilterExpression, limit: int
) -> TermCountRequest:
    """Return a request that discovers up to `limit` terms of `field_name` in the `foreground` documents."""
    return TermCountRequest(
        field=field_name,
        domain=foreground,
        foreground=foreground,
        background=parse_filters(request.filters),
        limit=limit,
        min_count=request.min_occurrences,
    )


def _exclude_terms(scored_terms: Sequence[ScoredTerm], excluded_terms: Collection[str], limit: int) -> dict[str, float]:
    """Return the relatedness of the first `limit` terms that are not in `excluded_terms`."""
    remaining_terms = [scored_term for scored_term in scored_terms if scored_term.term not in excluded_terms]
    return {scored_term.term: scored_term.relatedness for scored_term in remaining_terms[:limit]}


def _fetch_document_text(index: Index, doc_id: str) -> str:
    hits = index.search(IndexQuery(query="", limit=1, doc_ids=[doc_id], ignore_template_filters=True))
    if not hits:
        raise NotFoundError(f"There is no document {doc_id}.")
    return hits[0].document.text


def _extract_frequent_terms(text: str) -> list[str]:
    """Return the most frequent words and bigrams of `text`. Bigrams that contain a short word are skipped."""
    words = split_words(text[:MAX_MODEL_TEXT_LENGTH])
    bigrams = [
        f"{first} {second}"
        for first, second in pairwise(words)
        if min(len(first), len(second)) >= MIN_BIGRAM_WORD_LENGTH
    ]
    return [term for term, _ in Counter(words + bigrams).most_common(MAX_SOURCE_TERMS)]


def _find_similar_documents(index: Index, terms: Sequence[str], excluded_ids: Sequence[str]) -> IdFilter:
    """Return a filter for the documents that best match the single words in `terms`."""
    words = [term for term in terms if " " not in term]
    index_query = IndexQuery(
        query="",
        limit=MAX_TOPIC_DOCUMENTS,
        excluded_ids=excluded_ids,
        expansion_terms=dict.fromkeys(words[:MAX_TOPIC_QUERY_WORDS], 1.0),
        match_expansion_terms=True,
    )
    return IdFilter(tuple(hit.document.id for hit in index.search(index_query)))


def _compute_topic_weights(counter: TermCounter, terms: Sequence[str], topic: FilterExpression) -> dict[str, float]:
    """Return the relatedness of those `terms` that are most related to the `topic` documents."""
    count_request = TermCountRequest(
        field=ALL_TEXT_FIELDS,
        domain=topic,
        foreground=topic,
        background=MATCH_ALL,
        terms={term: Phrase(ALL_TEXT_FIELDS, term) for term in terms},
        limit=MAX_RECOMMENDATION_TERMS,
    )
    (scored_terms,) = find_overrepresented_terms(counter, [count_request])
    if not scored_terms:
        return {}
    # Relatedness grows with the size of the catalog, so the threshold is relative to the top term.
    min_relatedness = scored_terms[0].relatedness / 3
    return {
        scored_term.term: scored_term.relatedness
        for scored_term in scored_terms
        if scored_term.relatedness >= min_relatedness
    }
