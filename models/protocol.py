"""The `Scorer` protocol that every model implements, and the types that cross it. This module does not import torch."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from trailrank.core.context import Candidate, Context
from trailrank.models.fusion.prior import Scores


class ScoringRequest(NamedTuple):
    context: Context
    candidates: Sequence[Candidate]


class Scorer[InputT](Protocol):
    """A loaded model. Its input is a `ModelInput` in the first stage, and a `ScoringRequest` in the second."""

    def score(self, inputs: Sequence[InputT], /, deadline: float = math.inf) -> Scores:
        """Return one score for each candidate of each input, concatenated in order. Higher is better.

        A score must not depend on the other inputs of the batch. A slow model raises `UnavailableError` once
        `time.monotonic()` passes `deadline`.
        """
        ...


@runtime_checkable
class SessionCacheOwner(Protocol):
    """A scorer that caches the text of sessions, which must be dropped when a user is erased."""

    def clear_session_cache(self) -> None: ...


class Neighbors(NamedTuple):
    """The documents and past queries whose embeddings are nearest to a query's, each with its cosine similarity."""

    documents: Mapping[str, float] = {}
    queries: Mapping[str, float] = {}


class SessionAttention(NamedTuple):
    """One of a user's sessions, with the attention weight that the hierarchical RNN gave it."""

    session_id: str
    weight: float
    queries: list[str]


@runtime_checkable
class SessionAttender[InputT](Protocol):
    """A scorer that can say how much it attended to each of the user's sessions, for `explain`."""

    def get_attended_sessions(self, context: Context, model_input: InputT, /) -> list[SessionAttention]: ...
