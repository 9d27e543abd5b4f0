"""The edge weights of the replay graph, in bounded memory.

`BaseEdgeCounts` aggregates the days before the first replayed search as tables, which is far cheaper than processing
their events one by one. `IncrementalEdgeCounts` adds the later events to it.

A node's edges are addressed by an edge type, a node id and `reverse`, which is true if the node is their target.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from polars import col

from trailrank.core.context import Counts
from trailrank.cypher.dataframes import map_partitions
from trailrank.cypher.edge_types import ASKED, CHOSE, EDGE_TYPES, EdgeType
from trailrank.cypher.graph_rules import NEIGHBOR_SORT_COLUMNS, select_top_k
from trailrank.ingest.edge_derivation import EdgeDeriver

MAX_EDGES_PER_TYPE = 10_000_000
"""When a base table has more than twice this many rows, only this many edges with the highest weights are retained."""
MAX_CACHED_NODES = 2_000_000
"""Above this number of nodes, the least recently used one is evicted, and reverts to its base counts."""
MAX_NEIGHBORS_PER_NODE = 1000
"""Above this number of neighbors, a node drops the half with the lowest counts."""

ANY_SEARCH = ""
"""The source of every `ASKED` edge in the replay graph, which needs only their number per query."""

_EDGE_SCHEMA = {"source": pl.String, "target": pl.String, "weight": pl.Int64}


@dataclass(slots=True)
class NodeEdges:
    """The edges of one type and direction at one node."""

    weights: dict[str, int]
    """Weights by neighbor id, which may omit the neighbors with the lowest weights."""
    total_weight: int
    """The sum of all weights, including omitted ones."""
    top_neighbors: dict[str, int] = field(default_factory=dict)
    """The cached result of `get_top_neighbors`."""
    changed_weights: dict[str, int] | None = None
    """The weights that changed since `top_neighbors` was computed, or None if it must be computed from `weights`."""


class BaseEdgeCounts:
    """Edge weights that are aggregated in bulk. Every call of `add_days` must precede the first `get_edges`."""

    def __init__(self) -> None:
        self._edge_tables = {
            edge_type: pl.DataFrame(schema=_EDGE_SCHEMA)
            for edge_type in EDGE_TYPES
            if edge_type.is_counted or edge_type in (ASKED, CHOSE)
        }
        self._indexes: dict[tuple[EdgeType, bool], _AdjacencyIndex] = {}

    def add_days(self, deriver: EdgeDeriver, queries: Sequence[str]) -> None:
        """Add the edges of `deriver`, and one `ASKED` edge for each of `queries`.

        `deriver` must hold complete visitor-days, because an edge is counted once per visitor-day.
        """
        for edge_type, edges in self._edge_tables.items():
            new_edges = _count_queries(queries) if edge_type is ASKED else _derive_edges(deriver, edge_type)
            if new_edges.is_empty():
                continue
            all_edges = pl.concat([edges, new_edges])
            if len(all_edges) > 2 * MAX_EDGES_PER_TYPE:
                all_edges = _sum_duplicate_edges(all_edges).top_k(MAX_EDGES_PER_TYPE, by="weight")
            self._edge_tables[edge_type] = all_edges

    def get_edges(self, edge_type: EdgeType, node_id: str, *, reverse: bool, limit: int) -> NodeEdges:
        """Return the `limit` edges of a node with the highest weights, and the total weight of all its edges."""
        if self._edge_tables:
            self._build_indexes()
        index = self._indexes.get((edge_type, reverse))
        if index is None:
            return NodeEdges({}, 0)
        return index.get_edges(node_id, limit)

    def _build_indexes(self) -> None:
        # Each table is released once it is indexed, which bounds the peak memory.
        while self._edge_tables:
            edge_type, edges = self._edge_tables.popitem()
            if edges.is_empty():
                continue
            edges = _sum_duplicate_edges(edges)
            if edge_type.max_neighbors:
                self._indexes[edge_type, False] = _AdjacencyIndex(edges.rename({"source": "id", "target": "neighbor"}))
            if edge_type.max_reverse_neighbors or edge_type is ASKED:
                self._indexes[edge_type, True] = _AdjacencyIndex(edges.rename({"target": "id", "source": "neighbor"}))


class IncrementalEdgeCounts:
    """Edge counts that start from `base_counts` and are incremented one event at a time."""

    def __init__(self, base_counts: BaseEdgeCounts) -> None:
        self._base_counts = base_counts
        self._cached_nodes = OrderedDict[tuple[EdgeType, str, bool], NodeEdges]()

    def increment_count(self, edge_type: EdgeType, node_id: str, neighbor_id: str, *, reverse: bool = False) -> None:
        edges = self._get_edges(edge_type, node_id, reverse, cache_if_empty=True)
        count = edges.weights.get(neighbor_id, 0) + 1
        edges.weights[neighbor_id] = count
        edges.total_weight += 1
        if edges.changed_weights is not None:
            edges.changed_weights[neighbor_id] = count
        if len(edges.weights) > MAX_NEIGHBORS_PER_NODE:
            edges.weights = select_top_k(edges.weights, MAX_NEIGHBORS_PER_NODE // 2)
            edges.changed_weights = None

    def get_top_neighbors(self, edge_type: EdgeType, node_id: str, *, reverse: bool = False) -> Counts:
        """Return the list that the stored graph would hold on the node. The result is never mutated afterwards."""
        edges = self._get_edges(edge_type, node_id, reverse)
        is_up_to_date = edges.changed_weights == {}
        if is_up_to_date or edges.total_weight == 0:
            return edges.top_neighbors
        # Counts only increase, so the new top neighbors are among the previous ones and those that changed.
        candidates = edges.weights if edges.changed_weights is None else edges.top_neighbors | edges.changed_weights
        limit = edge_type.max_reverse_neighbors if reverse else edge_type.max_neighbors
        edges.top_neighbors = select_top_k(candidates, limit)
        edges.changed_weights = {}
        return edges.top_neighbors

    def get_total_count(self, edge_type: EdgeType, target_id: str) -> int:
        """Return the sum of the counts of the edges that end at `target_id`."""
        return self._get_edges(edge_type, target_id, reverse=True).total_weight

    def has_edge(self, edge_type: EdgeType, source_id: str, target_id: str) -> bool:
        return target_id in self._get_edges(edge_type, source_id, reverse=False).weights

    def _get_edges(self, edge_type: EdgeType, node_id: str, reverse: bool, cache_if_empty: bool = False) -> NodeEdges:
        key = (edge_type, node_id, reverse)
        edges = self._cached_nodes.get(key)
        if edges is not None:
            self._cached_nodes.move_to_end(key)
            return edges
        edges = self._base_counts.get_edges(edge_type, node_id, reverse=reverse, limit=MAX_NEIGHBORS_PER_NODE)
        if cache_if_empty or edges.total_weight:
            self._cached_nodes[key] = edges
        if len(self._cached_nodes) > MAX_CACHED_NODES:
            self._cached_nodes.popitem(last=False)
        return edges


class _AdjacencyIndex:
    """Holds a table of `id`, `neighbor` and `weight` with each node's edges in consecutive rows, highest first.

    A node is looked up by binary search on the hash of its id, so that the ids need not stay in memory.
    """

    def __init__(self, edges: pl.DataFrame) -> None:
        edges = map_partitions(
            edges, "id", lambda partition: partition.sort("id", *NEIGHBOR_SORT_COLUMNS, descending=True)
        ).rechunk()
        node_ids = edges["id"]
        first_rows = node_ids.ne_missing(node_ids.shift()).arg_true()
        hashes = np.fromiter(map(hash, node_ids.gather(first_rows)), np.int64, len(first_rows))
        self._node_indices = hashes.argsort()
        """For each entry of `_sorted_hashes`, the index of its node in `_row_offsets`."""
        self._sorted_hashes = hashes[self._node_indices]
        self._row_offsets = np.append(first_rows.to_numpy(), np.int64(len(edges)))
        self._neighbors = edges["neighbor"]
        self._weights = edges["weight"].to_numpy()

    def get_edges(self, node_id: str, limit: int) -> NodeEdges:
        node_hash = hash(node_id)
        hash_index = self._sorted_hashes.searchsorted(node_hash)
        if hash_index == len(self._sorted_hashes) or self._sorted_hashes[hash_index] != node_hash:
            return NodeEdges({}, 0)
        node_index = self._node_indices[hash_index]
        start_row = int(self._row_offsets[node_index])
        end_row = int(self._row_offsets[node_index + 1])
        weights = self._weights[start_row:end_row]
        top_neighbor_ids = self._neighbors.slice(start_row, min(len(weights), limit)).to_list()
        top_weights = dict(zip(top_neighbor_ids, weights[:limit].tolist(), strict=True))
        return NodeEdges(top_weights, int(weights.sum()))


def _count_queries(queries: Sequence[str]) -> pl.DataFrame:
    counts = pl.DataFrame({"target": queries}, {"target": pl.String}).group_by("target").len("weight")
    return counts.select(source=pl.lit(ANY_SEARCH), target="target", weight=col("weight").cast(pl.Int64))


def _derive_edges(deriver: EdgeDeriver, edge_type: EdgeType) -> pl.DataFrame:
    delta = deriver.compute_edge_delta(edge_type)
    if delta.is_empty():
        return delta
    return delta.select("source", "target", weight="weight_after")


def _sum_duplicate_edges(edges: pl.DataFrame) -> pl.DataFrame:
    return map_partitions(edges, "target", lambda partition: partition.group_by("source", "target").sum())
