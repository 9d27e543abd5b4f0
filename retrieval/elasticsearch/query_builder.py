"""Translates index queries and filter expressions into the query DSL that Elasticsearch and OpenSearch share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from trailrank.core.records import Document
from trailrank.retrieval.elasticsearch.client import Json
from trailrank.retrieval.expressions import AtLeast, FieldFilter, FilterExpression, IdFilter, Not, Phrase
from trailrank.retrieval.filters import FilterValue
from trailrank.retrieval.protocol import IndexQuery

MATCH_ALL_QUERY: Json = {"match_all": {}}
MATCH_NONE_QUERY: Json = {"match_none": {}}


class QueryBuilder(ABC):
    """Builds request bodies and parses hits. Subclasses supply the parts that depend on the schema of the index."""

    source_filter: object
    """The `_source` option of a search, which selects the fields that `parse_hit` needs."""

    def build_search_body(self, index_query: IndexQuery) -> Json:
        """Return the body of the search request for `index_query`, without pagination."""
        return {"query": self.build_query(index_query), "_source": self.source_filter}

    def build_query(self, index_query: IndexQuery) -> Json:
        text_query = self.build_text_query(index_query.query) if index_query.query else MATCH_NONE_QUERY
        expansion_queries = self.build_expansion_queries(index_query.expansion_terms)
        filters = self.build_query_filters(index_query)
        if index_query.doc_ids is None and not index_query.match_expansion_terms:
            return {"bool": {"must": [text_query], "should": expansion_queries, "filter": filters}}
        # Documents that are requested by id are returned even if they match no term.
        min_matches = 1 if index_query.doc_ids is None else 0
        optional_queries = [text_query, *expansion_queries]
        return {"bool": {"should": optional_queries, "minimum_should_match": min_matches, "filter": filters}}

    def build_query_filters(self, index_query: IndexQuery) -> list[Json]:
        """Return the non-scoring queries that every hit of `index_query` must match."""
        return [self.build_filter(index_query.filter_expression)]

    def build_filter(self, expression: FilterExpression) -> Json:
        match expression:
            case AtLeast(count=0):
                return MATCH_ALL_QUERY
            case AtLeast(count, operands):
                return build_at_least_query(count, [self.build_filter(operand) for operand in operands])
            case Not(operand):
                return {"bool": {"must_not": self.build_filter(operand)}}
            case IdFilter(doc_ids):
                return self.build_id_filter(doc_ids)
            case FieldFilter(field, filter_value):
                return self.build_field_filter(field, filter_value)
            case Phrase(field, text):
                return self.build_phrase_filter(field, text)

    @abstractmethod
    def build_text_query(self, query: str) -> Json:
        """Return the scoring query for the visitor's text `query`."""

    @abstractmethod
    def build_expansion_queries(self, expansion_terms: Mapping[str, float]) -> list[Json]:
        """Return the scoring queries for the weighted `expansion_terms`."""

    @abstractmethod
    def build_id_filter(self, doc_ids: Sequence[str]) -> Json: ...

    @abstractmethod
    def build_field_filter(self, field: str, filter_value: FilterValue) -> Json: ...

    @abstractmethod
    def build_phrase_filter(self, field: str, text: str) -> Json: ...

    @abstractmethod
    def build_value_aggregation_options(self, field: str) -> Json:
        """Return the options that make a terms aggregation count the complete values of `field`."""

    @abstractmethod
    def parse_value_bucket(self, bucket: Json) -> str | None:
        """Return the field value of a `bucket` of such an aggregation, or None if it cannot be recovered."""

    @abstractmethod
    def parse_hit(self, hit: Json) -> Document: ...

    @abstractmethod
    def resolve_text_fields(self, field: str) -> list[str]:
        """Return the indexed fields that hold the words of `field`. Empty if its terms are complete values."""

    @abstractmethod
    def has_verbatim_terms(self, text_field: str) -> bool:
        """Return whether the indexed terms of `text_field` are entire words, as opposed to stems or n-grams."""


def build_at_least_query(count: int, queries: list[Json]) -> Json:
    """Return a query for the documents that match `count` or more of `queries`. `count` must be positive."""
    if count > len(queries):
        return MATCH_NONE_QUERY
    if len(queries) == 1:
        return queries[0]
    return {"bool": {"should": queries, "minimum_should_match": count}}
