"""The requests and responses of search and rank, for the REST API and the command line."""

from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo
from pydantic_core import PydanticKnownError, to_json

from trailrank.backend.search.candidates import MAX_INDEX_MATCHES
from trailrank.core.records import ExpansionStrategy
from trailrank.core.timestamps import get_current_time_ms, parse_timestamp
from trailrank.core.validation import MAX_CANDIDATES, MAX_QUERY_LENGTH, check_nesting, parse_id, parse_query
from trailrank.models.specs import list_served_rankers
from trailrank.retrieval.filters import RequestFilters
from trailrank.retrieval.protocol import IndexQuery

MAX_PAGE_SIZE = 100
MAX_CURSOR_LENGTH = 200_000


def _validate_id(value: Any, info: ValidationInfo) -> str:
    return parse_id(value, str(info.field_name))


def _validate_query(query: str) -> str:
    """Check `query` without normalizing it, because a query template may need the case of a product code."""
    parse_query(query)
    return query.strip()


def _validate_pass_through(value: Any, info: ValidationInfo) -> Any:
    """Check that `value` can be forwarded to the index server: it is not too deeply nested, and is valid JSON."""
    check_nesting(value, str(info.field_name))
    to_json(value)
    return value


def _validate_ranker(value: Any) -> str:
    """Check `value` against the table of models, with the error that pydantic gives for a `Literal`."""
    rankers = list_served_rankers()
    if value not in rankers:
        quoted_names = [repr(ranker) for ranker in rankers]
        expected = f"{', '.join(quoted_names[:-1])} or {quoted_names[-1]}"
        raise PydanticKnownError("literal_error", {"expected": expected})
    return value


def _add_ranker_enum(json_schema: dict[str, Any]) -> None:
    json_schema["enum"] = list(list_served_rankers())


Id = Annotated[str, BeforeValidator(_validate_id, json_schema_input_type=str | int)]
# A length constraint also makes pydantic reject text that is not valid Unicode.
Text = Annotated[str, Field(min_length=0)]
Query = Annotated[str, Field(max_length=MAX_QUERY_LENGTH), AfterValidator(_validate_query)]
PassThroughObject = Annotated[dict[Text, Any] | None, AfterValidator(_validate_pass_through)]
ServedRanker = Annotated[str, BeforeValidator(_validate_ranker), Field(json_schema_extra=_add_ranker_enum)]
SortKey = Annotated[dict[Text, Literal["asc", "desc"]], Field(max_length=1)]
Timestamp = Annotated[str | float, Field(description="ISO 8601, or seconds or milliseconds since 1970.")]


def resolve_timestamp(timestamp: Timestamp | None, timezone: ZoneInfo) -> int:
    """Return a request's `timestamp` in milliseconds since 1970, or the current time if it was omitted."""
    if timestamp is None:
        return get_current_time_ms()
    return parse_timestamp(timestamp, timezone)


def create_optional_field() -> Any:
    """Declare a response field that is omitted from the JSON when it is `None`."""
    return Field(default=None, exclude_if=lambda value: value is None)


class StrictRequest(BaseModel):
    # Unknown fields are rejected, so that a misspelled `filters` is not treated as no filters.
    model_config = ConfigDict(extra="forbid")


class QueryRequest(StrictRequest):
    query: Query
    user_id: Id | None = None
    session_id: Id | None = None
    search_id: Id | None = None
    size: int = Field(default=10, ge=1, le=MAX_PAGE_SIZE)
    filters: RequestFilters = Field(default={})
    ranker: ServedRanker = "auto"
    expand: bool | ExpansionStrategy | None = Field(default=None, description="The default is the `expand` setting.")
    explain: bool = False
    timestamp: Timestamp | None = None


class SearchRequest(QueryRequest):
    cursor: Annotated[str, Field(max_length=MAX_CURSOR_LENGTH)] | None = None
    sort: list[SortKey] = Field(default=[], max_length=10)
    aggs: PassThroughObject = None
    highlight: PassThroughObject = None

    def to_index_query(self) -> IndexQuery:
        return IndexQuery(self.query, MAX_INDEX_MATCHES, self.filters, sort=self.sort)


class RequestCandidate(BaseModel):
    id: Id
    title: Text | None = None
    body: Text | None = None


class RankRequest(QueryRequest):
    size: int = Field(default=MAX_CANDIDATES, ge=1, description="Ignored: every candidate is returned.")
    candidates: list[RequestCandidate] = Field(max_length=MAX_CANDIDATES)


class HitExplanation(BaseModel):
    sources: dict[str, int] = Field(description="The document's rank in each candidate source that proposed it.")
    first_stage_rank: int = Field(description="The document's rank before the second-stage rerankers.")
    contributions: dict[str, float] = Field(description="Each model's part of the score. They sum to the score.")


class AttendedSession(BaseModel):
    session_id: str
    weight: float
    queries: list[str]


class BaselineHit(BaseModel):
    id: str
    title: str


class Explanation(BaseModel):
    prompt: str = Field(description="The LLM's prompt, with the first hit as its candidate.")
    attended_sessions: list[AttendedSession] = Field(
        description="The user's sessions, in decreasing order of the RNN's attention weight."
    )
    plain_order: list[BaselineHit] = Field(description="The first page in the index's order, without reranking.")
    added_terms: dict[str, float] = Field(default={}, description="The query expansion's terms and their weights.")


class Hit(BaseModel):
    """A result. It also has the document's `body`, if that is not empty, and the document's other fields."""

    model_config = ConfigDict(extra="allow")

    id: str
    score: float
    title: str
    explain: HitExplanation | None = create_optional_field()
    highlight: dict[str, list[str]] | None = create_optional_field()


class SearchResponse(BaseModel):
    search_id: str
    session_id: str
    hits: list[Hit]
    cursor: str | None
    model_version: str | None
    degraded: list[str] = Field(description="The stores, stages and models that were skipped.")
    variant: str | None = create_optional_field()
    total: int | None = create_optional_field()
    aggregations: dict[str, Any] | None = create_optional_field()
    explain: Explanation | None = create_optional_field()
