"""One search's candidates, with the lookups that every group of features needs."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trailrank.core.context import Candidate, Context
from trailrank.core.timestamps import DAY_MS
from trailrank.models.embeddings.cache import EmbeddingCache

MAX_EMBEDDED_QUERIES = 8
"""The most past queries that one lookup embeds. Any others that the cache lacks get a zero vector."""

NEVER_MS = 1000 * DAY_MS
"""The age of an event that has not happened."""

FeatureColumns = dict[str, ArrayLike]
"""For each feature name, one value per candidate, or a single value for all of them."""


class CandidateList:
    def __init__(
        self,
        context: Context,
        candidates: Sequence[Candidate],
        document_embeddings: NDArray[np.float32],
        embeddings: EmbeddingCache,
    ) -> None:
        """`candidates` have distinct ids, and `document_embeddings` has one row for each."""
        self.context = context
        self.candidates = candidates
        self.document_embeddings = document_embeddings
        self.embeddings = embeddings
        self.index_by_id = {candidate.document.id: index for index, candidate in enumerate(candidates)}
        (self.query_embedding,) = self.embed_queries([context.query])

    def __len__(self) -> int:
        return len(self.candidates)

    def embed_queries(self, queries: Sequence[str]) -> NDArray[np.float32]:
        rows = self.embeddings.queries.get_rows(queries, MAX_EMBEDDED_QUERIES)
        return self.embeddings.queries.index[rows]

    def build_column(self, values_by_id: Mapping[str, float], default: float = 0) -> NDArray[np.float64]:
        """Return each candidate's entry of `values_by_id`, or `default` if it has none."""
        column = np.full(len(self.candidates), default, dtype=np.float64)
        for doc_id, value in values_by_id.items():
            index = self.index_by_id.get(doc_id)
            if index is not None:
                column[index] = value
        return column


def compute_log_seconds(duration_ms: ArrayLike) -> NDArray[np.float64]:
    return np.log1p(np.asarray(duration_ms) / 1000)
