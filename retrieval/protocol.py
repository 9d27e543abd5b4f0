"""The protocols that every document index implements, with their request and result types."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from trailrank.core.context import Candidate
from trailrank.core.records import Document
from trailrank.retrieval.expressions import MATCH_ALL, FilterExpression, IdFilter, Not, all_of, parse_filters
from trailrank.retrieval.filters import Filters

Sort = Sequence[Mapping[str, Literal["asc", "desc"]]]


@dataclass(frozen=True)
class IndexQuery:
    """A request for the `limit` best documents for the text `query`."""

    query: str
    limit: int = 0
    filters: Filters = field(default_factory=dict)
    doc_ids: Sequence[str] | None = None
    """If set, only these documents are returned, whether or not they match `query`."""
    excluded_ids: Sequence[str] = ()
    offset: int | None = None
    """The number of hits to skip for pagination. If it is None, ties may be ordered differently than on the pages."""
    expansion_terms: Mapping[str, float] = field(default_factory=dict)
    """Terms that add to the score, with their weights. A word of `query` has the weight 1."""
    match_expansion_terms: bool = False
    """Whether a document matches if it contains an expansion term but no word of `query`."""
    restriction: FilterExpression = MATCH_ALL
    """A condition that the hits must satisfy in addition to `filters`."""
    sort: Sort = ()
    """The fields to sort by instead of the score. Only an external index supports this."""
    ignore_template_filters: bool = False
    """Whether to include documents that the filters of the query template exclude."""

    @property
    def filter_expression(self) -> FilterExpression:
        """The conjunction of `filters`, `restriction`, `doc_ids` and `excluded_ids`."""
        conditions = [parse_filters(self.filters), self.restriction]
        if self.doc_ids is not None:
            conditions.append(IdFilter(tuple(self.doc_ids)))
        if self.excluded_ids:
            conditions.append(Not(IdFilter(tuple(self.excluded_ids))))
        return all_of(*conditions)


class SearchExtras(NamedTuple):
    """The total hit count, aggregations and highlights (by document id), in the search server's format."""

    total: int | None = None
    aggregations: dict[str, Any] | None = None
    highlights: Mapping[str, dict[str, list[str]]] = {}


class TermCountRequest(NamedTuple):
    """A request for the document frequencies of the terms of `field` in three sets of documents."""

    field: str
    domain: FilterExpression
    foreground: FilterExpression
    background: FilterExpression
    terms: Mapping[str, FilterExpression] | None = None
    """The terms to count, each with the expression that matches it. If None, they are discovered in `domain`."""
    limit: int = 10
    """An index that cannot afford to count every discovered term counts at least this many of the most significant."""
    min_count: int = 1
    """A discovered term is omitted if fewer documents of `domain` contain it."""


class TermCounts(NamedTuple):
    """The result of a `TermCountRequest`. The three sequences of counts are parallel to `terms`."""

    terms: Sequence[str]
    domain_counts: Sequence[int]
    foreground_counts: Sequence[int]
    background_counts: Sequence[int]
    foreground_size: int
    background_size: int


class TermCounter(Protocol):
    """Counts the documents that contain a term."""

    def is_text_field(self, field: str, /) -> bool:
        """Return whether the terms of `field` are words. The terms of any other field are its complete values."""
        ...

    def count_terms(self, requests: Sequence[TermCountRequest], /) -> list[TermCounts]:
        """Return exact counts for each of `requests`, in a bounded number of round trips to a server."""
        ...


class ExternalIndex(Protocol):
    """The additional features of an index that the user created and trailrank only reads."""

    @property
    def has_fixed_sort(self) -> bool:
        """Whether the query template sorts by a field instead of the score, which rules out reranking."""
        ...

    def fetch_extras(
        self, index_query: IndexQuery, page_ids: Sequence[str], overrides: Mapping[str, Any], /
    ) -> SearchExtras:
        """Return the total and the aggregations for `index_query`, and the highlights of the documents `page_ids`.

        The keys `aggs` and `highlight` of `overrides` replace those of the query template.
        """
        ...


class Index(Protocol):
    """A full-text index of documents.

    A write is visible to searches as soon as it returns. Methods raise `UnavailableError` when the store fails.
    """

    @property
    def external(self) -> ExternalIndex | None:
        """The features of an external, read-only index, or None if trailrank manages the index."""
        ...

    def upsert(self, documents: Sequence[Document], /) -> None:
        """Add `documents`, replacing those with the same ids. For a duplicate id, the last document is stored."""
        ...

    def delete(self, doc_id: str, /) -> None:
        """Delete the document `doc_id`, if it exists."""
        ...

    def search(self, index_query: IndexQuery, /) -> list[Candidate]:
        """Return the hits of `index_query` in descending order of BM25 score."""
        ...

    def scan(self) -> Iterator[Document]:
        """Yield every document, in no particular order."""
        ...

    def count_documents(self) -> int: ...

    def get_term_counter(self) -> TermCounter: ...

    def close(self) -> None: ...
