"""HEXA's two input graphs: the query's neighborhood in the global graph, and the current session."""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trailrank.core.context import MAX_SESSION_TURNS, Candidate, Context, Counts, compute_similarity_weight
from trailrank.models.embeddings.cache import EmbeddingCache

QUERY = 0
DOCUMENT = 1
NODE_TYPE_COUNT = 2

MAX_NEIGHBORS = 3
"""For each relation at each of the two hops. The top ones by weight are taken, where the paper samples at random."""
MAX_RELATED_QUERIES = 6
"""For each kind of related query."""

NodeKey = tuple[int, str]
"""A node type, with the query's text or the document's id."""


class Relation(IntEnum):
    """What an edge's source is to its target. The values index trained weights."""

    CLICKED = 0
    CLICKED_FOR = 1
    NEXT_QUERY = 2
    PREVIOUS_QUERY = 3
    NEXT_DOCUMENT = 4
    PREVIOUS_DOCUMENT = 5
    CO_CLICKED = 6
    SIMILAR_QUERY = 7
    CLICKED_BY_USER = 8


class EncodedGraph(NamedTuple):
    """A graph whose node 0 is the current query. The arrays are compact, because training keeps one for each search."""

    nodes: NDArray[np.int32]
    """Shape [nodes, 2]: the node's type, and its row in the embedding index of that type."""
    edges: NDArray[np.int32]
    """Shape [edges, 3]: the source node, the target node and the relation."""
    log_weights: NDArray[np.float32]


class HexaGraphs(NamedTuple):
    query: EncodedGraph
    session: EncodedGraph
    clicked_nodes: NDArray[np.int32]
    """The indices of the session graph's documents, latest first."""


_RELATION_BY_KIND = {"near": Relation.SIMILAR_QUERY, "next": Relation.NEXT_QUERY, "previous": Relation.PREVIOUS_QUERY}


def build_graphs(context: Context, candidates: Sequence[Candidate], embeddings: EmbeddingCache) -> HexaGraphs:
    query_graph = _build_query_graph(context, candidates)
    session_graph, clicked_nodes = _build_session_graph(context)
    return HexaGraphs(
        query_graph.encode(embeddings), session_graph.encode(embeddings), np.array(clicked_nodes, np.int32)
    )


def _build_query_graph(context: Context, candidates: Sequence[Candidate]) -> _GraphBuilder:
    root = (QUERY, context.query)
    graph = _GraphBuilder(root)
    clicked_ids = graph.add_top_neighbors(root, Relation.CLICKED, DOCUMENT, context.query_clicks)
    clicked_ids += graph.add_top_neighbors(root, Relation.CLICKED_BY_USER, DOCUMENT, context.user_query_clicks)
    stats_by_id = {candidate.document.id: candidate.click_stats for candidate in candidates}
    for doc_id in clicked_ids:
        if doc_id in stats_by_id:
            graph.add_top_neighbors((DOCUMENT, doc_id), Relation.CLICKED_FOR, QUERY, stats_by_id[doc_id].top_queries)
            graph.add_top_neighbors((DOCUMENT, doc_id), Relation.CO_CLICKED, DOCUMENT, stats_by_id[doc_id].co_clicks)

    for kind, relation in _RELATION_BY_KIND.items():
        related_queries = [related for related in context.related if related.kind == kind]
        for related in related_queries[:MAX_RELATED_QUERIES]:
            node = (QUERY, related.text)
            weight = compute_similarity_weight(related.weight) if kind == "near" else related.weight
            graph.add_edge(node, root, relation, math.log(weight))
            graph.add_top_neighbors(node, Relation.CLICKED, DOCUMENT, related.clicks)
            graph.add_top_neighbors(node, Relation.CLICKED_BY_USER, DOCUMENT, related.user_query_clicks)
    return graph


def _build_session_graph(context: Context) -> tuple[_GraphBuilder, list[int]]:
    """Connect the latest queries, and the first click of each, to every later node of the same type.

    Also returns the indices of the documents, latest first. A session without clicks has no edges.
    """
    graph = _GraphBuilder((QUERY, context.query))
    turns = context.turns[1 - MAX_SESSION_TURNS :]
    clicks = [((QUERY, turn.query), (DOCUMENT, turn.clicks[0].id)) for turn in turns if turn.clicks]
    if not clicks:
        return graph, []
    queries = [(QUERY, turn.query) for turn in turns] + [(QUERY, context.query)]
    documents = [document for _, document in clicks]
    graph.add_edge_pairs(clicks, Relation.CLICKED, Relation.CLICKED_FOR)
    graph.add_edge_pairs(combinations(queries, 2), Relation.NEXT_QUERY, Relation.PREVIOUS_QUERY)
    graph.add_edge_pairs(combinations(documents, 2), Relation.NEXT_DOCUMENT, Relation.PREVIOUS_DOCUMENT)
    return graph, [graph.add_node(document) for document in dict.fromkeys(reversed(documents))]


class _GraphBuilder:
    """Collects nodes and edges. A repeated node or edge is stored once, and self-loops are dropped."""

    def __init__(self, root: NodeKey) -> None:
        self._node_indices = {root: 0}
        self._log_weights: dict[tuple[int, int, int], float] = {}

    def add_node(self, node: NodeKey) -> int:
        """Return the index of `node`, adding it if it is new."""
        return self._node_indices.setdefault(node, len(self._node_indices))

    def add_edge(self, source: NodeKey, target: NodeKey, relation: Relation, log_weight: float = 0.0) -> None:
        if source != target:
            self._log_weights[self.add_node(source), self.add_node(target), relation.value] = log_weight

    def add_edge_pairs(
        self, pairs: Iterable[tuple[NodeKey, NodeKey]], later_relation: Relation, earlier_relation: Relation
    ) -> None:
        """Connect each pair of an earlier and a later node in both directions."""
        for earlier, later in pairs:
            self.add_edge(later, earlier, later_relation)
            self.add_edge(earlier, later, earlier_relation)

    def add_top_neighbors(self, target: NodeKey, relation: Relation, neighbor_type: int, counts: Counts) -> list[str]:
        """Add an edge to `target` from each of the first keys of `counts`, and return those keys."""
        neighbors = list(islice(counts, MAX_NEIGHBORS))
        for neighbor in neighbors:
            self.add_edge((neighbor_type, neighbor), target, relation, math.log(counts[neighbor]))
        return neighbors

    def encode(self, embeddings: EmbeddingCache) -> EncodedGraph:
        node_types = np.array([node_type for node_type, _ in self._node_indices], dtype=np.int32)
        queries = [query for node_type, query in self._node_indices if node_type == QUERY]
        doc_ids = [doc_id for node_type, doc_id in self._node_indices if node_type == DOCUMENT]
        embedding_rows = np.empty_like(node_types)
        embedding_rows[node_types == QUERY] = embeddings.queries.get_rows(queries)
        embedding_rows[node_types == DOCUMENT] = embeddings.documents.get_codes_by_id(doc_ids)[:, 0]
        return EncodedGraph(
            nodes=np.stack([node_types, embedding_rows], axis=1),
            edges=np.array(list(self._log_weights), dtype=np.int32).reshape(-1, 3),
            log_weights=np.array(list(self._log_weights.values()), dtype=np.float32),
        )
