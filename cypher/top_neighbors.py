"""The top-neighbor lists that are stored on nodes, so that a request never traverses the edges of a hub.

A list takes two string properties of its node: the neighbors' ids and the edges' weights, highest weight first.
"""

from dataclasses import dataclass

import polars as pl
from polars import col

from trailrank.cypher.dataframes import collect_plan, map_partitions
from trailrank.cypher.edge_types import LIST_SEPARATOR, EdgeType
from trailrank.cypher.graph_rules import select_top_k_per_node
from trailrank.cypher.query_runner import QueryRunner

_ENTRY_SCHEMA = {"id": pl.String, "neighbor": pl.String, "weight": pl.Int64}
"""One entry of a list. `id` is the node that stores the list."""


def parse_top_neighbors(neighbor_ids: str | None, weights: str | None) -> dict[str, int]:
    """Decode the two properties of one list into weights by neighbor id."""
    if not neighbor_ids or not weights:
        return {}
    return dict(zip(neighbor_ids.split(LIST_SEPARATOR), map(int, weights.split(LIST_SEPARATOR)), strict=True))


@dataclass(frozen=True)
class TopNeighborList:
    """The list of `edge_type` that each source node stores or, if `reverse` is true, that each target node stores."""

    edge_type: EdgeType
    reverse: bool

    @property
    def label(self) -> str:
        """The label of the nodes that store this list."""
        return self.edge_type.target_label if self.reverse else self.edge_type.source_label

    @property
    def max_length(self) -> int:
        return self.edge_type.max_reverse_neighbors if self.reverse else self.edge_type.max_neighbors

    @property
    def property_names(self) -> tuple[str, str]:
        """The names of the properties that hold the neighbors' ids and the weights."""
        prefix = self.edge_type.name.lower()
        if self.reverse:
            prefix += "_back"
        return f"{prefix}_ids", f"{prefix}_weights"

    def parse_entries(self, nodes: pl.DataFrame) -> pl.DataFrame:
        """Decode the lists of `nodes` into one row per entry. `is_full` is true if the list has `max_length`."""
        if nodes.is_empty():
            return pl.DataFrame(schema=_ENTRY_SCHEMA)
        ids_property, weights_property = self.property_names
        neighbor_ids = col(ids_property).str.split(LIST_SEPARATOR)
        weights = col(weights_property).str.split(LIST_SEPARATOR).cast(pl.List(pl.Int64))
        return collect_plan(
            nodes.lazy()
            .filter(col(ids_property) != "")
            .select("id", neighbor=neighbor_ids, weight=weights, is_full=neighbor_ids.list.len() == self.max_length)
            .explode("neighbor", "weight")
        )

    def compute_updated_lists(
        self, runner: QueryRunner, stored_entries: pl.DataFrame, changed_edges: pl.DataFrame
    ) -> pl.DataFrame:
        """Return the `id` and the two list properties of each node that has one of `changed_edges`.

        `stored_entries` is the result of `parse_entries`. `changed_edges` has the columns `source`, `target`,
        `weight` (the new weight) and `weight_change`.
        """
        if self.reverse:
            changed_entries = changed_edges.rename({"target": "id", "source": "neighbor"})
        else:
            changed_entries = changed_edges.rename({"source": "id", "target": "neighbor"})
        if not stored_entries.is_empty():
            stored_entries = stored_entries.join(changed_entries, on="id", how="semi")
        if stored_entries.is_empty():
            return map_partitions(_concatenate_entries(changed_entries), "id", self._encode_lists)

        if (changed_entries["weight_change"] < 0).any():
            nodes_to_rescan = self._find_nodes_to_rescan(stored_entries, changed_entries)
            stored_entries = _concatenate_entries(stored_entries, self._read_all_neighbors(runner, nodes_to_rescan))
        entries = _concatenate_entries(changed_entries, stored_entries)
        return map_partitions(entries, "id", lambda partition: self._encode_lists(_drop_superseded(partition)))

    def _encode_lists(self, entries: pl.LazyFrame) -> pl.LazyFrame:
        ids_property, weights_property = self.property_names
        return select_top_k_per_node(entries, self.max_length).select(
            "id",
            col("neighbor").list.join(LIST_SEPARATOR).alias(ids_property),
            col("weight").cast(pl.List(pl.String)).list.join(LIST_SEPARATOR).alias(weights_property),
        )

    def _find_nodes_to_rescan(self, stored_entries: pl.DataFrame, changed_entries: pl.DataFrame) -> pl.DataFrame:
        """Return the `id` of each node whose new list may need an edge that its stored list omits.

        Every edge that a full list omits ranks below the last entry. No such edge can enter the list while
        `max_length` entries still rank at least as high as that last entry did.
        """
        cutoffs = (
            stored_entries.lazy()
            .filter("is_full")
            .group_by("id")
            .agg(cutoff_weight=col("weight").last(), cutoff_neighbor=col("neighbor").last())
        )
        wins_tie = (col("weight") == col("cutoff_weight")) & (col("neighbor") >= col("cutoff_neighbor"))
        reaches_cutoff = (col("weight") > col("cutoff_weight")) | wins_tie
        entries = _drop_superseded(_concatenate_entries(changed_entries, stored_entries).lazy())
        entry_counts = entries.join(cutoffs, on="id").group_by("id").agg(entry_count=reaches_cutoff.sum())
        return collect_plan(entry_counts.filter(col("entry_count") < self.max_length).select("id"))

    def _read_all_neighbors(self, runner: QueryRunner, nodes: pl.DataFrame) -> pl.DataFrame:
        edge_type = self.edge_type
        bound_runner = runner.bind_placeholders(
            label=self.label,
            edge_pattern=f"<-[edge:{edge_type.name}]-" if self.reverse else f"-[edge:{edge_type.name}]->",
            neighbor_label=edge_type.source_label if self.reverse else edge_type.target_label,
            weight_property=edge_type.weight_property,
        )
        return bound_runner.run_batch("all_neighbors", nodes, _ENTRY_SCHEMA).drop_nulls()


def _concatenate_entries(*tables: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(table[list(_ENTRY_SCHEMA)] for table in tables)


def _drop_superseded(entries: pl.LazyFrame) -> pl.LazyFrame:
    """Keep the first row of each edge. Callers put changed entries before stored ones, so that they take precedence."""
    return entries.unique(["id", "neighbor"], keep="first")
