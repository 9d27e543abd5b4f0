"""Counts terms on a search server: one request discovers significant terms, and another counts them exactly.

Filter expressions are not always hashable, so the dictionaries in this module are keyed by their `repr`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trailrank.retrieval.elasticsearch.client import Json, SearchServerClient
from trailrank.retrieval.elasticsearch.query_builder import QueryBuilder
from trailrank.retrieval.elasticsearch.surface_forms import IndexedTerm, SurfaceFormResolver
from trailrank.retrieval.expressions import MATCH_ALL, FieldFilter, FilterExpression, Phrase, all_of
from trailrank.retrieval.protocol import TermCountRequest, TermCounts

SAMPLE_SIZE_PER_SHARD = 5000
"""The maximum number of documents of each shard in which words are discovered."""
MIN_FREQUENT_VALUES = 100
"""For a non-text field, this many of the most frequent values are counted in addition to the significant ones."""

TermExpressions = Mapping[str, FilterExpression]
"""Terms, each with the expression that matches the documents that contain it."""


class _DocumentSet(NamedTuple):
    """A set of documents to count, and the term expressions to count within it."""

    expression: FilterExpression
    terms_by_key: dict[str, FilterExpression]


class _SetCounts(NamedTuple):
    """The counts for one `_DocumentSet`."""

    size: int
    term_counts_by_key: dict[str, int]


class ServerTermCounter:
    """Implements `TermCounter` with aggregations."""

    def __init__(self, client: SearchServerClient, index_name: str, query_builder: QueryBuilder) -> None:
        self._client = client
        self._index_name = index_name
        self._query_builder = query_builder
        self._surface_forms = SurfaceFormResolver(client, index_name, query_builder)

    def is_text_field(self, field: str) -> bool:
        return bool(self._query_builder.resolve_text_fields(field))

    def count_terms(self, requests: Sequence[TermCountRequest]) -> list[TermCounts]:
        discovered_terms = iter(self._discover_terms([request for request in requests if request.terms is None]))
        terms_per_request = [next(discovered_terms) if request.terms is None else request.terms for request in requests]
        counts_by_set = self._count_sets(_collect_document_sets(requests, terms_per_request))
        return [
            _build_term_counts(request, terms, counts_by_set)
            for request, terms in zip(requests, terms_per_request, strict=True)
        ]

    def build_discovery_body(self, request: TermCountRequest) -> Json:
        """Return the search whose aggregations find the terms that are worth counting for `request`."""
        build_filter = self._query_builder.build_filter
        significance_options = self._build_significance_options(request)
        text_fields = self._query_builder.resolve_text_fields(request.field)
        if text_fields:
            query = build_filter(all_of(request.domain, request.foreground))
            words = {field: {"significant_text": significance_options | {"field": field}} for field in text_fields}
            aggregations = {"significant": {"sampler": {"shard_size": SAMPLE_SIZE_PER_SHARD}, "aggs": words}}
        else:
            query = build_filter(request.domain)
            value_options = self._query_builder.build_value_aggregation_options(request.field)
            values = {"values": {"significant_terms": significance_options | value_options}}
            aggregations = {
                "significant": {"filter": build_filter(request.foreground), "aggs": values},
                "frequent": {"terms": value_options | {"size": max(MIN_FREQUENT_VALUES, request.limit)}},
            }
        return {"query": query, "size": 0, "aggs": aggregations}

    def _build_significance_options(self, request: TermCountRequest) -> Json:
        is_background_entire_index = request.background == MATCH_ALL
        options: Json = {
            # The server's ranking is approximate, so more terms than `request.limit` are fetched.
            "size": request.limit + request.limit // 2 + 2,
            "shard_size": 5 * request.limit + 50,
            "min_doc_count": request.min_count if request.domain == request.foreground else 1,
            # Chi-square orders the terms that are overrepresented in the foreground in the same way as relatedness.
            "chi_square": {"background_is_superset": is_background_entire_index},
        }
        if not is_background_entire_index:
            options["background_filter"] = self._query_builder.build_filter(request.background)
        return options

    def _discover_terms(self, requests: Sequence[TermCountRequest]) -> list[TermExpressions]:
        bodies = [self.build_discovery_body(request) for request in requests]
        aggregations_per_request = [
            response["aggregations"] for response in self._client.multi_search(self._index_name, bodies)
        ]
        indexed_terms_per_request = [
            self._parse_indexed_terms(request.field, aggregations)
            for request, aggregations in zip(requests, aggregations_per_request, strict=True)
        ]
        words_by_term = self._surface_forms.resolve_words(set().union(*indexed_terms_per_request))

        results: list[TermExpressions] = []
        for request, aggregations, indexed_terms in zip(
            requests, aggregations_per_request, indexed_terms_per_request, strict=True
        ):
            if self.is_text_field(request.field):
                words = [words_by_term.get(term) for term in indexed_terms]
                results.append({word: Phrase(request.field, word) for word in words if word})
            else:
                buckets = aggregations["significant"]["values"]["buckets"] + aggregations["frequent"]["buckets"]
                values = [self._query_builder.parse_value_bucket(bucket) for bucket in buckets]
                results.append({value: FieldFilter(request.field, value) for value in values if value})
        return results

    def _parse_indexed_terms(self, field: str, aggregations: Json) -> list[IndexedTerm]:
        """Return the significant words of `field` in `aggregations`. Empty if `field` is not a text field."""
        terms = []
        for text_field in self._query_builder.resolve_text_fields(field):
            buckets = aggregations["significant"][text_field]["buckets"]
            terms += [IndexedTerm(text_field, bucket["key"]) for bucket in buckets]
        return terms

    def _count_sets(self, document_sets: Mapping[str, _DocumentSet]) -> dict[str, _SetCounts]:
        bodies = [self._build_count_body(document_set) for document_set in document_sets.values()]
        responses = self._client.multi_search(self._index_name, bodies)
        counts_by_set = {}
        for (set_key, document_set), response in zip(document_sets.items(), responses, strict=True):
            term_counts = {}
            if document_set.terms_by_key:
                bucket_counts = [bucket["doc_count"] for bucket in response["aggregations"]["terms"]["buckets"]]
                term_counts = dict(zip(document_set.terms_by_key, bucket_counts, strict=True))
            counts_by_set[set_key] = _SetCounts(response["hits"]["total"]["value"], term_counts)

        # A term's count in the entire index is the size of the term's own set; see `_collect_document_sets`.
        entire_index_counts = counts_by_set.get(repr(MATCH_ALL))
        if entire_index_counts is not None:
            entire_index_counts.term_counts_by_key.update({key: counts.size for key, counts in counts_by_set.items()})
        return counts_by_set

    def _build_count_body(self, document_set: _DocumentSet) -> Json:
        build_filter = self._query_builder.build_filter
        body: Json = {"query": build_filter(document_set.expression), "size": 0, "track_total_hits": True}
        if document_set.terms_by_key:
            term_filters = [build_filter(term) for term in document_set.terms_by_key.values()]
            body["aggs"] = {"terms": {"filters": {"filters": term_filters}}}
        return body


def _collect_document_sets(
    requests: Sequence[TermCountRequest], terms_per_request: Sequence[TermExpressions]
) -> dict[str, _DocumentSet]:
    """Return the distinct sets of documents in `requests`, each with all terms to count within it."""
    document_sets: dict[str, _DocumentSet] = {}
    for request, terms in zip(requests, terms_per_request, strict=True):
        terms_by_key = {repr(term): term for term in terms.values()}
        for expression in (request.domain, request.foreground, request.background):
            document_set = document_sets.setdefault(repr(expression), _DocumentSet(expression, {}))
            if expression == MATCH_ALL:
                # An aggregation would test each term on every document. A search for the term reads only its postings.
                for key, term in terms_by_key.items():
                    document_sets.setdefault(key, _DocumentSet(term, {}))
            else:
                document_set.terms_by_key.update(terms_by_key)
    return document_sets


def _build_term_counts(
    request: TermCountRequest, terms: TermExpressions, counts_by_set: Mapping[str, _SetCounts]
) -> TermCounts:
    domain = counts_by_set[repr(request.domain)]
    foreground = counts_by_set[repr(request.foreground)]
    background = counts_by_set[repr(request.background)]
    keys_by_term = {term: repr(expression) for term, expression in terms.items()}
    if request.terms is None:
        keys_by_term = {
            term: key for term, key in keys_by_term.items() if domain.term_counts_by_key[key] >= request.min_count
        }
    return TermCounts(
        terms=list(keys_by_term),
        domain_counts=[domain.term_counts_by_key[key] for key in keys_by_term.values()],
        foreground_counts=[foreground.term_counts_by_key[key] for key in keys_by_term.values()],
        background_counts=[background.term_counts_by_key[key] for key in keys_by_term.values()],
        foreground_size=foreground.size,
        background_size=background.size,
    )
