"""The `explain` fields of a response: where each hit came from, and what each model added to its score."""

import time

from trailrank.backend.inference.protocol import InferenceBackend
from trailrank.backend.search.pipeline import RankingResult
from trailrank.backend.search.request_state import RequestState
from trailrank.backend.search.schemas import AttendedSession, BaselineHit, Explanation, HitExplanation, SearchResponse
from trailrank.core.records import Document
from trailrank.models.fusion.cascade import argsort_descending
from trailrank.models.protocol import SessionAttention
from trailrank.models.sgr.config import PromptStyle
from trailrank.models.sgr.prompts import build_ranking_prompts
from trailrank.models.specs import MODEL_SPECS


def add_explanation(
    response: SearchResponse, result: RankingResult, state: RequestState, inference: InferenceBackend
) -> None:
    """Set the `explain` field of `response` and of each of its hits that was a candidate."""
    attentions = sorted(_read_attention(result, state, inference), key=lambda attention: -attention.weight)
    selection = result.selection
    response.explain = Explanation(
        prompt=_build_top_hit_prompt(result, state.bundle_info.prompt_style),
        attended_sessions=[AttendedSession(**attention._asdict()) for attention in attentions],
        plain_order=[BaselineHit(id=hit.document.id, title=hit.document.title) for hit in selection.baseline],
        added_terms=selection.expansion.terms if selection.expansion else {},
    )
    # Reading the attention may have failed since the response was built.
    response.degraded = state.degraded
    explanations_by_id = _explain_candidates(result)
    for hit in response.hits:
        hit.explain = explanations_by_id.get(hit.id)


def _read_attention(result: RankingResult, state: RequestState, inference: InferenceBackend) -> list[SessionAttention]:
    """Return the attention over the user's sessions, if a model that reads the user's history was used."""
    history_models = [
        spec.name
        for spec in MODEL_SPECS.values()
        if spec.extra_input == "history" and spec.name in result.ranking.contributions
    ]
    if history_models:
        with state.run_optional_stage(history_models[0]):
            deadline = time.monotonic() + state.timeout_seconds
            return inference.get_attended_sessions(
                state.bundle_info, result.search_context.context, result.selection.candidates, deadline
            )
    return []


def _build_top_hit_prompt(result: RankingResult, style: PromptStyle) -> str:
    ranked_documents = result.list_ranked_documents()
    top_document = ranked_documents[0].document if ranked_documents else Document("", "")
    prefix, suffixes = build_ranking_prompts(result.search_context.context, [top_document], style)
    return prefix + suffixes[0]


def _explain_candidates(result: RankingResult) -> dict[str, HitExplanation]:
    """Return the explanation of each candidate, by document id."""
    source_ranks_by_id: dict[str, dict[str, int]] = {}
    for source, doc_ids in result.selection.doc_ids_by_source.items():
        for rank, doc_id in enumerate(doc_ids, start=1):
            source_ranks_by_id.setdefault(doc_id, {})[source] = rank

    ranking = result.ranking
    explanations_by_id = {}
    for first_stage_rank, candidate_index in enumerate(argsort_descending(ranking.first_stage_scores), start=1):
        doc_id = result.selection.candidates[candidate_index].document.id
        explanations_by_id[doc_id] = HitExplanation(
            sources=source_ranks_by_id.get(doc_id, {}),
            first_stage_rank=first_stage_rank,
            contributions={name: float(scores[candidate_index]) for name, scores in ranking.contributions.items()},
        )
    return explanations_by_id
