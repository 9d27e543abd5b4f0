"""Reads and writes the source data of the graph: `Search` nodes, `INTERACTED` edges and document titles."""

import polars as pl
from polars import col

from trailrank.cypher.event_tables import INTERACTION_KEY, INTERACTION_SCHEMA, SEARCH_SCHEMA, EventTables
from trailrank.cypher.query_runner import QueryRunner

ID_SCHEMA = {"id": pl.String}

_SEARCH_WITH_INTERACTION_SCHEMA = SEARCH_SCHEMA | {
    "session_id": pl.String,
    "doc_id": pl.String,
    "type": pl.String,
    "interaction_time": pl.Int64,
    "position": pl.Int64,
}


def read_events(runner: QueryRunner, search_ids: pl.Series) -> EventTables:
    """Read the searches with `search_ids`, which must be distinct, and their interactions.

    The searches table has the additional column `session_id`.
    """
    rows = runner.run_batch("searches_by_id", search_ids.to_frame("id"), _SEARCH_WITH_INTERACTION_SCHEMA)
    searches = rows.select(*SEARCH_SCHEMA, "session_id").unique("id")
    interactions = rows.filter(col("doc_id").is_not_null()).select(
        search_id="id", doc_id="doc_id", type="type", time="interaction_time", position="position"
    )
    return EventTables(searches, interactions)


def read_events_in_windows(runner: QueryRunner, windows: pl.DataFrame) -> EventTables:
    """For each row of `windows`, read the searches of `visitor` with `since <= time < until`, as `read_events` does."""
    search_ids = runner.run_batch("search_ids_in_window", windows, ID_SCHEMA)["id"].drop_nulls()
    return read_events(runner, search_ids)


def select_missing_nodes(runner: QueryRunner, label: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `rows` whose `id` does not belong to a stored node with `label`."""
    stored_ids = runner.bind_placeholders(label=label).run_batch("nodes_by_id", rows.select("id"), ID_SCHEMA)
    return rows.join(stored_ids, on="id", how="anti")


def write_events(
    runner: QueryRunner, old_events: EventTables, new_events: EventTables, changed_sessions: pl.DataFrame
) -> None:
    """Write the rows of `new_events` that differ from `old_events`, which the graph holds now.

    `changed_sessions` has the `id` and `session_id` of each search, new or stored, whose session must be set.
    """
    _write_searches(runner, old_events.searches, new_events.searches.select(*SEARCH_SCHEMA), changed_sessions)
    _write_interactions(runner, old_events.interactions, new_events.interactions.select(*INTERACTION_SCHEMA))


def delete_events(runner: QueryRunner, events: EventTables) -> None:
    """Delete the searches of `events` with their edges, and the documents that existed only for their interactions."""
    runner.bind_placeholders(label="Search").run_batch("drop_nodes", events.searches.select("id"))
    runner.run_batch("drop_unused_documents", events.interactions.select(id=col("doc_id").unique()))


def write_titles(runner: QueryRunner, titles: pl.DataFrame) -> None:
    """Set the `title` of each document `id` in `titles`, and create the nodes that are missing."""
    new_documents = select_missing_nodes(runner, "Document", titles)
    document_runner = runner.bind_placeholders(label="Document")
    document_runner.run_batch("update_nodes", titles.join(new_documents, on="id", how="anti"))
    document_runner.run_batch("add_nodes", new_documents)


def _write_searches(
    runner: QueryRunner, old_searches: pl.DataFrame, new_searches: pl.DataFrame, changed_sessions: pl.DataFrame
) -> None:
    added, updated = _split_added_and_updated(old_searches, new_searches, ["id"])
    search_runner = runner.bind_placeholders(label="Search")
    search_runner.run_batch("update_nodes", updated)
    search_runner.run_batch("update_nodes", changed_sessions.join(added, on="id", how="anti"))
    # Only the ids are joined, to avoid copying the other columns.
    added_sessions = added[["id"]].join(changed_sessions, on="id", how="left", maintain_order="left")
    search_runner.run_batch("add_nodes", added.with_columns(added_sessions["session_id"]))


def _write_interactions(runner: QueryRunner, old_interactions: pl.DataFrame, new_interactions: pl.DataFrame) -> None:
    added, updated = _split_added_and_updated(old_interactions, new_interactions, INTERACTION_KEY)
    runner.run_batch("update_interactions", updated)
    if added.is_empty():
        return
    new_documents = select_missing_nodes(runner, "Document", added.select(id=col("doc_id").unique()))
    runner.bind_placeholders(label="Document").run_batch("add_nodes", new_documents)
    edge_runner = runner.bind_placeholders(source_label="Search", edge_type="INTERACTED", target_label="Document")
    edge_runner.run_batch("add_edges", added.rename({"search_id": "source", "doc_id": "target"}))


def _split_added_and_updated(
    old_rows: pl.DataFrame, new_rows: pl.DataFrame, key_columns: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the `new_rows` whose key is not in `old_rows`, and those whose key is but with different values."""
    if old_rows.is_empty():
        return new_rows, new_rows.clear()
    changed_rows = new_rows.join(old_rows, on=new_rows.columns, how="anti")
    added = changed_rows.join(old_rows, on=key_columns, how="anti")
    updated = changed_rows.join(old_rows, on=key_columns, how="semi")
    return added, updated
