"""The interface between the search pipeline and the models, and the requests of the model server."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Protocol

from pydantic import BaseModel, Field, with_config

from trailrank.core.context import Candidate, Context
from trailrank.core.errors import UnavailableError
from trailrank.core.records import Document
from trailrank.core.serialization import USE_ALIASES
from trailrank.core.validation import MAX_CANDIDATES, MAX_QUERY_LENGTH
from trailrank.models.fusion.cascade import UNTRAINED_CASCADES, Cascade, ScoresByModel
from trailrank.models.protocol import Neighbors, SessionAttention
from trailrank.models.sgr.config import PromptStyle

_NOT_STARTED_MESSAGE = "The models are not started."


@with_config(USE_ALIASES)
@dataclass(frozen=True, eq=False)
class BundleInfo:
    """The properties of a loaded bundle that the search pipeline needs.

    Instances compare by identity, because `BundleWatcher` uses them as weak keys for the loaded models.
    """

    version: str | None = None
    """`None` if no bundle is active."""
    cascades: Mapping[str, Cascade] = field(default_factory=lambda: UNTRAINED_CASCADES)
    """The fusion weights by ranker name."""
    rerank_depth: Annotated[int, Field(alias="depth")] = 10
    """The number of the first stage's top candidates that the second stage reranks."""
    prompt_style: Annotated[PromptStyle, Field(alias="prompt")] = "graph"


class InferenceBackend(Protocol):
    """Runs the models, in this process or on a model server.

    Each `deadline` is a value of `time.monotonic()`. A method raises `UnavailableError` if a model is missing or times
    out. A search passes the `bundle_info` that it started with to every call, so that a reload during the search never
    combines one bundle's scores with another's fusion weights.
    """

    @property
    def bundle_info(self) -> BundleInfo:
        """The active bundle."""
        ...

    def find_neighbors(self, query: str, deadline: float) -> Neighbors:
        """Return the documents and the past queries whose embeddings are nearest to that of `query`."""
        ...

    def score(
        self,
        bundle_info: BundleInfo,
        model_names: Sequence[str],
        context: Context,
        candidates: Sequence[Candidate],
        deadline: float,
    ) -> ScoresByModel:
        """Return the scores of `candidates` from each model in `model_names`."""
        ...

    def get_attended_sessions(
        self, bundle_info: BundleInfo, context: Context, candidates: Sequence[Candidate], deadline: float
    ) -> list[SessionAttention]:
        """Return the hierarchical RNN's attention weight for each session in the user's history."""
        ...

    def update_documents(self, documents: Sequence[Document]) -> None:
        """Embed those of `documents` that are new or changed. The work may continue in the background."""
        ...

    def erase_queries(self, queries: Collection[str]) -> None:
        """Remove the embeddings of `queries`, and clear all caches that hold session data."""
        ...


class InactiveBackend:
    """The `InferenceBackend` until the models are started, which takes seconds and which many commands never need."""

    bundle_info = BundleInfo()

    def find_neighbors(self, query: str, deadline: float) -> Neighbors:
        raise UnavailableError(_NOT_STARTED_MESSAGE)

    def score(
        self,
        bundle_info: BundleInfo,
        model_names: Sequence[str],
        context: Context,
        candidates: Sequence[Candidate],
        deadline: float,
    ) -> ScoresByModel:
        raise UnavailableError(_NOT_STARTED_MESSAGE)

    def get_attended_sessions(
        self, bundle_info: BundleInfo, context: Context, candidates: Sequence[Candidate], deadline: float
    ) -> list[SessionAttention]:
        raise UnavailableError(_NOT_STARTED_MESSAGE)

    def update_documents(self, documents: Sequence[Document]) -> None:
        """Do nothing, because the models scan the index for changed documents when they start."""

    def erase_queries(self, queries: Collection[str]) -> None:
        """Do nothing, because no embeddings are loaded."""


TimeoutSeconds = Annotated[float, Field(alias="seconds", ge=0, le=86_400)]
"""The time until a request's deadline. A monotonic clock value would mean nothing on another machine."""


class NeighborsRequest(BaseModel):
    """The body of `POST /v1/nearest`."""

    model_config = USE_ALIASES

    query: str = Field(max_length=MAX_QUERY_LENGTH)
    timeout_seconds: TimeoutSeconds


class ScoreRequest(BaseModel):
    """The body of `POST /v1/score` and `POST /v1/attention`."""

    model_config = USE_ALIASES

    version: str | None
    model_names: Annotated[list[str], Field(alias="names", max_length=20)]
    context: Context
    candidates: list[Candidate] = Field(min_length=1, max_length=MAX_CANDIDATES)
    timeout_seconds: TimeoutSeconds
