"""The plain click log: a table with one row for each click, and one for each search without a click."""

from collections.abc import Iterator
from typing import Any, get_args

from trailrank.core.errors import InputError
from trailrank.core.records import Event, Interaction, InteractionType, PartialSearch, Search
from trailrank.ingest.formats.fields import (
    INTERACTION_TYPES_BY_NAME,
    derive_search_id,
    parse_optional_id,
    parse_optional_query,
    parse_position,
    parse_shown_ids,
    quote_value,
)
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.columns import ColumnSchema
from trailrank.ingest.readers.rows import RejectedRow, Row, SourceFile
from trailrank.ingest.readers.tabular import read_table, read_table_records
from trailrank.ingest.readers.timestamp_parser import TimestampParser

COLUMNS = ColumnSchema(
    required=("timestamp", "user_id", "query", "doc_id"),
    optional=("session_id", "search_id", "position", "type", "shown"),
)


def is_click_record(record: Row) -> bool:
    return "query" in record and "doc_id" in record


def read_click_log(source: SourceFile, options: ReadOptions) -> Iterator[list[Event] | RejectedRow]:
    """Yield the events of each row of `source`."""
    schema = COLUMNS.apply_mapping(options.column_mapping)

    def read_timestamps() -> Iterator[object]:
        for record in read_table_records(source, schema):
            if isinstance(record.content, dict):
                yield record.content.get("timestamp")

    timestamp_parser = TimestampParser(source.path, options, read_timestamps)
    return read_table(source, schema, lambda row: parse_click_row(row, timestamp_parser))


def parse_click_row(row: Row, timestamp_parser: TimestampParser) -> list[Event]:
    """Return the search of `row`, followed by its interaction if it has a `doc_id`."""
    if "timestamp" not in row:
        raise InputError("timestamp is empty")
    timestamp_ms = timestamp_parser.parse(row["timestamp"])
    query = parse_optional_query(row.get("query"))
    user_id = parse_optional_id(row, "user_id")
    session_id = parse_optional_id(row, "session_id")
    search_id = parse_optional_id(row, "search_id")
    doc_id = parse_optional_id(row, "doc_id")

    if query:
        search_id = search_id or derive_search_id(timestamp_ms, user_id, session_id, query)
        shown_ids = parse_shown_ids(row["shown"]) if "shown" in row else ()
        search = Search(search_id, timestamp_ms, query, user_id, session_id, shown_ids)
    elif search_id and doc_id:
        # A click that has a search_id need not repeat the query.
        search = PartialSearch(search_id, timestamp_ms, client=user_id)
    else:
        raise InputError("query is empty")
    if not doc_id:
        return [search]

    interaction_type = _parse_interaction_type(row["type"]) if "type" in row else "click"
    position = parse_position(row["position"]) if "position" in row else 0
    return [search, Interaction(search_id, doc_id, interaction_type, timestamp_ms, position)]


def _parse_interaction_type(value: Any) -> InteractionType:
    name = str(value).lower()
    if name not in INTERACTION_TYPES_BY_NAME:
        raise InputError(f"type {quote_value(name)} is not one of {', '.join(get_args(InteractionType))}")
    return INTERACTION_TYPES_BY_NAME[name]
