"""Assembles the groups of features into the matrix that LambdaMART and the hierarchical RNN read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trailrank.core.context import Candidate, Context
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.features.candidate_list import CandidateList
from trailrank.models.features.click_features import compute_click_features, compute_recency_features
from trailrank.models.features.names import BASE_FEATURE_NAMES, GAP_FEATURE_NAMES
from trailrank.models.features.past_query_features import compute_past_query_features
from trailrank.models.features.string_similarity import StringSimilarity
from trailrank.models.features.text_features import compute_text_features
from trailrank.models.features.user_features import (
    compute_history_features,
    compute_repeat_features,
    compute_session_features,
)

_GAP_FEATURE_INDICES = [BASE_FEATURE_NAMES.index(name) for name in GAP_FEATURE_NAMES]


def extract_features(
    context: Context,
    candidates: Sequence[Candidate],
    document_embeddings: NDArray[np.float32],
    embeddings: EmbeddingCache,
    similarity: StringSimilarity,
) -> NDArray[np.float16]:
    """Return a row for each candidate, with a column for each of `FEATURE_NAMES`.

    `document_embeddings` has one row per candidate. A candidate that is listed twice gets the same row twice.
    """
    index_by_id = {candidate.document.id: index for index, candidate in enumerate(candidates)}
    distinct_indices = list(index_by_id.values())
    distinct_candidates = [candidates[index] for index in distinct_indices]
    candidate_list = CandidateList(context, distinct_candidates, document_embeddings[distinct_indices], embeddings)
    rows = [candidate_list.index_by_id[candidate.document.id] for candidate in candidates]
    return _compute_feature_matrix(candidate_list, similarity)[rows]


def _compute_feature_matrix(candidate_list: CandidateList, similarity: StringSimilarity) -> NDArray[np.float16]:
    columns = {
        **compute_click_features(candidate_list),
        **compute_recency_features(candidate_list),
        **compute_repeat_features(candidate_list),
        **compute_text_features(candidate_list, similarity),
        **compute_past_query_features(candidate_list, similarity),
        **compute_session_features(candidate_list),
        **compute_history_features(candidate_list),
    }
    base_features = np.empty((len(BASE_FEATURE_NAMES), len(candidate_list)), dtype=np.float32)
    for index, name in enumerate(BASE_FEATURE_NAMES):
        base_features[index] = columns[name]
    compared_features = base_features[_GAP_FEATURE_INDICES]
    gap_features = compared_features - compared_features.max(axis=1, keepdims=True)
    return np.concatenate([base_features, gap_features]).T.astype(np.float16, order="C")
