import torch

from trailrank.models.hexa.geometric import Data
from trailrank.models.hexa.hgt_layer import GraphTransformerLayer

WIDTH = 12
HEAD_COUNT = 3
NODES_PER_TYPE = 7
EDGES_PER_RELATION = 9
NODE_TYPES = ["0", "1"]
EDGE_TYPES = [("0", "a", "1"), ("1", "b", "0"), ("0", "c", "0"), ("1", "d", "1")]


@torch.no_grad()
def build_reference_layer(layer):
    """Return an `HGTConv` with the weights of `layer`."""
    # torch-geometric can be imported only after `models.hexa.geometric` has been.
    from torch_geometric.nn import HGTConv

    reference = HGTConv(WIDTH, WIDTH, (NODE_TYPES, EDGE_TYPES), HEAD_COUNT)
    for type_index, node_type in enumerate(NODE_TYPES):
        input_linear = reference.kqv_lin.lins[node_type]
        queries, keys, values = layer.input_projection.weight[type_index].T.chunk(3)
        input_linear.weight.copy_(torch.cat([keys, queries, values]))
        queries, keys, values = layer.input_projection.bias[type_index].chunk(3)
        input_linear.bias.copy_(torch.cat([keys, queries, values]))
        reference.out_lin.lins[node_type].weight.copy_(layer.output_projection.weight[type_index].T)
        reference.out_lin.lins[node_type].bias.copy_(layer.output_projection.bias[type_index])
        reference.skip[node_type].copy_(layer.skip_gates[type_index])

    relation_maps = layer.relation_maps.unflatten(2, (len(EDGE_TYPES), -1)).transpose(1, 2).flatten(0, 1)
    key_maps, value_maps = relation_maps.chunk(2)
    reference.k_rel.weight.copy_(key_maps)
    reference.v_rel.weight.copy_(value_maps)
    for relation, edge_type in enumerate(EDGE_TYPES):
        reference.p_rel["__".join(edge_type)].copy_(layer.relation_priors[relation])
    return reference


def build_homogeneous_graph(edges_by_type):
    """Return the same graph with the nodes of both types in one index range, and no edge weights."""
    edge_indices = []
    for (source_type, _, target_type), edges in edges_by_type.items():
        offsets = NODES_PER_TYPE * torch.tensor([[int(source_type)], [int(target_type)]])
        edge_indices.append(edges + offsets)
    return Data(
        node_type=torch.arange(len(NODE_TYPES)).repeat_interleave(NODES_PER_TYPE),
        edge_index=torch.cat(edge_indices, dim=1),
        edge_type=torch.arange(len(EDGE_TYPES)).repeat_interleave(EDGES_PER_RELATION),
        edge_log_weight=torch.zeros(len(EDGE_TYPES) * EDGES_PER_RELATION),
    )


def test_attention_equals_hgt_conv():
    torch.manual_seed(0)
    layer = GraphTransformerLayer(WIDTH, HEAD_COUNT, len(EDGE_TYPES), dropout=0)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    nodes = torch.randn(len(NODE_TYPES) * NODES_PER_TYPE, WIDTH)
    # The last node of each type has no edges.
    edges_by_type = {edge_type: torch.randint(NODES_PER_TYPE - 1, (2, EDGES_PER_RELATION)) for edge_type in EDGE_TYPES}

    expected = build_reference_layer(layer)(dict(zip(NODE_TYPES, nodes.chunk(2), strict=True)), edges_by_type)
    actual = layer.attend_to_neighbors(nodes, build_homogeneous_graph(edges_by_type))
    torch.testing.assert_close(actual, torch.cat([expected[node_type] for node_type in NODE_TYPES]))
