"""Loads events so that any order, split or repetition of the same events gives the same graph.

No counter is incremented. For each visitor whose events change, the loader derives the edges of the surrounding days
twice, before and after the change, and applies the difference in the same transaction. Late-arriving events, erasure
and retention all use this one mechanism.
"""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
from polars import col

from trailrank.core.records import Event
from trailrank.core.timestamps import DAY_MS
from trailrank.cypher.edge_writer import apply_edge_deltas
from trailrank.cypher.event_store import delete_events, read_events, read_events_in_windows, write_events
from trailrank.cypher.event_tables import INTERACTION_KEY, CompressedEventTables, EventTables, select_complete_searches
from trailrank.cypher.graph_rules import assign_session_ids
from trailrank.cypher.graph_store import GraphStore
from trailrank.cypher.query_runner import QueryRunner
from trailrank.cypher.retention import END_OF_TIME_MS, RetentionPolicy
from trailrank.ingest.edge_derivation import EdgeDeriver
from trailrank.ingest.event_merging import merge_events

_SMALL_BATCH_EVENTS = 1000
"""Only a larger batch spends a query on checking whether the graph is empty, which would let it skip all reads."""
_SESSION_SCHEMA = {"id": pl.String, "session_id": pl.String}
_TIMELINE_COLUMNS = ("id", "time", "query", "user", "session", "visitor", "session_id")
"""A timeline is a table of complete searches, with the columns from which sessions and edges are derived."""


class LoadResult(NamedTuple):
    """The effect of a load, as distinct values of the `row` column of its input."""

    changed_rows: pl.Series
    """The rows that changed the graph. Of several identical rows, only the first is included."""
    excluded_rows: pl.Series
    """The rows of erased users, and those from before the watermark."""


class ChangeSet:
    """The changes that `incoming_events` would make to the graph. Nothing is written until `apply` is called.

    The stored searches in `recheck_search_ids` are checked against the retention policy again, and are deleted if it
    now excludes them.
    """

    def __init__(
        self, runner: QueryRunner, incoming_events: EventTables, recheck_search_ids: Sequence[str] = ()
    ) -> None:
        self._runner = runner
        self._policy = RetentionPolicy(runner)
        search_ids = _concatenate_search_ids(incoming_events, pl.Series(recheck_search_ids, dtype=pl.String))
        self._is_first_load = len(search_ids) > _SMALL_BATCH_EVENTS and not runner.run_query("any_search")
        stored_events = read_events(runner, search_ids.clear() if self._is_first_load else search_ids.unique())

        merged_events = merge_events(stored_events, incoming_events)
        self._excluded_searches = self._policy.find_excluded_searches(merged_events.searches)
        self._allowed_events = _omit_searches(merged_events, self._excluded_searches)
        self._deleted_events = _select_searches(stored_events, self._excluded_searches)
        changed_events = EventTables(
            _subtract_rows(self._allowed_events.searches, stored_events.searches),
            _subtract_rows(self._allowed_events.interactions, stored_events.interactions),
        )
        self.load_result = self._build_load_result(incoming_events, changed_events)

        # The two versions of the affected searches. Searches that do not change are omitted from both.
        self._old_events = stored_events
        self._new_events = self._allowed_events
        if not stored_events.searches.is_empty():
            affected_searches = _concatenate_search_ids(changed_events, self._excluded_searches["id"]).to_frame()
            self._old_events = _select_searches(stored_events, affected_searches)
            self._new_events = _select_searches(self._allowed_events, affected_searches)

    @property
    def deleted_search_count(self) -> int:
        return len(self._deleted_events.searches)

    def find_orphan_search_ids(self) -> list[str]:
        """Return the ids of the searches that would still lack a query or a time. Call this before `apply`."""
        searches = self._allowed_events.searches
        return searches.join(select_complete_searches(searches), on="id", how="anti")["id"].to_list()

    def apply(self, session_gap_ms: int) -> None:
        """Write the changes. This can be called only once."""
        self._policy.add_search_tombstones(
            self._excluded_searches, deletes_stored_searches=self.deleted_search_count > 0
        )
        deriver = self._create_edge_deriver(session_gap_ms)
        changed_sessions = deriver.find_changed_sessions() if deriver else pl.DataFrame(schema=_SESSION_SCHEMA)
        write_events(self._runner, self._old_events, self._new_events, changed_sessions)
        # A large load needs the memory of these tables for its edges.
        del self._allowed_events
        del self._new_events
        if deriver:
            apply_edge_deltas(self._runner, deriver.compute_edge_delta)
        delete_events(self._runner, self._deleted_events)

    def _build_load_result(self, incoming_events: EventTables, changed_events: EventTables) -> LoadResult:
        searches = incoming_events.searches
        interactions = incoming_events.interactions
        is_everything_new = self._is_first_load and self._excluded_searches.is_empty()
        if not is_everything_new:
            searches = searches.join(changed_events.searches, on="id", how="semi")
            interactions = interactions.join(changed_events.interactions, on=INTERACTION_KEY, how="semi")
        search_rows = _select_first_row_indices(searches, ["id", "dated", "impressions"])
        interaction_rows = _select_first_row_indices(interactions, INTERACTION_KEY)
        excluded_events = _select_searches(incoming_events, self._excluded_searches)
        return LoadResult(
            changed_rows=pl.concat([search_rows, interaction_rows]).unique(),
            excluded_rows=pl.concat([excluded_events.searches["row"], excluded_events.interactions["row"]]).unique(),
        )

    def _create_edge_deriver(self, session_gap_ms: int) -> EdgeDeriver | None:
        """Return a deriver over the days around each affected search, or None if no complete search is affected."""
        replaced_searches = select_complete_searches(self._old_events.searches).select(_TIMELINE_COLUMNS)
        replacement_searches = (
            select_complete_searches(self._new_events.searches)
            .with_columns(session_id=pl.lit(None, pl.String))
            .select(_TIMELINE_COLUMNS)
        )
        windows = _compute_windows(pl.concat([replaced_searches, replacement_searches]))
        if windows.is_empty():
            return None

        while True:
            stored_events = read_events_in_windows(self._runner, windows.clear() if self._is_first_load else windows)
            old_timeline = (
                select_complete_searches(stored_events.searches).select(_TIMELINE_COLUMNS).join(windows, on="visitor")
            )
            unchanged_searches = old_timeline.join(replaced_searches, on="id", how="anti")
            new_timeline = _reassign_sessions(unchanged_searches, replacement_searches, session_gap_ms)
            visitors_to_extend = _find_visitors_with_open_session(unchanged_searches, new_timeline, session_gap_ms)
            if visitors_to_extend.is_empty():
                break
            needs_extension = col("visitor").is_in(visitors_to_extend.implode())
            windows = windows.with_columns(until=pl.when(needs_extension).then(END_OF_TIME_MS).otherwise("until"))

        old_timeline = old_timeline.select(_TIMELINE_COLUMNS).sort("visitor", "time", "id")
        unchanged_interactions = _omit_searches(stored_events, replaced_searches).interactions
        new_interactions = pl.concat([unchanged_interactions, self._new_events.interactions])
        return EdgeDeriver(
            _stack_versions(old_timeline, new_timeline),
            _stack_versions(stored_events.interactions, new_interactions),
            session_gap_ms,
        )


