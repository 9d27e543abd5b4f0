"""Deletes searches from the graph: those of an erased user, expired ones, and those that an export excludes.

Each function first updates the retention policy, and then lets the loader delete the searches that it excludes.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import polars as pl

from trailrank.core.timestamps import get_current_time_ms
from trailrank.cypher.event_store import read_events
from trailrank.cypher.event_tables import EventTables
from trailrank.cypher.graph_store import GraphStore
from trailrank.cypher.query_runner import QueryRunner
from trailrank.cypher.retention import RetentionPolicy
from trailrank.cypher.triple_store import write_fact_overrides
from trailrank.ingest.loader import ChangeSet

SEARCHES_PER_WRITE = 5000
"""The number of expired searches that one transaction deletes."""


class UserErasureResult(NamedTuple):
    deleted_search_count: int
    deleted_queries: list[str]
    """The user's queries that no remaining search issued."""


def erase_user(graph: GraphStore, user: str) -> UserErasureResult:
    """Delete the searches of `user`, and exclude them from later loads. Newer searches by `user` are accepted."""

    def delete_user_searches(runner: QueryRunner) -> tuple[int, list[str]]:
        search_ids = runner.fetch_values("search_ids_by_user", users=[user])
        searches = read_events(runner, pl.Series(search_ids, dtype=pl.String)).searches
        now_ms = get_current_time_ms()
        policy = RetentionPolicy(runner)
        # A stored search may have a timestamp in the future.
        policy.add_user_tombstone(user, until_ms=max([now_ms, *searches["time"]]))
        policy.update_metadata(last_erasure=now_ms)
        deleted_count = _delete_excluded_searches(runner, search_ids, graph.session_gap_ms)
        return deleted_count, searches["query"].unique().to_list()

    deleted_search_count, user_queries = graph.run_transaction(delete_user_searches)
    return UserErasureResult(deleted_search_count, graph.find_unknown_queries(user_queries))


def expire_searches(graph: GraphStore, watermark_ms: int) -> int:
    """Delete the searches before `watermark_ms`, exclude them from later loads, and return how many were deleted.

    The watermark never moves back: if the stored one is later than `watermark_ms`, it applies instead.
    """

    def delete_oldest_searches(runner: QueryRunner) -> int:
        policy = RetentionPolicy(runner)
        policy.update_metadata(watermark=max(watermark_ms, policy.metadata.watermark))
        page_runner = runner.bind_placeholders(limit=str(SEARCHES_PER_WRITE))
        search_ids = page_runner.fetch_values("search_ids_before", time=policy.metadata.watermark)
        return _delete_excluded_searches(runner, search_ids, graph.session_gap_ms)

    total_count = 0
    while deleted_count := graph.run_transaction(delete_oldest_searches, SEARCHES_PER_WRITE):
        total_count += deleted_count
    return total_count


def restore_export(graph: GraphStore, tables: EventTables) -> None:
    """Store the retention policy, the fact overrides and the titles of an export, but not its events.

    The export's tombstones and watermark also apply to the searches that are already stored.
    """

    def restore_policy_and_overrides(runner: QueryRunner) -> None:
        policy = RetentionPolicy(runner)
        policy.merge_exported_policy(tables.retention, tables.erasures)
        if not tables.fact_overrides.is_empty():
            write_fact_overrides(runner, tables.fact_overrides)
        if not tables.erasures.is_empty():
            stored_users = set(chain.from_iterable(runner.run_query("distinct_user_ids")))
            erased_users = policy.find_erased_ids("user", list(stored_users))
            search_ids = runner.fetch_values("search_ids_by_user", users=list(erased_users))
            _delete_excluded_searches(runner, search_ids, graph.session_gap_ms)

    graph.run_transaction(restore_policy_and_overrides)
    # This applies the stored watermark, which the export may have advanced.
    expire_searches(graph, watermark_ms=0)
    graph.set_missing_titles(tables.titles)


def _delete_excluded_searches(runner: QueryRunner, search_ids: Sequence[str], session_gap_ms: int) -> int:
    """Delete those of `search_ids` that the retention policy excludes, and return their number."""
    change_set = ChangeSet(runner, EventTables(), recheck_search_ids=search_ids)
    change_set.apply(session_gap_ms)
    return change_set.deleted_search_count
