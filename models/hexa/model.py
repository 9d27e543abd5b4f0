"""HEXA's graph branches: an intent vector from the query's graph and one from the session's score each candidate."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trailrank.core.context import MAX_SESSION_TURNS
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.hexa.geometric import Batch, Data, HeteroLinear
from trailrank.models.hexa.graphs import DOCUMENT, NODE_TYPE_COUNT, QUERY, EncodedGraph, HexaGraphs, Relation
from trailrank.models.hexa.hgt_layer import GraphTransformerLayer
from trailrank.models.inputs import EMBEDDING_ROW_COLUMN, ModelInput
from trailrank.models.lifecycle import FirstStageJob, ModelSource, TrainingResult
from trailrank.models.neural_ranker import NeuralRanker, build_input_indices, pad_sequences
from trailrank.models.neural_training import train_neural_ranker

WIDTH = 64
HEAD_COUNT = 4
DROPOUT = 0.1
TEXT_MATCH_TEMPERATURE = 50
"""Divides the dot product of the scaled query and document embeddings."""


class HexaRanker(NeuralRanker):
    STORED_NAMES: ClassVar[Mapping[str, str]] = {
        "node_projection": "embed",
        "first_layer": "first",
        "second_layer": "second",
        "recency_embeddings": "places",
        "recency_projection": "place",
        "click_attention": "interest",
        "branch_weights": "weights",
        "input_projection": "project",
        "output_projection": "out",
        "relation_maps": "relate",
        "relation_priors": "priority",
        "edge_weight_scales": "trust",
        "skip_gates": "skip",
        "type_norm_weights": "gain",
        "type_norm_biases": "shift",
    }

    def __init__(self, embeddings: EmbeddingCache) -> None:
        super().__init__(embeddings)
        self.node_projection = HeteroLinear(embeddings.encoder.dimension, WIDTH, NODE_TYPE_COUNT)
        self.first_layer = GraphTransformerLayer(WIDTH, HEAD_COUNT, len(Relation), DROPOUT)
        self.second_layer = GraphTransformerLayer(WIDTH, HEAD_COUNT, len(Relation), DROPOUT)
        self.recency_embeddings = nn.Parameter(0.1 * torch.randn(MAX_SESSION_TURNS, WIDTH))
        self.recency_projection = nn.Linear(2 * WIDTH, WIDTH)
        self.click_attention = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1, bias=False))
        # The weights of the query's intent, the session's intent and the query's text embedding.
        self.branch_weights = nn.Parameter(torch.ones(3))

    def forward(self, inputs: Sequence[ModelInput]) -> Tensor:
        graphs = [model_input.graphs for model_input in inputs if model_input.graphs is not None]
        query_intents = self._encode_query_graphs([graph.query for graph in graphs])
        session_intents = self._encode_session_graphs(graphs, query_intents)

        # Candidates do not pass through the graph. The intents are projected back to the documents' embedding space.
        query_weight, session_weight, text_weight = self.branch_weights
        intents = query_weight * query_intents + session_weight * session_intents
        search_vectors = intents @ self.node_projection.weight[DOCUMENT].T * WIDTH**-0.5
        queries = self.get_query_embeddings(np.array([model_input.query_row for model_input in inputs]))
        search_vectors = search_vectors + text_weight * queries / TEXT_MATCH_TEMPERATURE

        rows = np.concatenate([model_input.candidates[:, EMBEDDING_ROW_COLUMN] for model_input in inputs])
        input_indices = self.to_tensor(build_input_indices(inputs))
        return (self.get_document_embeddings(rows) * search_vectors.index_select(0, input_indices)).sum(dim=1)

    def convert_to_stored(self, key: str, tensor: Tensor) -> Tensor:
        """Give a `HeteroLinear`'s parameters the layout of one `nn.Linear` whose outputs are the types' in turn."""
        if not self._is_hetero_linear(key):
            return tensor
        return tensor.mT.flatten(0, 1) if key.endswith(".weight") else tensor.flatten()

    def convert_from_stored(self, key: str, tensor: Tensor) -> Tensor:
        if not self._is_hetero_linear(key):
            return tensor
        by_type = tensor.unflatten(0, (NODE_TYPE_COUNT, -1))
        return by_type.mT if key.endswith(".weight") else by_type

    def _is_hetero_linear(self, key: str) -> bool:
        module_path, _, _ = key.rpartition(".")
        return isinstance(self.get_submodule(module_path), HeteroLinear)

    def _encode_query_graphs(self, graphs: Sequence[EncodedGraph]) -> Tensor:
        """Return the final state of each graph's root, which is the current query."""
        nodes, batch = self._embed_graphs(graphs)
        nodes = self.second_layer(self.first_layer(nodes, batch), batch)
        return nodes[batch.ptr[:-1]]

    def _encode_session_graphs(self, graphs: Sequence[HexaGraphs], query_intents: Tensor) -> Tensor:
        """Return each search's session intent. For a session without clicks, that is its query intent."""
        indices = [index for index, graph in enumerate(graphs) if len(graph.clicked_nodes)]
        if not indices:
            return query_intents
        nodes, batch = self._embed_graphs([graphs[index].session for index in indices])
        # Both hops over the session share the first layer's weights.
        nodes = self.first_layer(self.first_layer(nodes, batch), batch)

        node_offsets = batch.ptr[:-1].tolist()
        clicked_nodes = [
            graphs[index].clicked_nodes + offset for index, offset in zip(indices, node_offsets, strict=True)
        ]
        documents = nodes[self.to_tensor(np.concatenate(clicked_nodes))]
        search_indices = self.to_tensor(np.array(indices))
        click_counts = [len(node_indices) for node_indices in clicked_nodes]
        intents = self._pool_clicks(documents, click_counts, query_intents[search_indices])
        return query_intents.index_copy(0, search_indices, intents)

    def _pool_clicks(self, documents: Tensor, click_counts: list[int], query_intents: Tensor) -> Tensor:
        """Average each session's clicked documents, with attention from the query's intent and the click's recency."""
        documents, mask = pad_sequences(documents, click_counts)
        recency = self.recency_embeddings[: documents.shape[1]].expand_as(documents)
        keys = self.recency_projection(torch.cat([documents, recency], dim=-1))
        logits = self.click_attention(torch.cat([query_intents[:, None].expand_as(keys), keys], dim=-1))
        attention = logits.masked_fill(~mask[..., None], -torch.inf).softmax(dim=1)
        return (attention * documents).sum(dim=1)

    def _embed_graphs(self, graphs: Sequence[EncodedGraph]) -> tuple[Tensor, Any]:
        """Return the initial state of every node, and the graphs as one `Batch`."""
        batch: Any = Batch.from_data_list([_convert_graph(graph) for graph in graphs])
        batch = batch.to(self.branch_weights.device)
        node_types, rows = np.concatenate([graph.nodes for graph in graphs]).T
        # Row 0 of each index is a zero vector, so the sum is each node's embedding from the index of its type.
        queries = self.get_query_embeddings(np.where(node_types == QUERY, rows, 0))
        documents = self.get_document_embeddings(np.where(node_types == DOCUMENT, rows, 0))
        return self.node_projection(queries + documents, batch.node_type), batch


def _convert_graph(graph: EncodedGraph) -> Data:
    edges = torch.from_numpy(graph.edges.T.astype(np.int64))
    return Data(
        node_type=torch.from_numpy(graph.nodes[:, 0].astype(np.int64)),
        edge_index=edges[:2],
        edge_type=edges[2],
        edge_log_weight=torch.from_numpy(graph.log_weights),
        num_nodes=len(graph.nodes),
    )


def load_scorer(source: ModelSource) -> HexaRanker:
    weights_path = source.require_weights_path()
    return HexaRanker(source.require_embeddings()).load(weights_path)


def train_model(job: FirstStageJob) -> TrainingResult:
    train_neural_ranker(lambda: HexaRanker(job.embeddings), job)
    return TrainingResult()
