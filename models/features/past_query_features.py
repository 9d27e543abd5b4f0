"""Features from the similarity between the query and the past queries that each candidate was clicked for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trailrank.core.timestamps import DAY_MS
from trailrank.models.features.candidate_list import CandidateList, FeatureColumns
from trailrank.models.features.string_similarity import StringSimilarity

HISTORY_HALF_WEIGHT_AGE_MS = 7 * DAY_MS
# How fast a past query's weight falls as each similarity to the current query falls from 1.
COSINE_DECAY = 6
STRING_SIMILARITY_DECAY = 4
EPSILON = 1e-6


class QueryClick(NamedTuple):
    """A past query, a candidate that was clicked for it, and the weight of those clicks."""

    query: str
    candidate_index: int
    weight: float


def compute_past_query_features(candidates: CandidateList, similarity: StringSimilarity) -> FeatureColumns:
    clicks_by_source = _collect_query_clicks(candidates)
    queries = list(dict.fromkeys(click.query for clicks in clicks_by_source.values() for click in clicks))
    index_by_query = {query: index for index, query in enumerate(queries)}
    query_embeddings = candidates.embed_queries(queries)
    query_cosines = query_embeddings @ candidates.query_embedding
    query_similarities = similarity.compute_similarities(candidates.context.query, queries)

    columns: FeatureColumns = {}
    for source, clicks in clicks_by_source.items():
        query_indices = np.array([index_by_query[click.query] for click in clicks], dtype=np.intp)
        candidate_indices = np.array([click.candidate_index for click in clicks], dtype=np.intp)
        cosines = query_cosines[query_indices]
        similarities = query_similarities[query_indices]
        decay = np.exp(COSINE_DECAY * (cosines - 1) + STRING_SIMILARITY_DECAY * (similarities - 1))
        scores = np.bincount(candidate_indices, np.array([click.weight for click in clicks]) * decay, len(candidates))
        columns[f"{source}_max_cosine"] = _scatter_max(cosines, candidate_indices, len(candidates))
        columns[f"{source}_max_string_similarity"] = _scatter_max(similarities, candidate_indices, len(candidates))
        columns[f"{source}_count"] = np.log1p(np.bincount(candidate_indices, minlength=len(candidates)))
        columns[f"{source}_score"] = np.log(scores + 1e-4)
        columns[f"{source}_score_fraction"] = scores / (scores.sum() + 0.02)

    top_clicks = clicks_by_source["top_queries"]
    is_top_query = np.zeros((len(candidates), len(queries)), dtype=np.float32)
    is_top_query[
        [click.candidate_index for click in top_clicks], [index_by_query[click.query] for click in top_clicks]
    ] = 1
    return columns | _compute_centroid_features(candidates, is_top_query, query_embeddings)


def _collect_query_clicks(candidates: CandidateList) -> dict[str, list[QueryClick]]:
    context = candidates.context
    index_by_id = candidates.index_by_id
    similar_queries = [related for related in context.related if related.kind == "near"]

    def select_candidate_clicks(clicks: Iterable[tuple[str, str, float]]) -> list[QueryClick]:
        return [
            QueryClick(query, index_by_id[doc_id], weight) for query, doc_id, weight in clicks if doc_id in index_by_id
        ]

    return {
        "top_queries": [
            QueryClick(query, index, count / candidate.click_stats.click_count)
            for index, candidate in enumerate(candidates.candidates)
            for query, count in candidate.click_stats.top_queries.items()
        ],
        "similar_queries": select_candidate_clicks(
            (similar.text, doc_id, count) for similar in similar_queries for doc_id, count in similar.clicks.items()
        ),
        "similar_user_queries": select_candidate_clicks(
            (similar.text, doc_id, count)
            for similar in similar_queries
            for doc_id, count in similar.user_query_clicks.items()
        ),
        "history": select_candidate_clicks(
            (event.query, event.doc_id, 1 / (1 + abs(context.time - event.time) / HISTORY_HALF_WEIGHT_AGE_MS))
            for event in context.history
        ),
    }


def _compute_centroid_features(
    candidates: CandidateList, is_top_query: NDArray[np.float32], query_embeddings: NDArray[np.float32]
) -> FeatureColumns:
    """Represent each candidate by the centroid of its top queries. `is_top_query` is [candidates, queries]."""
    sums = is_top_query @ query_embeddings
    norms = np.linalg.norm(sums, axis=1)
    sums_with_title = sums + candidates.document_embeddings
    norms_with_title = np.linalg.norm(sums_with_title, axis=1)
    return {
        "query_centroid_cosine": sums @ candidates.query_embedding / (norms + EPSILON),
        "query_title_centroid_cosine": sums_with_title @ candidates.query_embedding / (norms_with_title + EPSILON),
        "query_centroid_session_cosine": sums @ _embed_session_intent(candidates) / (norms + EPSILON),
        "query_centroid_coherence": norms / (is_top_query.sum(axis=1) + EPSILON),
    }


def _embed_session_intent(candidates: CandidateList) -> NDArray[np.float32]:
    """Return a unit vector between the query and the session's earlier queries, weighted by their cosine to it."""
    context = candidates.context
    earlier_embeddings = candidates.embed_queries([turn.query for turn in context.turns if turn.query != context.query])
    session_embedding = (earlier_embeddings @ candidates.query_embedding).clip(0) @ earlier_embeddings
    intent = candidates.query_embedding + session_embedding / (np.linalg.norm(session_embedding) + EPSILON)
    return intent / (np.linalg.norm(intent) + EPSILON)


def _scatter_max(values: NDArray[np.float32], indices: NDArray[np.intp], size: int) -> NDArray[np.float32]:
    """Return, for each index below `size`, the largest of its `values`, and at least 0."""
    maxima = np.zeros(size, dtype=np.float32)
    np.maximum.at(maxima, indices, values)
    return maxima
