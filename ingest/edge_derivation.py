"""Derives the edges of the graph from searches and their interactions.

Every interaction type counts as a click here.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import polars as pl
from polars import col

from trailrank.core.sessions import MAX_CLICKS_PER_TURN, LoggedSearch
from trailrank.cypher import edge_types
from trailrank.cypher.dataframes import collect_plan, map_partitions
from trailrank.cypher.edge_types import EdgeType, build_user_query_id, select_query_words
from trailrank.cypher.event_tables import EventTables, select_complete_searches
from trailrank.cypher.graph_rules import build_visitor_day_expression


class EdgeOccurrence(NamedTuple):
    """One search's contribution to a counted edge."""

    edge_type: EdgeType
    search_id: str
    time: int
    """When the event that creates the edge happened. A click can be later than its search."""
    source: str
    target: str


class EdgeDeriver:
    """Derives edges from two versions of a set of searches: before a change, and after it.

    The boolean column `is_after` of `searches` and `interactions` tells the versions apart. `searches` must have
    sessions assigned, and must be sorted by `is_after`, `visitor`, `time` and `id`.
    """

    def __init__(self, searches: pl.DataFrame, interactions: pl.DataFrame, session_gap_ms: int) -> None:
        visitor_day = build_visitor_day_expression("is_after")
        self._searches = searches.drop("session").with_columns(visitor_day=visitor_day).with_row_index("search_index")
        self._session_gap_ms = session_gap_ms
        self._has_before_version = not searches["is_after"].all()
        self._clicks = _select_first_clicks(self._searches, interactions)

    @classmethod
    def from_logged_searches(cls, logged_searches: Sequence[LoggedSearch], session_gap_ms: int) -> Self:
        """Create a deriver for the change that adds `logged_searches` to an empty graph."""
        tables = EventTables.from_events((logged.search, *logged.interactions) for logged in logged_searches)
        session_ids = pl.Series("session_id", [logged.session_id for logged in logged_searches])
        searches = select_complete_searches(tables.searches.with_columns(session_ids, is_after=True))
        interactions = tables.interactions.with_columns(is_after=True)
        return cls(searches.sort("visitor", "time", "id"), interactions, session_gap_ms)

    def find_changed_sessions(self) -> pl.DataFrame:
        """Return the `id` and `session_id` of each search that is new, or that moves to a different session."""
        sessions = self._searches[["id", "session_id"]]
        if not self._has_before_version:
            return sessions
        is_after = self._searches["is_after"]
        return sessions.filter(is_after).join(sessions.filter(~is_after), on=sessions.columns, how="anti")

    def compute_edge_delta(self, edge_type: EdgeType) -> pl.DataFrame:
        """Return the edges of `edge_type` to which the two versions contribute different weights.

        The columns are `source`, `target`, `weight_before` and `weight_after`. An empty result may have no columns.
        """
        if edge_type.target_label == "Document" and self._clicks.is_empty():
            return pl.DataFrame()
        if edge_type.target_label == "Document" and edge_type.source_label != "Document":
            # Each such edge depends on the clicks of one document, so it can be derived a partition at a time.
            return map_partitions(
                self._clicks,
                "doc_id",
                lambda clicks: self._sum_weights(edge_type, self._derive_click_edges(edge_type, clicks)),
            )
        return collect_plan(self._sum_weights(edge_type, self._derive_edges(edge_type)))

    def list_occurrences(self, edge_type: EdgeType) -> list[EdgeOccurrence]:
        """Return every occurrence of the counted `edge_type`, including repetitions within a visitor-day."""
        if edge_type.target_label == "Document" and self._clicks.is_empty():
            return []
        edges = collect_plan(self._derive_edges(edge_type).select("id", "event_time", "source", "target"))
        return [EdgeOccurrence(edge_type, *row) for row in edges.rows()]

    def _sum_weights(self, edge_type: EdgeType, edges: pl.LazyFrame) -> pl.LazyFrame:
        if edge_type.is_counted:
            edges = edges.unique(["visitor_day", "source", "target"])
            weight = pl.lit(1, pl.Int64)
        else:
            weight = col("time")
        weights = edges.select(
            "source",
            "target",
            weight_before=pl.when("is_after").then(0).otherwise(weight),
            weight_after=pl.when("is_after").then(weight).otherwise(0),
        )
        if not edge_type.is_counted and not self._has_before_version:
            # Each edge already has exactly one row.
            return weights
        return weights.group_by("source", "target").sum().filter(col("weight_before") != col("weight_after"))

    def _derive_edges(self, edge_type: EdgeType) -> pl.LazyFrame:
        """Return one row per occurrence of `edge_type`, with `source`, `target` and the columns of its search."""
        searches = self._searches.lazy()
        match edge_type:
            case edge_types.SEARCHED:
                return searches.with_columns(source="visitor", target="id")
            case edge_types.INCLUDES:
                return searches.with_columns(source="session_id", target="id")
            case edge_types.ASKED:
                return searches.with_columns(source="id", target="query")
            case edge_types.QUERY_TRANSFER:
                return self._derive_reformulation_edges()
            case edge_types.DOCUMENT_TRANSFER:
                return self._derive_co_click_edges()
            case _:
                return self._derive_click_edges(edge_type, self._clicks.lazy())

    def _derive_click_edges(self, edge_type: EdgeType, clicks: pl.LazyFrame) -> pl.LazyFrame:
        clicks = clicks.rename({"doc_id": "target"}).with_columns(self._search_columns)
        match edge_type:
            case edge_types.CHOSE:
                last_clicks_of_day = clicks.sort("search_index").unique(["visitor_day", "target"], keep="last")
                return last_clicks_of_day.with_columns(source="id")
            case edge_types.QUERY_CLICK:
                return clicks.with_columns(source="query")
            case edge_types.WORD_CLICK:
                return clicks.join(self._query_words.lazy(), on="query")
            case edge_types.USER_CLICK:
                return clicks.filter(col("user") != "").with_columns(source="user")
            case edge_types.USER_QUERY_CLICK:
                user_query_id = build_user_query_id(col("user"), col("query"))
                return clicks.filter(col("user") != "").with_columns(source=user_query_id)
            case _:
                raise ValueError(f"edge_type {edge_type} is not derived from single clicks.")

    def _derive_reformulation_edges(self) -> pl.LazyFrame:
        """Join each query to the visitor's next one in the same session, if it differs and is within the gap."""
        session_key = ("is_after", "visitor", "session_id")
        has_same_session = pl.struct(*session_key).rle_id().diff() == 0
        is_within_gap = col("time").diff() <= self._session_gap_ms
        return (
            self._searches.lazy()
            .sort(*session_key, "search_index")
            .with_columns(source=col("query").shift(), target="query", event_time="time")
            .filter(has_same_session, is_within_gap, col("source") != col("target"))
        )

    def _derive_co_click_edges(self) -> pl.LazyFrame:
        """Join each pair of a search's first `MAX_CLICKS_PER_TURN` clicked documents, from the lower id."""
        has_several_clicks = col("search_index").is_duplicated()
        is_within_limit = col("search_index").ne_missing(col("search_index").shift(MAX_CLICKS_PER_TURN))
        clicks = (
            self._clicks.lazy()
            .filter(has_several_clicks)
            .sort("search_index", "event_time", "doc_id")
            .filter(is_within_limit)
        )
        target_clicks = clicks.select("search_index", target="doc_id", target_time="event_time")
        pairs = clicks.join(target_clicks, on="search_index").filter(col("doc_id") < col("target"))
        later_click_time = pl.max_horizontal("event_time", "target_time")
        return pairs.with_columns(self._search_columns, source="doc_id", event_time=later_click_time)

    @cached_property
    def _search_columns(self) -> list[pl.Expr]:
        """Expressions that add the columns of its search to each row, by its `search_index`."""
        names = ("is_after", "id", "visitor_day", "time", "query", "user")
        return [pl.lit(self._searches[name]).gather(col("search_index")) for name in names]

    @cached_property
    def _query_words(self) -> pl.DataFrame:
        """One row for each `query` and each of its words, which is in the column `source`."""
        queries = self._searches["query"].unique()
        joined_words = pl.Series("source", [" ".join(select_query_words(query)) for query in queries], pl.String)
        return pl.DataFrame([queries, joined_words.str.split(" ")]).explode("source").filter(col("source") != "")


def _select_first_clicks(searches: pl.DataFrame, interactions: pl.DataFrame) -> pl.DataFrame:
    """Return one row per `search_index` and `doc_id`, with the `event_time` of the earliest interaction."""
    search_indices = searches.lazy().select("is_after", "search_index", search_id="id")
    clicks = collect_plan(
        interactions.lazy()
        .join(search_indices, on=["is_after", "search_id"])
        .select("search_index", "doc_id", event_time="time")
    )
    return map_partitions(clicks, "search_index", lambda partition: partition.group_by("search_index", "doc_id").min())
