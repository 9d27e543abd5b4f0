"""The `hrnn` ranker: a general score from the features, plus a personal score from the user's encoded history."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trailrank.core.context import Context
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.embeddings.documents import FACET_CODES
from trailrank.models.features.names import FEATURE_NAMES
from trailrank.models.hrnn import history
from trailrank.models.hrnn.encoders import FlatEncoder, HierarchicalEncoder, MeanEncoder, UserEncoding
from trailrank.models.inputs import EMBEDDING_ROW_COLUMN, FACET_COLUMNS, ID_HASH_COLUMN, LabeledInput, ModelInput
from trailrank.models.lifecycle import FirstStageJob, ModelSource, TrainingResult
from trailrank.models.neural_ranker import NeuralRanker, build_input_indices
from trailrank.models.neural_training import train_neural_ranker
from trailrank.models.protocol import SessionAttention

WIDTH = 64
EVENT_ATTRIBUTE_WIDTH = 16
HIDDEN_WIDTH = 128
DROPOUT = 0.1
MAX_ID_EMBEDDINGS = 4096
"""The most clicked documents each get an id embedding. All others share one more."""
MIN_CLICKS_FOR_ID_EMBEDDING = 5
NEGATIVE_COUNT = 32
NORMALIZATION_SAMPLE_SIZE = 2000
ENCODER_CLASSES = {"hrnn": HierarchicalEncoder, "hrnn-flat": FlatEncoder, "hrnn-mean": MeanEncoder, "hrnn-none": None}

_POPULARITY_COLUMN = FEATURE_NAMES.index("popularity")
_UNUSED_ID_HASH = 2**31 - 1


class HrnnRanker(NeuralRanker):
    STORED_NAMES: ClassVar[Mapping[str, str]] = {
        "frequent_id_hashes": "frequent_ids",
        "feature_means": "centre",
        "feature_deviations": "spread",
        "query_projection": "query",
        "document_projection": "document",
        "id_embeddings": "ids",
        "facet_embeddings": "facets",
        "type_embeddings": "types",
        "gap_embeddings": "gaps",
        "position_embeddings": "positions",
        "hidden_layer": "hidden",
        "general_scorer": "general",
        "personal_scorer": "personal",
        "event_gru": "within",
        "session_gru": "across",
        "type_log_weights": "type_weights",
        "age_embeddings": "ages",
        "attention_scorer": "relevance",
        "projection": "project",
    }

    frequent_id_hashes: Tensor
    """The sorted hashes of the documents that have their own id embedding, padded with `_UNUSED_ID_HASH`."""
    feature_means: Tensor
    feature_deviations: Tensor

    def __init__(self, embeddings: EmbeddingCache, model_name: str = "hrnn") -> None:
        """`model_name` selects the history encoder from `ENCODER_CLASSES`."""
        super().__init__(embeddings)
        id_hashes = torch.full((MAX_ID_EMBEDDINGS + 1,), _UNUSED_ID_HASH, dtype=torch.int32)
        self.register_buffer("frequent_id_hashes", id_hashes)
        self.register_buffer("feature_means", torch.zeros(len(FEATURE_NAMES)))
        self.register_buffer("feature_deviations", torch.ones(len(FEATURE_NAMES)))
        self.query_projection = nn.Linear(embeddings.encoder.dimension, WIDTH)
        self.document_projection = nn.Linear(embeddings.encoder.dimension, WIDTH)
        self.id_embeddings = _create_embedding_table(MAX_ID_EMBEDDINGS + 1, WIDTH)
        self.facet_embeddings = _create_embedding_table(FACET_CODES, WIDTH)
        self.type_embeddings = _create_embedding_table(len(history.INTERACTION_TYPES), EVENT_ATTRIBUTE_WIDTH)
        self.gap_embeddings = _create_embedding_table(history.DURATION_BUCKET_COUNT, EVENT_ATTRIBUTE_WIDTH)
        self.position_embeddings = _create_embedding_table(history.MAX_POSITION + 1, EVENT_ATTRIBUTE_WIDTH)
        encoder_class = ENCODER_CLASSES[model_name]
        self.encoder = encoder_class(2 * WIDTH + EVENT_ATTRIBUTE_WIDTH, WIDTH) if encoder_class else None
        self.dropout = nn.Dropout(DROPOUT)
        self.hidden_layer = nn.Sequential(nn.Linear(len(FEATURE_NAMES) + WIDTH, HIDDEN_WIDTH), nn.GELU())
        self.general_scorer = _create_scoring_head(HIDDEN_WIDTH)
        self.personal_scorer = _create_scoring_head(HIDDEN_WIDTH + WIDTH)

    def forward(self, inputs: Sequence[ModelInput]) -> Tensor:
        input_indices = self.to_tensor(build_input_indices(inputs))
        queries = self._embed_queries(np.array([model_input.query_row for model_input in inputs]))
        documents = self._embed_documents(np.concatenate([model_input.candidates for model_input in inputs]))
        features = self.to_tensor(np.concatenate([model_input.features for model_input in inputs])).float()
        features = (features - self.feature_means) / self.feature_deviations
        query_match = self.dropout(documents * queries.index_select(0, input_indices))
        hidden = self.hidden_layer(torch.cat([features, query_match], dim=1))
        general_scores = self.general_scorer(hidden)[:, 0]

        has_history = np.array([model_input.history is not None for model_input in inputs])
        if self.encoder is None or not has_history.any():
            return general_scores
        history_indices = self.to_tensor(np.flatnonzero(has_history))
        encoding = self._encode_users(inputs, queries[history_indices])
        users = torch.zeros_like(queries).index_copy(0, history_indices, encoding.vectors)
        user_match = self.dropout(documents * users.index_select(0, input_indices))
        personal_scores = self.personal_scorer(torch.cat([hidden, user_match], dim=1))[:, 0]
        return general_scores + torch.where(self.to_tensor(has_history)[input_indices], personal_scores, 0)

    @torch.inference_mode()
    def get_attended_sessions(self, context: Context, model_input: ModelInput) -> list[SessionAttention]:
        """Return the user's sessions, earliest first, each with its attention weight for this query."""
        if model_input.history is None or not isinstance(self.encoder, HierarchicalEncoder):
            return []
        encoding = self._encode_users([model_input], self._embed_queries(np.array([model_input.query_row])))
        assert encoding.session_attention is not None
        weights = encoding.session_attention[0].tolist()
        return [
            SessionAttention(events[0].session_id, weight, list(dict.fromkeys(event.query for event in events)))
            for events, weight in zip(history.group_sessions(context), weights, strict=True)
        ]

    def fit_statistics(self, training: Sequence[LabeledInput]) -> None:
        """Choose the documents that get an id embedding, and estimate the features' means and deviations."""
        clicked_hashes = [labeled.model_input.candidates[labeled.is_clicked, ID_HASH_COLUMN] for labeled in training]
        id_hashes, click_counts = np.unique(np.concatenate(clicked_hashes), return_counts=True)
        top_indices = np.argsort(-click_counts, kind="stable")[:MAX_ID_EMBEDDINGS]
        top_indices = top_indices[click_counts[top_indices] >= MIN_CLICKS_FOR_ID_EMBEDDING]
        self.frequent_id_hashes[: len(top_indices)] = self.to_tensor(np.sort(id_hashes[top_indices]))

        sample = training[:: 1 + len(training) // NORMALIZATION_SAMPLE_SIZE]
        features = self.to_tensor(np.concatenate([labeled.model_input.features for labeled in sample])).float()
        self.feature_means = features.mean(dim=0)
        self.feature_deviations = features.std(dim=0).clamp(min=0.1)

    def sample_candidates(self, labeled: LabeledInput, rng: Random) -> tuple[LabeledInput, NDArray[np.float32]]:
        """Keep the clicks and `NEGATIVE_COUNT` negatives: half the most popular, and half sampled from the rest."""
        by_popularity = np.argsort(-labeled.model_input.features[:, _POPULARITY_COLUMN], kind="stable")
        negatives = by_popularity[~labeled.is_clicked[by_popularity]]
        popular, remaining = np.split(negatives, [NEGATIVE_COUNT // 2])
        sampled = rng.sample(remaining.tolist(), min(len(remaining), NEGATIVE_COUNT // 2))
        indices = np.array([*sampled, *popular, *np.flatnonzero(labeled.is_clicked)])
        represented_counts = np.ones(len(indices), dtype=np.float32)
        if sampled:
            represented_counts[: len(sampled)] = len(remaining) / len(sampled)
        return labeled.select_candidates(indices), np.log(represented_counts)

    def embed_events(self, events: np.ndarray) -> Tensor:
        """Return a vector for each row of `EncodedHistory.events`."""
        codes = self.to_tensor(events)
        attributes = (
            self.type_embeddings(codes[:, history.TYPE_COLUMN])
            + self.gap_embeddings(codes[:, history.GAP_COLUMN])
            + self.position_embeddings(codes[:, history.POSITION_COLUMN])
        )
        documents = self._embed_documents(events[:, history.DOCUMENT_COLUMNS])
        queries = self._embed_queries(events[:, history.QUERY_COLUMN])
        return self.dropout(torch.cat([documents, queries, attributes], dim=1))

    def _encode_users(self, inputs: Sequence[ModelInput], queries: Tensor) -> UserEncoding:
        """Encode the `inputs` that have a history. `queries` has a row for each of those."""
        assert self.encoder is not None
        histories = [model_input.history for model_input in inputs if model_input.history is not None]
        return self.encoder(histories, self.embed_events, queries)

    def _embed_queries(self, rows: np.ndarray) -> Tensor:
        return self.query_projection(self.get_query_embeddings(rows))

    def _embed_documents(self, codes: np.ndarray) -> Tensor:
        """Return the sum of each document's projected text embedding, id embedding and facet embeddings."""
        id_hashes = self.to_tensor(codes[:, ID_HASH_COLUMN].copy())
        indices = torch.searchsorted(self.frequent_id_hashes, id_hashes)
        id_rows = torch.where(self.frequent_id_hashes[indices] == id_hashes, indices, MAX_ID_EMBEDDINGS)
        texts = self.document_projection(self.get_document_embeddings(codes[:, EMBEDDING_ROW_COLUMN]))
        documents = texts + self.id_embeddings(id_rows)
        if not codes[:, FACET_COLUMNS].any():
            return documents
        facet_codes = self.to_tensor(codes[:, FACET_COLUMNS])
        has_facet = (facet_codes > 0)[..., None]
        return documents + torch.where(has_facet, self.facet_embeddings(facet_codes), 0).sum(dim=1)


def _create_embedding_table(row_count: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(row_count, width).uniform_(-0.03, 0.03), freeze=False)


def _create_scoring_head(input_width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_width, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1, bias=False))


def load_scorer(source: ModelSource) -> HrnnRanker:
    weights_path = source.require_weights_path()
    return HrnnRanker(source.require_embeddings(), source.name).load(weights_path)


def train_model(job: FirstStageJob) -> TrainingResult:
    train_neural_ranker(lambda: HrnnRanker(job.embeddings, job.name), job)
    return TrainingResult()
