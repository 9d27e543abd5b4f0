"""Applies edge deltas to the derived edges, and to the top-neighbor lists and totals on their nodes.

An edge delta is a table with the columns `source`, `target`, `weight_before` and `weight_after`. The weights are what
a set of searches contributes to an edge before and after a change. Other searches may contribute to it too.
"""

from collections.abc import Callable

import polars as pl
from polars import col

from trailrank.cypher.dataframes import collect_plan
from trailrank.cypher.edge_types import EDGE_TYPES, EdgeType
from trailrank.cypher.query_runner import QueryRunner
from trailrank.cypher.top_neighbors import TopNeighborList

_LABELS_IN_WRITE_ORDER = ("Session", "Word", "Habit", "User", "Query", "Document")
"""A node with one of these labels, except a document, exists only while it has an edge.

`Document` must directly follow `Query`, because documents store a list and a total of their edges from queries.
"""
_EDGE_KEY = ["source", "target"]
_STORED_WEIGHT_SCHEMA = {"source": pl.String, "target": pl.String, "stored_weight": pl.Int64}

_EdgeTables = dict[EdgeType, pl.DataFrame]


def apply_edge_deltas(runner: QueryRunner, compute_delta: Callable[[EdgeType], pl.DataFrame]) -> None:
    """Apply the result of `compute_delta` for every edge type.

    Deltas are computed and written one node label at a time, so that a large load never holds all of them in memory.
    """
    written_edges: _EdgeTables = {}
    for label in _LABELS_IN_WRITE_ORDER:
        incoming_edges = {
            edge_type: edges for edge_type, edges in written_edges.items() if edge_type.target_label == label
        }
        written_edges.clear()
        deltas = _compute_deltas_for_label(label, compute_delta)
        if deltas or incoming_edges:
            written_edges = _write_label(runner, label, deltas, incoming_edges)


def _compute_deltas_for_label(label: str, compute_delta: Callable[[EdgeType], pl.DataFrame]) -> _EdgeTables:
    """Return the non-empty deltas of the edge types that are written together with the nodes of `label`."""
    deltas: _EdgeTables = {}
    for edge_type in EDGE_TYPES:
        # `Search` nodes are not derived, so their outgoing edges are written with the target nodes.
        owner_label = edge_type.target_label if edge_type.source_label == "Search" else edge_type.source_label
        if owner_label != label:
            continue
        delta = compute_delta(edge_type)
        if not delta.is_empty():
            deltas[edge_type] = delta
    return deltas


def _write_label(runner: QueryRunner, label: str, deltas: _EdgeTables, incoming_edges: _EdgeTables) -> _EdgeTables:
    """Write `deltas` and the affected nodes of `label`, and return the edges with their new weights.

    `incoming_edges` were written with the previous label, but also change the lists and totals on these nodes.
    """
    nodes = _AffectedNodes(runner, label, incoming_edges | deltas)
    edges_by_type = {
        edge_type: _attach_new_weights(runner, edge_type, delta, nodes) for edge_type, delta in deltas.items()
    }
    unused_nodes = nodes.write_properties(incoming_edges | edges_by_type)
    for edge_type, edges in edges_by_type.items():
        _write_edges(runner, edge_type, edges)
    runner.bind_placeholders(label=label).run_batch("drop_nodes", unused_nodes)
    return edges_by_type


class _AffectedNodes:
    """The nodes of one label that are an end of a changed edge, with their stored lists and totals."""

    def __init__(self, runner: QueryRunner, label: str, edges_by_type: _EdgeTables) -> None:
        self._runner = runner.bind_placeholders(label=label)
        self._label = label
        self._neighbor_lists = _get_neighbor_lists(label)
        self._edge_types_with_total = [
            edge_type for edge_type in EDGE_TYPES if edge_type.total_property and edge_type.target_label == label
        ]

        list_properties = [name for neighbor_list in self._neighbor_lists for name in neighbor_list.property_names]
        total_properties = [edge_type.total_property for edge_type in self._edge_types_with_total]
        self._empty_values = dict.fromkeys(list_properties, "") | dict.fromkeys(total_properties, 0)
        """The value of each derived property on a node that has no edges."""

        schema = dict.fromkeys(["id", *list_properties], pl.String) | dict.fromkeys(total_properties, pl.Int64)
        self._node_ids = _collect_node_ids(label, edges_by_type)
        self._stored_nodes = self._runner.run_batch("nodes_by_id", self._node_ids, schema)
        self._entries_by_list: dict[TopNeighborList, pl.DataFrame] = {}

    def get_stored_entries(self, neighbor_list: TopNeighborList) -> pl.DataFrame:
        if neighbor_list not in self._entries_by_list:
            self._entries_by_list[neighbor_list] = neighbor_list.parse_entries(self._stored_nodes)
        return self._entries_by_list[neighbor_list]

    def write_properties(self, edges_by_type: _EdgeTables) -> pl.DataFrame:
        """Create or update the nodes for `edges_by_type`, and return the `id` of each that is left without edges."""
        stored_nodes = self._stored_nodes.lazy().with_columns(is_stored=True)
        nodes = self._node_ids.lazy().join(stored_nodes, on="id", how="left")
        nodes = nodes.with_columns(col(name).fill_null(value) for name, value in self._empty_values.items())
        changed_properties: list[str] = []
        for neighbor_list in self._neighbor_lists:
            if neighbor_list.edge_type in edges_by_type:
                nodes = self._update_list(nodes, neighbor_list, edges_by_type[neighbor_list.edge_type])
                changed_properties += neighbor_list.property_names
        for edge_type in self._edge_types_with_total:
            if edge_type in edges_by_type:
                nodes = _update_total(nodes, edge_type, edges_by_type[edge_type])
                changed_properties.append(edge_type.total_property)

        has_edges = pl.any_horizontal(col(name) != value for name, value in self._empty_values.items())
        is_needed = pl.lit(True) if self._label == "Document" else has_edges
        columns = ["id", *self._empty_values]
        table = collect_plan(nodes.select(*columns, col("is_stored").is_not_null(), is_needed=is_needed))
        needs_update = table["is_stored"] & table["is_needed"]
        _run_batch_where(self._runner, "update_nodes", table[["id", *changed_properties]], needs_update)
        _run_batch_where(self._runner, "add_nodes", table[columns], ~table["is_stored"])
        return table["id"].filter(~table["is_needed"]).to_frame()

    def _update_list(self, nodes: pl.LazyFrame, neighbor_list: TopNeighborList, edges: pl.DataFrame) -> pl.LazyFrame:
        updated_lists = neighbor_list.compute_updated_lists(self._runner, self.get_stored_entries(neighbor_list), edges)
        nodes = nodes.join(updated_lists.lazy(), on="id", how="left", suffix="_new")
        return nodes.with_columns(pl.coalesce(f"{name}_new", name).alias(name) for name in neighbor_list.property_names)


