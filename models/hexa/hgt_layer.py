"""A heterogeneous graph transformer layer (Hu et al., WWW 2020), with HEXA's edge weights and feed-forward block.

torch-geometric's `HGTConv` takes no edge weights, and loops over the relations in Python, which dominates the time on
graphs this small. This layer handles all relations in one product. The tests hold its attention equal to `HGTConv`.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trailrank.models.hexa.geometric import Data, HeteroLinear, MessagePassing, softmax
from trailrank.models.hexa.graphs import NODE_TYPE_COUNT


class GraphTransformerLayer(MessagePassing):
    """Its `graph` argument has `node_type`, `edge_index`, `edge_type` and `edge_log_weight`."""

    def __init__(self, width: int, head_count: int, relation_count: int, dropout: float) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.head_count = head_count
        self.head_size = width // head_count
        self.relation_count = relation_count
        self.dropout = nn.Dropout(dropout)
        self.input_projection = HeteroLinear(width, 3 * width, NODE_TYPE_COUNT)
        self.output_projection = HeteroLinear(width, width, NODE_TYPE_COUNT)

        # For each head and relation, a linear map of the keys; then the same for the values.
        relation_maps = torch.empty(2 * head_count, self.head_size, relation_count * self.head_size)
        glorot_bound = (3 / self.head_size) ** 0.5
        self.relation_maps = nn.Parameter(relation_maps.uniform_(-glorot_bound, glorot_bound))
        self.relation_priors = nn.Parameter(torch.ones(relation_count, head_count))
        self.edge_weight_scales = nn.Parameter(torch.ones(relation_count, head_count))
        self.skip_gates = nn.Parameter(torch.ones(NODE_TYPE_COUNT, 1))

        # A layer norm with separate parameters for each node type.
        self.type_norm_weights = nn.Parameter(torch.ones(NODE_TYPE_COUNT, width))
        self.type_norm_biases = nn.Parameter(torch.zeros(NODE_TYPE_COUNT, width))
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor, graph: Data) -> Tensor:
        normalized = functional.layer_norm(self.attend_to_neighbors(nodes, graph), nodes.shape[1:])
        weights = self.type_norm_weights.index_select(0, graph.node_type)
        biases = self.type_norm_biases.index_select(0, graph.node_type)
        hidden = torch.addcmul(biases, normalized, weights)
        return self.norm(hidden + self.dropout(self.feed_forward(hidden)))

    def attend_to_neighbors(self, nodes: Tensor, graph: Data) -> Tensor:
        """Return each node's state, mixed through its skip gate with the messages of its incoming edges."""
        assert graph.edge_index is not None
        projected = self.input_projection(nodes, graph.node_type).view(len(nodes), 3 * self.head_count, self.head_size)
        queries, keys_and_values = projected.split([self.head_count, 2 * self.head_count], dim=1)

        # Map every node under every relation, and then select the row of each edge's source and relation.
        mapped = (keys_and_values.transpose(0, 1) @ self.relation_maps).view(2 * self.head_count, -1, self.head_size)
        edge_rows = graph.edge_index[0] * self.relation_count + graph.edge_type
        keys, values = mapped.index_select(1, edge_rows).transpose(0, 1).chunk(2, dim=1)

        messages = self.propagate(
            graph.edge_index,
            query=queries,
            key=keys,
            value=values,
            edge_type=graph.edge_type,
            log_weight=graph.edge_log_weight,
        )
        update = self.dropout(self.output_projection(functional.gelu(messages), graph.node_type))
        return torch.lerp(nodes, update, self.skip_gates.sigmoid().index_select(0, graph.node_type))

    def message(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, query_i: Tensor, key: Tensor, value: Tensor, edge_type: Tensor, log_weight: Tensor, index: Tensor
    ) -> Tensor:
        """Return each edge's value, weighted by its attention among the edges into its target `index`."""
        similarities = (query_i * key).sum(dim=-1) * self.head_size**-0.5
        priors = self.relation_priors.index_select(0, edge_type)
        weight_scales = self.edge_weight_scales.index_select(0, edge_type)
        attention = softmax(similarities * priors + log_weight[:, None] * weight_scales, index)
        return (value * attention[..., None]).flatten(1)
