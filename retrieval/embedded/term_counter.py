"""Counts terms in one immutable snapshot of the embedded index."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from threading import Lock

import tantivy
from cachetools import LRUCache, cached

from trailrank.retrieval.analysis import FILTER_TERMS_FIELD, TEXT_FIELDS
from trailrank.retrieval.embedded.query_builder import TantivyQueryBuilder
from trailrank.retrieval.expressions import MATCH_ALL, FilterExpression, all_of
from trailrank.retrieval.filter_terms import decode_text_term, get_text_term_prefix
from trailrank.retrieval.protocol import TermCountRequest, TermCounts

MAX_BUCKETS = 60_000
"""tantivy's limit for a terms aggregation. If a set of documents has more distinct words, the rarest are omitted."""
BACKGROUND_CACHE_SIZE = 8


class EmbeddedTermCounter:
    """Implements `TermCounter` over the documents that `searcher` sees."""

    def __init__(self, searcher: tantivy.Searcher, query_builder: TantivyQueryBuilder) -> None:
        self._searcher = searcher
        self._query_builder = query_builder
        # The background is usually the entire catalog, and so the same for every request.
        memoize = cached(LRUCache(BACKGROUND_CACHE_SIZE), key=_build_cache_key, lock=Lock())
        self._count_background_terms = memoize(self._count_all_terms)

    def is_text_field(self, field: str) -> bool:
        return field in TEXT_FIELDS

    def count_terms(self, requests: Sequence[TermCountRequest]) -> list[TermCounts]:
        results = []
        for request in requests:
            if request.terms is None:
                results.append(self._discover_terms(request))
            else:
                results.append(self._count_listed_terms(request, request.terms))
        return results

    def _count_listed_terms(self, request: TermCountRequest, terms: Mapping[str, FilterExpression]) -> TermCounts:
        domain_counts = self._count_intersections(request.domain, terms.values())

        def count_in_set(document_set: FilterExpression) -> list[int]:
            if document_set == request.domain:
                return domain_counts
            return self._count_intersections(document_set, terms.values())

        return TermCounts(
            terms=list(terms),
            domain_counts=domain_counts,
            foreground_counts=count_in_set(request.foreground),
            background_counts=count_in_set(request.background),
            foreground_size=self._count_documents(request.foreground),
            background_size=self._count_documents(request.background),
        )

    def _discover_terms(self, request: TermCountRequest) -> TermCounts:
        domain_counts_by_term = self._count_frequent_terms(request.field, request.domain, request.min_count)
        terms = list(domain_counts_by_term)
        domain_counts = list(domain_counts_by_term.values())
        if request.foreground == request.domain:
            foreground_counts = domain_counts
        else:
            foreground_counts_by_term = self._count_frequent_terms(request.field, request.foreground, min_count=1)
            foreground_counts = _select_counts(foreground_counts_by_term, terms)
        background_counts_by_term = self._count_background_terms(request.field, request.background)
        return TermCounts(
            terms=terms,
            domain_counts=domain_counts,
            foreground_counts=foreground_counts,
            background_counts=_select_counts(background_counts_by_term, terms),
            foreground_size=self._count_documents(request.foreground),
            background_size=self._count_documents(request.background),
        )

    def _count_frequent_terms(self, field: str, document_set: FilterExpression, min_count: int) -> dict[str, int]:
        """Return the document frequencies of the terms of `field` that occur in `min_count` or more documents."""
        if not self.is_text_field(field):
            counts = self._count_all_terms(field, document_set)
            return {term: count for term, count in counts.items() if count >= min_count}
        query = self._query_builder.build_filter(document_set)
        aggregations = self._searcher.aggregate(query, build_words_aggregation(field, min_count))
        return {bucket["key"]: bucket["doc_count"] for bucket in aggregations["words"]["buckets"]}

    def _count_all_terms(self, field: str, document_set: FilterExpression) -> dict[str, int]:
        """Return the document frequency of every term of `field` in `document_set`.

        This reads the field's postings, because tantivy's `doc_freq` also counts deleted documents.
        """
        query = self._query_builder.build_filter(document_set)
        if self.is_text_field(field):
            return dict(self._searcher.terms_with_prefix(field, "", query))
        counts = {}
        for term, count in self._searcher.terms_with_prefix(FILTER_TERMS_FIELD, get_text_term_prefix(field), query):
            value = decode_text_term(term)
            if value:
                counts[value] = count
        return counts

    def _count_intersections(self, document_set: FilterExpression, terms: Iterable[FilterExpression]) -> list[int]:
        return [self._count_documents(all_of(document_set, term)) for term in terms]

    def _count_documents(self, document_set: FilterExpression) -> int:
        if document_set == MATCH_ALL:
            return self._searcher.num_docs
        result = self._searcher.search(self._query_builder.build_filter(document_set), limit=1)
        return result.count  # pyright: ignore[reportAttributeAccessIssue]  (tantivy's stubs omit `count`)


def build_words_aggregation(field: str, min_count: int) -> dict[str, object]:
    """Return the aggregation, named "words", that counts the documents for each word of `field`."""
    # With a smaller `segment_size`, the counts would be approximate.
    options = {"field": field, "size": MAX_BUCKETS, "segment_size": MAX_BUCKETS, "min_doc_count": min_count}
    return {"words": {"terms": options}}


def _build_cache_key(field: str, document_set: FilterExpression) -> tuple[str, str]:
    # An expression that holds a list or a range is not hashable.
    return field, repr(document_set)


def _select_counts(counts_by_term: Mapping[str, int], terms: list[str]) -> list[int]:
    """Return the count of each of `terms`, or 0 for a term that `counts_by_term` lacks."""
    return list(map(counts_by_term.get, terms, repeat(0)))