def _get_neighbor_lists(label: str) -> list[TopNeighborList]:
    """Return the lists that nodes with `label` store."""
    neighbor_lists = []
    for edge_type in EDGE_TYPES:
        if edge_type.source_label == label and edge_type.max_neighbors:
            neighbor_lists.append(TopNeighborList(edge_type, reverse=False))
        if edge_type.target_label == label and edge_type.max_reverse_neighbors:
            neighbor_lists.append(TopNeighborList(edge_type, reverse=True))
    return neighbor_lists


def _collect_node_ids(label: str, edges_by_type: _EdgeTables) -> pl.DataFrame:
    id_columns = []
    for edge_type, edges in edges_by_type.items():
        if edge_type.source_label == label:
            id_columns.append(edges["source"].alias("id"))
        if edge_type.target_label == label:
            id_columns.append(edges["target"].alias("id"))
    return pl.concat(id_columns).unique().to_frame()


def _update_total(nodes: pl.LazyFrame, edge_type: EdgeType, edges: pl.DataFrame) -> pl.LazyFrame:
    edge_count_change = col("weight_after").sign() - col("weight_before").sign()
    change = col("weight_change") if edge_type.is_counted else edge_count_change
    total_changes = edges.lazy().group_by(id="target").agg(total_change=change.sum())
    new_total = col(edge_type.total_property) + col("total_change").fill_null(0)
    return nodes.join(total_changes, on="id", how="left").with_columns(new_total)


def _attach_new_weights(
    runner: QueryRunner, edge_type: EdgeType, delta: pl.DataFrame, source_nodes: _AffectedNodes
) -> pl.DataFrame:
    """Add the columns `weight_change` and `weight`, which is the edge's new weight in the graph, to `delta`."""
    weight_change = col("weight_after") - col("weight_before")
    if edge_type.is_counted:
        entries = source_nodes.get_stored_entries(TopNeighborList(edge_type, reverse=False))
        if not entries.is_empty():
            stored_weights = _read_stored_weights(runner, edge_type, delta, entries)
            return delta.join(stored_weights, on=_EDGE_KEY, how="left").with_columns(
                weight_change=weight_change, weight=col("stored_weight").fill_null(0) + weight_change
            )
    # No other search contributes to these edges.
    return delta.with_columns(weight_change=weight_change, weight="weight_after")


def _read_stored_weights(
    runner: QueryRunner, edge_type: EdgeType, delta: pl.DataFrame, source_entries: pl.DataFrame
) -> pl.DataFrame:
    """Return a table that includes the `stored_weight` of each existing edge in `delta`.

    A list that is not full holds all the edges of its node. The database is queried only for the edges that a full
    list in `source_entries` omits.
    """
    listed_edges = source_entries.rename({"id": "source", "neighbor": "target", "weight": "stored_weight"})
    unlisted_edges = collect_plan(
        delta.lazy()
        .join(listed_edges.lazy().filter("is_full"), on="source", how="semi")
        .join(listed_edges.lazy(), on=_EDGE_KEY, how="anti")
        .select(_EDGE_KEY)
    )
    queried_edges = _bind_edge_type(runner, edge_type).run_batch("edge_weights", unlisted_edges, _STORED_WEIGHT_SCHEMA)
    return pl.concat([listed_edges.drop("is_full"), queried_edges])


def _write_edges(runner: QueryRunner, edge_type: EdgeType, edges: pl.DataFrame) -> None:
    rows = pl.DataFrame([edges["source"], edges["target"], edges["weight"].alias(edge_type.weight_property)])
    is_deleted = edges["weight"] == 0
    is_new = edges["weight"] == edges["weight_change"]
    edge_runner = _bind_edge_type(runner, edge_type)
    _run_batch_where(edge_runner, "drop_edges", rows, is_deleted)
    _run_batch_where(edge_runner, "update_edges", rows, ~is_deleted & ~is_new)
    _run_batch_where(edge_runner, "add_edges", rows, is_new)


def _run_batch_where(runner: QueryRunner, query_name: str, rows: pl.DataFrame, mask: pl.Series) -> None:
    """Run a query for the `rows` that `mask` selects. The table is copied only if `mask` selects a proper subset."""
    if mask.any():
        runner.run_batch(query_name, rows if mask.all() else rows.filter(mask))


def _bind_edge_type(runner: QueryRunner, edge_type: EdgeType) -> QueryRunner:
    return runner.bind_placeholders(
        source_label=edge_type.source_label,
        edge_type=edge_type.name,
        target_label=edge_type.target_label,
        weight_property=edge_type.weight_property,
    )
