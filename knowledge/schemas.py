"""The request and response models of the semantic knowledge graph. Their field names are part of the REST API."""

import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from trailrank.core.validation import MAX_QUERY_LENGTH
from trailrank.knowledge.query_parser import Operator, parse_text_query
from trailrank.retrieval.expressions import ALL_TEXT_FIELDS, FilterExpression, all_of, parse_filters
from trailrank.retrieval.filters import RequestFilters, Value

MAX_TERMS_PER_LEVEL = 200
MAX_LEAF_NODES = 5000
MAX_LEAF_BRANCHES = 250
"""The limit on term count requests at the last depth: one for each pair of a parent node and a sibling level."""

FieldName = Annotated[str, Field(min_length=1, max_length=200)]
QueryText = Annotated[str, Field(max_length=MAX_QUERY_LENGTH)]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class FilteredRequest(StrictModel):
    filters: RequestFilters = Field(default={})


class Level(StrictModel):
    """One step of a traversal: the terms of `field` to score under each node of the previous level."""

    field: FieldName = Field(
        default=ALL_TEXT_FIELDS, description="`title`, `body`, `text` for both, or any other field."
    )
    values: Annotated[list[Value], Field(max_length=MAX_TERMS_PER_LEVEL)] | None = Field(
        default=None, description="The terms to score. If omitted, the `limit` most related terms are discovered."
    )
    default_operator: Operator = "AND"
    limit: int = Field(default=10, ge=1, le=MAX_TERMS_PER_LEVEL)
    min_occurrences: int = Field(default=1, ge=0, le=10**9)
    min_popularity: float = Field(default=0, ge=0, le=1)
    name: FieldName | None = None

    @property
    def max_term_count(self) -> int:
        return self.limit if self.values is None else len(self.values)


class DocumentSet(FilteredRequest):
    """The documents that match both `query` and `filters`."""

    query: QueryText = "*"

    @property
    def filter_expression(self) -> FilterExpression:
        return all_of(parse_text_query(ALL_TEXT_FIELDS, self.query), parse_filters(self.filters))


class TraverseRequest(FilteredRequest):
    """A traversal of the semantic knowledge graph. `filters` restricts the foreground, background and every level."""

    levels: list[Level | list[Level]] = Field(
        min_length=1, max_length=20, description="One item for each depth. A nested list holds sibling levels."
    )
    foreground: DocumentSet | QueryText = "*"
    background: DocumentSet | QueryText = "*"

    @property
    def levels_by_depth(self) -> list[list[Level]]:
        return [level if isinstance(level, list) else [level] for level in self.levels]

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        fan_outs = []
        for siblings in self.levels_by_depth:
            term_count = sum(level.max_term_count for level in siblings)
            fan_outs.append(max(term_count, len(siblings), 1))
        leaf_node_count = math.prod(fan_outs)
        leaf_branch_count = math.prod(fan_outs[:-1]) * len(self.levels_by_depth[-1])
        if leaf_node_count > MAX_LEAF_NODES or leaf_branch_count > MAX_LEAF_BRANCHES:
            raise ValueError(
                f"levels can reach {leaf_node_count} nodes in {leaf_branch_count} branches at the last depth, and the"
                f" maximum is {MAX_LEAF_NODES} nodes in {MAX_LEAF_BRANCHES} branches; lower their limits"
            )
        return self


class Term(BaseModel):
    """A term's scores, and the results of the next depth under it."""

    relatedness: float | Literal["-Infinity"]
    count: int = Field(description="The number of documents that match this term and every term on the path to it.")
    foreground_popularity: float
    background_popularity: float
    traversals: list[Traversal] | None = Field(default=None, exclude_if=lambda value: value is None)


class Traversal(BaseModel):
    """The result of one level under one parent term."""

    name: str
    values: dict[str, Term] = Field(description="The level's terms, in descending order of relatedness.")


class TraverseResponse(BaseModel):
    graph: list[Traversal]


class RelatedRequest(FilteredRequest):
    """A request for the terms that are related to `query`."""

    query: QueryText
    via: QueryText | None = Field(
        default=None, description='A relationship, such as "substitute for", that the documents must also match.'
    )
    field: FieldName = Field(default=ALL_TEXT_FIELDS, description="The field from which terms are returned.")
    limit: int = Field(default=10, ge=1, le=100)
    min_occurrences: int = Field(default=2, ge=1, le=10**9)

    @property
    def foreground(self) -> FilterExpression:
        """The documents that match `filters`, `query` and `via`."""
        return all_of(
            parse_filters(self.filters),
            parse_text_query(ALL_TEXT_FIELDS, self.query),
            parse_text_query(ALL_TEXT_FIELDS, self.via or "*"),
        )


class ClassifyRequest(RelatedRequest):
    """A request for the categories that are related to `query`."""

    # Pyright rejects an override that removes a default, but pydantic makes the field required.
    field: FieldName = Field(description="The category field.")  # pyright: ignore[reportGeneralTypeIssues]
    limit: int = Field(default=3, ge=1, le=100)


class RecommendRequest(FilteredRequest):
    """A request for documents that are similar to the indexed document `doc_id`, or to `text`."""

    doc_id: QueryText | None = None
    text: Annotated[str, Field(max_length=1_000_000)] | None = None
    topic: QueryText | None = Field(
        default=None, description="A query that defines the topic. By default, the most similar documents define it."
    )
    limit: int = Field(default=10, ge=1, le=100)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.doc_id is None) == (self.text is None):
            raise ValueError("set exactly one of doc_id and text")
        return self


class RelatedTerms(BaseModel):
    terms: dict[str, float] = Field(description="Each term's relatedness, in descending order.")


class Sense(RelatedTerms):
    """One meaning of a query: a category, and the terms that are related to the query within it."""

    category: str
    relatedness: float


class Senses(BaseModel):
    senses: list[Sense]


class RecommendedDocument(BaseModel):
    id: str
    title: str
    score: float


class Recommendations(RelatedTerms):
    """The recommended documents, and the weighted terms that retrieved them."""

    documents: list[RecommendedDocument]