def load_tables(graph: GraphStore, tables: CompressedEventTables) -> LoadResult:
    """Load the searches and interactions of `tables` in one transaction."""

    def apply_changes(runner: QueryRunner) -> LoadResult:
        change_set = ChangeSet(runner, tables.decompress())
        change_set.apply(graph.session_gap_ms)
        return change_set.load_result

    return graph.run_transaction(apply_changes, tables.row_count)


def load_events(graph: GraphStore, events: Sequence[Event]) -> list[bool]:
    """Load `events` in one transaction, and return for each whether it changed the graph."""
    tables = EventTables.from_events([event] for event in events)
    changed_rows = set(load_tables(graph, CompressedEventTables(tables)).changed_rows)
    return [index in changed_rows for index in range(len(events))]


def _compute_windows(affected_searches: pl.DataFrame) -> pl.DataFrame:
    """Return for each `visitor` the interval from `since` to `until`: the affected days, and one more on each side."""
    day = col("time") // DAY_MS
    return affected_searches.group_by("visitor").agg(since=(day.min() - 1) * DAY_MS, until=(day.max() + 2) * DAY_MS)


def _reassign_sessions(
    unchanged_searches: pl.DataFrame, replacement_searches: pl.DataFrame, session_gap_ms: int
) -> pl.DataFrame:
    """Return the timeline after the change, with its sessions assigned again.

    The first day of a window precedes every affected search, so it keeps its stored sessions, which may have started
    before the window.
    """
    retained_session_id = pl.when(col("time") < col("since") + DAY_MS).then("session_id")
    searches = unchanged_searches.with_columns(session_id=retained_session_id).select(_TIMELINE_COLUMNS)
    return assign_session_ids(pl.concat([searches, replacement_searches]), session_gap_ms)


def _find_visitors_with_open_session(
    unchanged_searches: pl.DataFrame, new_timeline: pl.DataFrame, session_gap_ms: int
) -> pl.Series:
    """Return the visitors with a reassigned session so near the end of their window that it may continue beyond it."""
    final_searches = unchanged_searches.filter(col("time") >= col("until") - session_gap_ms)
    return final_searches.join(new_timeline, on=["id", "session_id"], how="anti")["visitor"]


def _stack_versions(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([before.with_columns(is_after=False), after.with_columns(is_after=True)])


def _concatenate_search_ids(events: EventTables, additional_ids: pl.Series) -> pl.Series:
    """Return the search id of each row in `events`, followed by `additional_ids`. Ids may repeat."""
    id_columns = (events.searches["id"], events.interactions["search_id"], additional_ids)
    return pl.concat([column.alias("id") for column in id_columns])


def _select_searches(events: EventTables, searches: pl.DataFrame) -> EventTables:
    """Return the rows of `events` that belong to an `id` in `searches`."""
    if searches.is_empty():
        return EventTables(events.searches.clear(), events.interactions.clear())
    search_ids = searches.select("id")
    return EventTables(
        events.searches.join(search_ids, on="id", how="semi"),
        events.interactions.join(search_ids, left_on="search_id", right_on="id", how="semi"),
    )


def _omit_searches(events: EventTables, searches: pl.DataFrame) -> EventTables:
    """Return the rows of `events` that do not belong to an `id` in `searches`."""
    if searches.is_empty():
        return events
    search_ids = searches.select("id")
    return EventTables(
        events.searches.join(search_ids, on="id", how="anti"),
        events.interactions.join(search_ids, left_on="search_id", right_on="id", how="anti"),
    )


def _select_first_row_indices(table: pl.DataFrame, key_columns: list[str]) -> pl.Series:
    """Return the `row` value of the first occurrence of each distinct key."""
    return table["row"].filter(table[key_columns].hash_rows().is_first_distinct())


def _subtract_rows(table: pl.DataFrame, stored_table: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `table` that have no identical row in `stored_table`."""
    if stored_table.is_empty():
        return table
    return table.join(stored_table, on=table.columns, how="anti")
