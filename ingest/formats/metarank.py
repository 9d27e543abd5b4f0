"""Metarank's JSON Lines events: items, users, rankings, and interactions that refer to a ranking."""

from collections.abc import Iterator
from typing import Any

from trailrank.core.errors import InputError
from trailrank.core.records import Interaction, LogEntry, PartialSearch, Search
from trailrank.core.validation import parse_id
from trailrank.ingest.formats.catalog import parse_document
from trailrank.ingest.formats.fields import (
    INTERACTION_TYPES_BY_NAME,
    parse_optional_id,
    parse_optional_query,
    parse_shown_ids,
    quote_value,
)
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.columns import ColumnSchema
from trailrank.ingest.readers.json_lines import read_json_records
from trailrank.ingest.readers.rows import RejectedRow, Row, SourceFile, parse_records
from trailrank.ingest.readers.timestamp_parser import TimestampParser

FIELDS = ColumnSchema(optional=("query", "title", "body"))
"""The entries of an event's `fields` list that have a special meaning, and that `--map` can rename."""

_EVENT_TYPES = ("item", "metadata", "user", "ranking", "interaction")


def is_metarank_record(record: Row) -> bool:
    return record.get("event") in _EVENT_TYPES


def read_metarank(source: SourceFile, options: ReadOptions) -> Iterator[list[LogEntry] | RejectedRow]:
    """Yield the entries of each event. The list is empty for an event that trailrank has no use for."""
    schema = FIELDS.apply_mapping(options.column_mapping)
    timestamp_parser = TimestampParser(source.path, options)
    records = read_json_records(source)
    return parse_records(source, records, lambda record: _parse_event(record, schema, timestamp_parser))


def _parse_event(record: Row, schema: ColumnSchema, timestamp_parser: TimestampParser) -> list[LogEntry]:
    if not is_metarank_record(record):
        raise InputError(f"event {quote_value(record.get('event'))} is not item, user, ranking or interaction")
    fields = {}
    for field in _get_object_list(record, "fields"):
        fields[schema.resolve_column(str(field.get("name")))] = field.get("value")

    if record["event"] == "user":
        return []
    if record["event"] in ("item", "metadata"):
        return _parse_item(record, fields)
    timestamp_ms = timestamp_parser.parse(record.get("timestamp", ""))
    user_id = parse_optional_id(record, "user")
    session_id = parse_optional_id(record, "session")
    if record["event"] == "ranking":
        return _parse_ranking(record, fields, timestamp_ms, user_id, session_id)
    return _parse_interaction(record, timestamp_ms, user_id)


def _parse_item(record: Row, fields: Row) -> list[LogEntry]:
    """Return the item's document, or nothing if the event does not set its title."""
    if not fields.get("title"):
        return []
    return [parse_document({**fields, "id": record.get("item", "")})]


def _parse_ranking(record: Row, fields: Row, timestamp_ms: int, user_id: str, session_id: str) -> list[LogEntry]:
    query = parse_optional_query(fields.get("query"))
    if not query:
        raise InputError("the ranking has no field named query; name it with --map query=FIELD")
    shown_ids = parse_shown_ids([item.get("id") for item in _get_object_list(record, "items")])
    search_id = parse_id(record.get("id", ""), "id")
    return [Search(search_id, timestamp_ms, query, user_id, session_id, shown_ids)]


def _parse_interaction(record: Row, timestamp_ms: int, user_id: str) -> list[LogEntry]:
    """Return the interaction's events, or nothing if it refers to no ranking or has an unsupported type."""
    search_id = parse_optional_id(record, "ranking")
    interaction_type = INTERACTION_TYPES_BY_NAME.get(str(record.get("type")).lower())
    if not search_id or not interaction_type:
        return []
    doc_id = parse_id(record.get("item", ""), "item")
    return [
        PartialSearch(search_id, timestamp_ms, client=user_id),
        Interaction(search_id, doc_id, interaction_type, timestamp_ms),
    ]


def _get_object_list(record: Row, key: str) -> list[dict[str, Any]]:
    values = record.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise InputError(f"{key} must be a list of objects")
    return values
