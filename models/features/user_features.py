"""Features from this visitor's own activity: the current session, and their recent interactions."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from trailrank.core.context import SessionTurn
from trailrank.models.features.candidate_list import NEVER_MS, CandidateList, FeatureColumns, compute_log_seconds
from trailrank.models.inputs import EMBEDDING_ROW_COLUMN

SMOOTHING = 0.1


def compute_repeat_features(candidates: CandidateList) -> FeatureColumns:
    """Describe what the user clicked when they issued this same query before."""
    context = candidates.context
    events = [event for event in context.history if event.query == context.query]
    click_counts = Counter(event.doc_id for event in events)
    repeat_count = len({event.time for event in events})
    last_doc_ids = [event.doc_id for event in events if event.time == events[-1].time]
    age_ms = abs(context.time - events[-1].time) if events else NEVER_MS
    return {
        "time_since_user_issued_query": compute_log_seconds(age_ms),
        "clicked_in_last_repeat": candidates.build_column({doc_id: 1 / len(last_doc_ids) for doc_id in last_doc_ids}),
        "clicks_per_repeat": candidates.build_column(click_counts) / (repeat_count + SMOOTHING),
        "repeat_click_diversity": len(click_counts) / (len(events) + SMOOTHING),
    }


def compute_session_features(candidates: CandidateList) -> FeatureColumns:
    context = candidates.context
    repeated_turns = [turn for turn in context.turns if turn.query == context.query]
    # Each sum is over at most one row, and gives a zero vector if there is none.
    previous_query = candidates.embed_queries([turn.query for turn in context.turns[-1:]]).sum(axis=0)
    last_click = _get_document_embeddings(candidates, context.session_clicks[:1]).sum(axis=0)
    return {
        "session_length": np.log1p(len(context.turns)),
        "query_repeats_in_session": np.log1p(len(repeated_turns)),
        "session_clicks": np.log1p(candidates.build_column(_count_clicks(context.turns))),
        "session_query_clicks": np.log1p(candidates.build_column(_count_clicks(repeated_turns))),
        "previous_query_cosine": previous_query @ candidates.query_embedding,
        "document_previous_query_cosine": candidates.document_embeddings @ previous_query,
        "last_click_cosine": candidates.document_embeddings @ last_click,
    }


def compute_history_features(candidates: CandidateList) -> FeatureColumns:
    context = candidates.context
    clicked_embeddings = _get_document_embeddings(candidates, list(context.user_clicks))
    age_ms_by_id = {event.doc_id: abs(context.time - event.time) for event in context.history}
    return {
        "max_user_click_cosine": (candidates.document_embeddings @ clicked_embeddings.T).max(axis=1, initial=0),
        "time_since_user_clicked_document": compute_log_seconds(candidates.build_column(age_ms_by_id, NEVER_MS)),
        "time_since_user_clicked": compute_log_seconds(min(age_ms_by_id.values(), default=NEVER_MS)),
        "user_click_diversity": len(age_ms_by_id) / max(len(context.history), 1),
    }


def _count_clicks(turns: Iterable[SessionTurn]) -> Counter[str]:
    return Counter(document.id for turn in turns for document in turn.clicks)


def _get_document_embeddings(candidates: CandidateList, doc_ids: Sequence[str]) -> NDArray[np.float32]:
    documents = candidates.embeddings.documents
    return documents.index[documents.get_codes_by_id(doc_ids)[:, EMBEDDING_ROW_COLUMN]]
