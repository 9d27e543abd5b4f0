"""Builds a search's `ModelInput`, with the same code for training, evaluation and serving."""

from collections.abc import Collection, Iterable, Sequence
from zlib import crc32

from trailrank.core.context import Candidate, Context
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.features.extractor import extract_features
from trailrank.models.features.string_similarity import StringSimilarity
from trailrank.models.hexa.graphs import build_graphs
from trailrank.models.hrnn.history import encode_history
from trailrank.models.inputs import EMBEDDING_ROW_COLUMN, ModelInput
from trailrank.models.specs import MODEL_SPECS

MAX_EMBEDDED_CHARACTERS = 4000
"""The most text that one search embeds for candidates that are not in the embedding cache."""


class Featurizer:
    def __init__(self, embeddings: EmbeddingCache, common_words: Iterable[str]) -> None:
        """`common_words` are too frequent in the catalog's titles to count in string similarity."""
        self.embeddings = embeddings
        self._string_similarity = StringSimilarity(common_words)

    def build_input(
        self, context: Context, candidates: Sequence[Candidate], model_names: Collection[str]
    ) -> ModelInput:
        """Build one input that all of `model_names` can score. Optional fields that none of them reads are `None`."""
        embeddings = self.embeddings
        extra_inputs = {MODEL_SPECS[name].extra_input for name in model_names}
        documents = [candidate.document for candidate in candidates]
        codes = embeddings.documents.get_codes_by_content(documents, MAX_EMBEDDED_CHARACTERS)
        (query_row,) = embeddings.queries.get_rows([context.query], 1)
        candidate_embeddings = embeddings.documents.index[codes[:, EMBEDDING_ROW_COLUMN]]
        return ModelInput(
            query_row=int(query_row),
            query_hash=crc32(context.query.encode()),
            candidates=codes,
            features=extract_features(context, candidates, candidate_embeddings, embeddings, self._string_similarity),
            graphs=build_graphs(context, candidates, embeddings) if "graphs" in extra_inputs else None,
            history=encode_history(context, embeddings) if "history" in extra_inputs else None,
        )
