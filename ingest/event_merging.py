"""Merges duplicate records of a search or an interaction into one row, independently of their arrival order."""

import polars as pl
from polars import col

from trailrank.cypher.dataframes import collect_plan
from trailrank.cypher.edge_types import LIST_SEPARATOR
from trailrank.cypher.event_tables import INTERACTION_KEY, INTERACTION_SCHEMA, SEARCH_SCHEMA, EventTables, compact_table


def merge_events(*batches: EventTables) -> EventTables:
    """Return the events of `batches` with one row per search id and one row per `INTERACTION_KEY`."""
    searches = pl.concat(batch.searches.select(*SEARCH_SCHEMA) for batch in batches)
    interactions = pl.concat(batch.interactions.select(*INTERACTION_SCHEMA) for batch in batches)

    # An interaction implies that its search exists, and approximates the time of a search that has no dated record.
    dated_searches = searches.select("id", "dated").filter("dated")
    undated_interactions = interactions.join(dated_searches, left_on="search_id", right_on="id", how="anti")
    if not undated_interactions.is_empty():
        implied_searches = undated_interactions.select("time", id="search_id", dated=False)
        searches = pl.concat([searches, implied_searches], how="diagonal").fill_null("")
    return EventTables(_merge_searches(searches), _merge_interactions(interactions))


def _merge_searches(searches: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows of each search id.

    The earliest dated row supplies the time, query, user and session. The longest `shown` list and the union of all
    `impressions` are kept. Every other conflict is resolved by taking the maximum, which does not depend on order.
    """
    is_duplicate = _flag_possible_duplicates(searches, ["id"])
    if not is_duplicate.any():
        return searches

    precedence = (~col("dated"), "time", col("user") == "", col("session") == "", "query", "user", "session")
    has_dated_row = col("dated").any()
    shown_length = col("shown").str.count_matches(LIST_SEPARATOR, literal=True)
    all_impressions = col("impressions").list.join(LIST_SEPARATOR).str.split(LIST_SEPARATOR)
    merged_searches = collect_plan(
        searches.lazy()
        .filter(is_duplicate)
        .sort(*precedence)
        .group_by("id")
        .agg(
            has_dated_row,
            pl.when(has_dated_row).then(col("time").first()).otherwise(_aggregate_min_nonzero("time")),
            pl.when(has_dated_row).then(col("query").first()).otherwise(col("query").max()),
            pl.when(has_dated_row).then(col("user").first()).otherwise(col("user").max()),
            pl.when(has_dated_row).then(col("session").first()).otherwise(col("session").max()),
            col("shown").sort_by(shown_length, "shown").last(),
            col("variant", "model_version", "event_user", "event_session").max(),
            col("impressions").filter(col("impressions") != ""),
        )
        .with_columns(all_impressions.list.unique().list.sort().list.join(LIST_SEPARATOR))
    )
    return compact_table(pl.concat([searches.filter(~is_duplicate), merged_searches]))


def _merge_interactions(interactions: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows of each interaction, keeping the earliest time and the lowest known position."""
    is_duplicate = _flag_possible_duplicates(interactions, INTERACTION_KEY)
    if not is_duplicate.any():
        return interactions
    merged_interactions = (
        interactions.filter(is_duplicate)
        .group_by(INTERACTION_KEY)
        .agg(col("time").min(), _aggregate_min_nonzero("position"))
    )
    return compact_table(pl.concat([interactions.filter(~is_duplicate), merged_interactions]))


def _flag_possible_duplicates(table: pl.DataFrame, key_columns: list[str]) -> pl.Series:
    """Return a mask that is true for every row whose key occurs more than once.

    It compares hashes, which take less memory than the keys. A collision only sends a unique row through the merge.
    """
    return table[key_columns].hash_rows().is_duplicated()


def _aggregate_min_nonzero(column: str) -> pl.Expr:
    """Return the minimum of a `column` in which 0 means unknown. The result is 0 if every value is unknown."""
    return pl.when(col(column) > 0).then(column).min().fill_null(0)
