"""The inputs of ranking: a search's context, its candidates, and click scores propagated from related queries.

"Click" stands for an interaction of any type. Times are Unix timestamps in milliseconds.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, with_config

from trailrank.core.records import Document, InteractionType
from trailrank.core.serialization import USE_ALIASES

MAX_SESSION_TURNS = 10
"""The number of a session's latest searches that a context holds."""
MAX_CLICK_NEIGHBORS = 20
"""The number of click edges, by descending weight, that a request reads for one node."""
MAX_RECENT_SEARCHES = 50
"""The number of a user's latest searches that a context's history covers."""
MAX_CLICK_TIMES = 5
"""The number of a document's latest click times that the rankers receive."""

_SIMILARITY_DECAY_RATE = 10
_CLICK_TOTAL_SMOOTHING = 0.5

Counts = Mapping[str, int]
"""Click counts by document id or by query, in descending order."""
NO_COUNTS: Counts = {}


class SessionTurn(NamedTuple):
    """One search of a session: its query, and the clicked documents in click order."""

    query: str
    clicks: tuple[Document, ...] = ()


class HistoryEvent(NamedTuple):
    """One interaction in a user's history."""

    time: int
    session_id: str
    query: str
    doc_id: str
    type: InteractionType
    position: int


class RelatedQuery(NamedTuple):
    """A past query that is related to the current query."""

    kind: Literal["near", "next", "previous"]
    """`near` if its embedding is similar; `next` or `previous` if visitors issued it right after or right before."""
    text: str
    weight: float
    """The cosine similarity if `kind` is `near`, and otherwise the number of transitions."""
    clicks: Counts
    """All visitors' clicks for the related query."""
    user_query_clicks: Counts
    """The current user's clicks for the related query."""


@with_config(USE_ALIASES)
@dataclass(frozen=True, slots=True)
class Context:
    """The data that the session graph holds about a search's query, session and user at the time of the search.

    It is sent to the model server as JSON, so the field names and aliases must stay compatible between versions.
    """

    query: str
    session_id: str = ""
    turns: Annotated[tuple[SessionTurn, ...], Field(alias="steps")] = ()
    """The session's earlier searches, oldest first."""
    query_clicks: Counts = field(default_factory=dict)
    """All visitors' clicks for this query."""
    user_query_clicks: Annotated[Counts, Field(alias="habit_clicks")] = field(default_factory=dict)
    """This user's clicks for this query."""
    user_clicks: Counts = field(default_factory=dict)
    """This user's clicks for any query."""
    word_clicks: Mapping[str, Counts] = field(default_factory=dict)
    """All visitors' clicks for each word of the query."""
    related: tuple[RelatedQuery, ...] = ()
    """The related queries that have at least one click."""
    history: tuple[HistoryEvent, ...] = ()
    """The interactions of this user's latest searches, oldest first."""
    time: int = 0

    @property
    def session_clicks(self) -> list[str]:
        """The distinct ids of the documents clicked in this session, newest first."""
        doc_ids = (document.id for turn in reversed(self.turns) for document in reversed(turn.clicks))
        return list(dict.fromkeys(doc_ids))


class DocumentClickStats(NamedTuple):
    """The click statistics that the session graph holds for one document."""

    click_count: int = 0
    top_queries: Counts = NO_COUNTS
    """The queries for which the document was clicked most often."""
    co_clicks: Counts = NO_COUNTS
    """The documents that were most often clicked after the same search."""
    latest_click_times: Sequence[int] = ()
    """The times of the latest clicks, newest first, with at most one for each visitor and day."""


class Candidate(NamedTuple):
    """A document to rank, with its retrieval scores and click statistics."""

    document: Document
    bm25: float = 0.0
    similarity: float = 0.0
    """The cosine similarity to the query if dense retrieval returned the document, and otherwise 0."""
    click_stats: DocumentClickStats = DocumentClickStats()


@dataclass(frozen=True, slots=True)
class Example:
    """A logged search, with its context and candidates as of the time of the search, and the clicks that followed."""

    context: Context
    candidates: Sequence[Candidate]
    clicks: tuple[Document, ...]
    shown: tuple[str, ...] = ()
    """The ids on the logged result page, in order. Empty if the log does not record them."""

    @property
    def clicked_ids(self) -> set[str]:
        return {document.id for document in self.clicks}


def compute_similarity_weight(cosine: float) -> float:
    """Return the weight of a similar query's clicks: 1.0 at `cosine` 1.0, and 0.37 at 0.9."""
    return math.exp(_SIMILARITY_DECAY_RATE * (cosine - 1))


def propagate_similar_query_clicks(context: Context, *, current_user_only: bool = False) -> Counter[str]:
    """Return a score for each document id that was clicked for a query similar to `context.query`.

    Each similar query distributes its similarity weight over its documents, in proportion to their clicks.
    With `current_user_only`, only the current user's clicks count.
    """
    scores: dict[str, float] = defaultdict(float)
    for related_query in context.related:
        clicks = related_query.user_query_clicks if current_user_only else related_query.clicks
        if related_query.kind != "near" or not clicks:
            continue
        smoothed_total = sum(clicks.values()) + _CLICK_TOTAL_SMOOTHING
        weight_per_click = compute_similarity_weight(related_query.weight) / smoothed_total
        for doc_id, click_count in clicks.items():
            scores[doc_id] += weight_per_click * click_count
    return Counter(scores)


def propagate_word_clicks(context: Context) -> Counter[str]:
    """Return a score for each document id that was clicked for a word of `context.query`.

    A word's weight falls with its total click count, because a common word is weak evidence for any one document.
    """
    scores: dict[str, float] = defaultdict(float)
    for clicks in context.word_clicks.values():
        word_weight = math.log(2 + sum(clicks.values())) ** -2
        for doc_id, click_count in clicks.items():
            scores[doc_id] += word_weight * math.log1p(click_count)
    return Counter(scores)
