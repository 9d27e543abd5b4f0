"""The requests and responses for events, erasure, sessions, statistics and facts."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from trailrank.backend.search.schemas import Id, Query, StrictRequest, Timestamp
from trailrank.core.records import IS_A, MAX_SHOWN, ExpansionStrategy, InteractionType
from trailrank.core.session_graph import EdgeKind
from trailrank.core.validation import parse_query
from trailrank.knowledge.expansion import DEFAULT_STRATEGY
from trailrank.knowledge.schemas import FilteredRequest, StrictModel

MAX_EVENTS_PER_REQUEST = 1000

TermText = Annotated[str, Field(max_length=200), AfterValidator(parse_query)]


class PostedInteraction(StrictRequest):
    type: InteractionType
    search_id: Id
    doc_id: Id
    position: int = Field(default=0, ge=0, lt=10**6)
    timestamp: Timestamp | None = None


class PostedSearch(StrictRequest):
    """A search that another system served."""

    type: Literal["search"]
    search_id: Id
    query: Query
    user_id: Id | None = None
    session_id: Id | None = None
    shown: list[Id] = Field(default=[], max_length=MAX_SHOWN)
    variant: Id | None = None
    timestamp: Timestamp | None = None


PostedEvent = Annotated[PostedInteraction | PostedSearch, Field(discriminator="type")]


class EventsRequest(StrictRequest):
    events: list[PostedEvent] = Field(max_length=MAX_EVENTS_PER_REQUEST)


class EventsResponse(BaseModel):
    loaded: int
    duplicates: int


class ErasureResponse(BaseModel):
    searches: int = Field(description="The number of searches that were erased.")


class SessionNode(BaseModel):
    id: str
    type: Literal["query", "document"]
    text: str
    doc_id: str | None = None


class SessionEdge(BaseModel):
    source: str
    type: EdgeKind
    target: str


class SessionView(BaseModel):
    nodes: list[SessionNode]
    edges: list[SessionEdge]
    symbolic: str


class SessionSummary(BaseModel):
    id: str
    latest: str
    queries: list[str]


class LatestSessions(BaseModel):
    sessions: list[SessionSummary]


class VariantStats(BaseModel):
    visitors: int
    searches: int
    click_through: float = Field(description="The fraction of searches with at least one interaction.")
    interval: tuple[float, float] = Field(
        description="The 95% confidence interval, which accounts for the correlation between one visitor's searches."
    )

    def __str__(self) -> str:
        lower, upper = self.interval
        return f"click-through {self.click_through:.3f} [{lower:.3f}, {upper:.3f}] in {self.searches} searches"


class Stats(BaseModel):
    documents: int
    users: int = 0
    sessions: int = 0
    searches: int = 0
    clicks: int = 0
    orphan_events: int = Field(default=0, description="Events whose search has not arrived.")
    unindexed_events: int = Field(default=0, description="Events on documents that were never indexed.")
    latest_search: str | None
    last_erasure: str | None = None
    model_version: str | None
    variants: dict[str, VariantStats] = {}


class ExpandRequest(FilteredRequest):
    query: Query
    strategy: ExpansionStrategy = DEFAULT_STRATEGY
    session_id: Id | None = None


class FactsRequest(StrictModel):
    term: TermText
    relation: TermText | None = None
    limit: int = Field(default=20, ge=1, le=1000)


class FactTriple(StrictModel):
    subject: TermText
    relation: TermText = IS_A
    object: TermText


class FactSource(BaseModel):
    doc_id: str
    sentence: str


class FactRecord(BaseModel):
    subject: str
    relation: str
    object: str
    documents: int = Field(description="The number of documents that state the fact.")
    by_hand: bool = Field(description="Whether the fact was added manually.")
    sources: list[FactSource] = Field(description="The first few documents that state the fact.")


class FactsResponse(BaseModel):
    facts: list[FactRecord]
