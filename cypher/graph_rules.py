"""The rules that define the derived graph, in the two forms in which they are applied.

The loader applies each rule to whole tables. Serving and replay apply it to one search at a time. The two forms must
agree, which `tests/cypher/test_graph_rules.py` checks.

| Rule          | Scalar form                       | Columnar form                  |
|---------------|-----------------------------------|--------------------------------|
| Visitor       | `core.sessions.get_visitor_id`    | `build_visitor_id_expression`  |
| Session       | `core.sessions.assign_session_id` | `assign_session_ids`           |
| Visitor-day   | `get_visitor_day`                 | `build_visitor_day_expression` |
| Top neighbors | `select_top_k`                    | `select_top_k_per_node`        |

The first two scalar forms are in `core`, which does not import polars.
"""

from operator import itemgetter

import polars as pl
from polars import col

from trailrank.core.records import Search
from trailrank.core.sessions import ANONYMOUS_VISITOR_PREFIX, DERIVED_SESSION_PREFIX, get_visitor_id
from trailrank.core.timestamps import DAY_MS

NEIGHBOR_SORT_COLUMNS = ("weight", "neighbor")
"""Neighbors are ranked by weight and then by id, both descending."""
_NEIGHBOR_SORT_KEY = itemgetter(1, 0)
"""The same order for `(neighbor, weight)` pairs."""


def build_visitor_id_expression(search_id: pl.Expr, user: pl.Expr, session: pl.Expr) -> pl.Expr:
    """Return the visitor of each search: its user, or else its session, or else the search itself."""
    session_id = pl.when(session != "").then(session).otherwise(DERIVED_SESSION_PREFIX + search_id)
    return pl.when(user != "").then(user).otherwise(ANONYMOUS_VISITOR_PREFIX + session_id)


def assign_session_ids(searches: pl.DataFrame, session_gap_ms: int) -> pl.DataFrame:
    """Fill in each null `session_id` of `searches`, and sort them by visitor, time and id.

    A search uses the `session` that its caller supplied. Without one, it continues the session of the visitor's
    previous search if that is at most `session_gap_ms` older, and otherwise starts a session named after itself.
    """
    has_same_visitor = col("visitor") == col("visitor").shift()
    is_within_gap = col("time").diff() <= session_gap_ms
    continues_session = (has_same_visitor & is_within_gap).fill_null(False)
    session_id_unless_continued = (
        pl.when(col("session") != "").then("session").when(~continues_session).then(DERIVED_SESSION_PREFIX + col("id"))
    )
    session_id = pl.coalesce("session_id", session_id_unless_continued).forward_fill()
    return searches.sort("visitor", "time", "id").with_columns(session_id)


def get_visitor_day(search: Search) -> str:
    """Return a key that is shared by the searches of one visitor on one UTC day.

    An edge is counted once per visitor-day, so that repeated clicks by a bot cannot raise a document's rank.
    """
    return f"{search.time // DAY_MS} {get_visitor_id(search)}"


def build_visitor_day_expression(*partition_columns: str) -> pl.Expr:
    """Return an integer key per visitor-day, for a table that is sorted by `partition_columns`, visitor and time."""
    return pl.struct(*partition_columns, "visitor", col("time") // DAY_MS).rle_id()


def select_top_k(weights: dict[str, int], limit: int) -> dict[str, int]:
    """Return the `limit` neighbors with the highest `weights`, highest first. The higher id wins a tie."""
    return dict(sorted(weights.items(), key=_NEIGHBOR_SORT_KEY, reverse=True)[:limit])


def select_top_k_per_node(neighbors: pl.LazyFrame, limit: int) -> pl.LazyFrame:
    """Group rows of `id`, `neighbor` and `weight` into one row per `id`, with its top `limit` neighbors as lists.

    A weight of 0 marks a deleted edge, which is omitted.
    """
    return (
        neighbors.sort(*NEIGHBOR_SORT_COLUMNS, descending=True)
        .group_by("id")
        .agg(col("neighbor", "weight").filter(col("weight") > 0).head(limit))
    )
