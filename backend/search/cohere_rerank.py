"""Cohere's rerank API, which scores texts between 0 and 1. It has no document ids or clicks, so nothing is logged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from trailrank.backend.search.candidates import list_doc_ids
from trailrank.backend.search.request_state import RequestState
from trailrank.backend.search.schemas import Id, Query, QueryRequest, Text, create_optional_field
from trailrank.backend.search.scoring import CascadeRanker
from trailrank.core.context import Candidate, Context
from trailrank.core.validation import MAX_CANDIDATES
from trailrank.models.fusion.cascade import Ranking, argsort_descending
from trailrank.models.fusion.prior import Scores
from trailrank.models.specs import TEXT_RERANKER, list_served_rankers


class RerankRequest(BaseModel):
    """Cohere's other options are accepted, and have no effect."""

    model: Annotated[Text | None, Field(description="The name of a ranker. Any other name selects `auto`.")] = None
    query: Query
    documents: list[Text | dict[Text, Text]] = Field(max_length=MAX_CANDIDATES)
    top_n: int | None = Field(default=None, ge=1)
    rank_fields: Annotated[list[Text] | None, Field(max_length=50)] = None
    return_documents: bool | None = None
    user_id: Id | None = None
    session_id: Id | None = None

    def list_texts(self) -> list[str]:
        """Return the text to score for each of `documents`."""
        return [document if isinstance(document, str) else self._join_fields(document) for document in self.documents]

    def to_query_request(self) -> QueryRequest:
        """Return the equivalent request. It turns expansion off, which also keeps it out of any experiment."""
        return QueryRequest.model_construct(
            query=self.query,
            ranker=self.model if self.model in list_served_rankers() else "auto",
            expand=False,
            user_id=self.user_id,
            session_id=self.session_id,
        )

    def _join_fields(self, document: dict[str, str]) -> str:
        default_fields = ["text"] if "text" in document else list(document)
        return ": ".join(document[name] for name in self.rank_fields or default_fields if name in document)


class RerankedText(BaseModel):
    index: int
    relevance_score: float
    document: dict[str, str] | None = create_optional_field()


class Meta(BaseModel):
    warnings: list[str]


class RerankResponse(BaseModel):
    id: str
    results: list[RerankedText]
    meta: Meta


@dataclass(frozen=True)
class RelevanceRanker:
    """Scores candidates between 0 and 1. If none has a click, `auto` uses the text reranker alone, on all of them."""

    cascade_ranker: CascadeRanker

    def rank(self, context: Context, candidates: Sequence[Candidate]) -> Ranking:
        clicked_ids = {*context.query_clicks, *context.user_query_clicks, *context.session_clicks}
        if self.cascade_ranker.state.ranker == "auto" and clicked_ids.isdisjoint(list_doc_ids(candidates)):
            scores = self._score_texts(context, candidates)
        else:
            scores = _compute_softmax(self.cascade_ranker.rank(context, candidates).scores)
        return Ranking(scores, scores, {})

    def _score_texts(self, context: Context, candidates: Sequence[Candidate]) -> Scores:
        scores_by_model = self.cascade_ranker.score(context, [TEXT_RERANKER], candidates)
        if not scores_by_model:
            # Decreasing scores keep the caller's order.
            return 1 / np.arange(2, len(candidates) + 2)
        # This is the logistic function, in a form that cannot overflow.
        return 0.5 + 0.5 * np.tanh(scores_by_model[TEXT_RERANKER] / 2)


def build_rerank_response(request: RerankRequest, state: RequestState, scores: Scores) -> RerankResponse:
    """Build the response from `scores`, which holds one relevance score for each of `request.documents`."""
    results = []
    for index in argsort_descending(scores)[: request.top_n]:
        result = RerankedText(index=index, relevance_score=scores[index])
        if request.return_documents:
            document = request.documents[index]
            result.document = document if isinstance(document, dict) else {"text": document}
        results.append(result)
    warnings = [f"Ranked without: {', '.join(state.degraded)}."] if state.degraded else []
    return RerankResponse(id=state.search.id, results=results, meta=Meta(warnings=warnings))


def _compute_softmax(logits: Scores) -> Scores:
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()
