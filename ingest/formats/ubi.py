"""User Behavior Insights (UBI) 1.0 to 1.3: query records, and event records that refer to them by `query_id`.

A file is JSON Lines of plain records, of a bulk request, or of search hits.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trailrank.core.errors import InputError
from trailrank.core.records import Event, Interaction, PartialSearch, Search
from trailrank.core.text import normalize_text
from trailrank.core.timestamps import format_timestamp
from trailrank.core.validation import parse_id
from trailrank.ingest.formats.fields import (
    INTERACTION_TYPES_BY_NAME,
    derive_search_id,
    parse_optional_id,
    parse_optional_query,
    parse_position,
    parse_shown_ids,
)
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.json_lines import read_json_records
from trailrank.ingest.readers.rows import RawRecord, RejectedRow, Row, SourceFile, parse_records
from trailrank.ingest.readers.timestamp_parser import TimestampParser

INDEX_NAMES = ("ubi_queries", "ubi_events")
ORDINAL_SAMPLE_SIZE = 20_000
"""UBI does not specify whether ordinals start at 0 or 1. An application's are taken to start at 0 if it has the
ordinal 0 among this many first records."""


def is_ubi_record(record: Row) -> bool:
    return _is_bulk_action(record) or any(key in record for key in ("user_query", "action_name", "_source"))


def read_ubi(source: SourceFile, options: ReadOptions) -> Iterator[list[Event] | RejectedRow]:
    """Yield the events of each record. The list is empty for a record that describes no search or result."""
    return _UbiParser(source, options).read_events(read_json_records(source))


def read_ubi_indexes(url: str, options: ReadOptions) -> Iterator[list[Event] | RejectedRow]:
    """Yield the events of each record in UBI's indexes on the server at `url`, from `options.start_ms` if it is set."""
    from trailrank.retrieval.elasticsearch.client import SearchServerClient

    query: dict[str, Any] = {"match_all": {}}
    if options.start_ms:
        query = {"range": {"timestamp": {"gte": format_timestamp(options.start_ms)}}}
    with closing(SearchServerClient(url, "--ubi-url")) as client:
        for index_name in INDEX_NAMES:
            hits = enumerate(client.scan(index_name, {"query": query}), 1)
            records = (RawRecord(hit_number, hit["_source"], hit["_source"]) for hit_number, hit in hits)
            yield from _UbiParser(SourceFile(Path(index_name)), options).read_events(records)


class _UbiParser:
    """Parses the records of one file or index."""

    def __init__(self, source: SourceFile, options: ReadOptions) -> None:
        self._source = source
        self._timestamp_parser = TimestampParser(source.path, options)
        self._zero_based_applications: set[str] = set()

    def read_events(self, records: Iterable[RawRecord[Row]]) -> Iterator[list[Event] | RejectedRow]:
        return parse_records(self._source, self._detect_ordinal_bases(_unwrap_records(records)), self._parse_record)

    def _detect_ordinal_bases(self, records: Iterator[RawRecord[Row]]) -> Iterator[RawRecord[Row]]:
        """Yield `records` unchanged, after reading ahead to find the applications whose ordinals start at 0."""
        sample = list(islice(records, ORDINAL_SAMPLE_SIZE))
        for record in sample:
            if isinstance(record.content, dict) and _get_ordinal(record.content) in (0, "0"):
                self._zero_based_applications.add(str(record.content.get("application")))
        yield from chain(sample, records)

    def _parse_record(self, record: Row) -> list[Event]:
        if record.get("action_name"):
            return self._parse_event_record(record)
        if "action_name" in record or "event_attributes" in record:
            raise InputError("action_name is empty")
        if record.get("user_query") is None and not record.get("query_id"):
            raise InputError("the record has neither user_query nor action_name")
        return self._parse_query_record(record)

    def _parse_query_record(self, record: Row) -> list[Event]:
        query = parse_optional_query(record.get("user_query"))
        if not query:
            # The visitor browsed to a listing page, which is not a search.
            return []
        search_id = parse_optional_id(record, "query_id")
        session_id = parse_optional_id(record, "session_id")
        user_id = parse_optional_id(record, "user_id") or parse_optional_id(record, "client_id")
        hit_ids = record.get("query_response_hit_ids") or record.get("query_response_object_ids") or []
        shown_ids = parse_shown_ids(hit_ids)
        if _has_timestamp(record):
            timestamp_ms = self._timestamp_parser.parse(record["timestamp"])
            search_id = search_id or derive_search_id(timestamp_ms, user_id, session_id, query)
            return [Search(search_id, timestamp_ms, query, user_id, session_id, shown_ids)]
        # UBI 1.0 has no timestamp on a query. The search gets the time of its first event.
        if not search_id:
            raise InputError("the query has neither timestamp nor query_id")
        impressions = tuple(enumerate(shown_ids, 1))
        return [PartialSearch(search_id, 0, query, client=user_id, session=session_id, impressions=impressions)]

    def _parse_event_record(self, record: Row) -> list[Event]:
        action_name = normalize_text(str(record["action_name"])).rstrip(".")
        search_id = parse_optional_id(record, "query_id")
        user_id = parse_optional_id(record, "user_id")
        interaction_type = INTERACTION_TYPES_BY_NAME.get(action_name)
        is_result_event = interaction_type is not None or action_name == "impression"
        # Any other action is useful only if it identifies the signed-in user of its search.
        if not search_id or not (is_result_event or user_id):
            return []
        if not _has_timestamp(record):
            raise InputError("timestamp is empty")
        timestamp_ms = self._timestamp_parser.parse(record["timestamp"])
        partial_search = PartialSearch(
            search_id,
            timestamp_ms,
            parse_optional_query(record.get("user_query")),
            client=parse_optional_id(record, "client_id"),
            user=user_id,
            session=parse_optional_id(record, "session_id"),
        )
        if not is_result_event:
            return [partial_search]

        object_id = _get_nested_value(record, "event_attributes", "object", "object_id")
        doc_id = parse_id("" if object_id is None else object_id, "object_id")
        position = self._parse_result_position(record)
        if interaction_type:
            return [partial_search, Interaction(search_id, doc_id, interaction_type, timestamp_ms, position)]
        return [partial_search._replace(impressions=((position, doc_id),))]

    def _parse_result_position(self, record: Row) -> int:
        """Return the 1-based position of the event's result, or 0 if it is unknown."""
        ordinal = _get_ordinal(record)
        if ordinal is None:
            return 0
        if str(record.get("application")) in self._zero_based_applications:
            return parse_position(ordinal) + 1
        return parse_position(ordinal)


def _unwrap_records(records: Iterable[RawRecord[Row]]) -> Iterator[RawRecord[Row]]:
    """Skip the action lines of a bulk request, and replace each search hit with its `_source`."""
    for record in records:
        if isinstance(record.content, dict):
            if _is_bulk_action(record.content):
                continue
            content = record.content.get("_source", record.content)
            record.content = content if isinstance(content, dict) else InputError("_source must be an object")
        yield record


def _is_bulk_action(record: Row) -> bool:
    return record.keys() in ({"index"}, {"create"})


def _has_timestamp(record: Row) -> bool:
    return record.get("timestamp") not in (None, "")


def _get_ordinal(record: Row) -> Any:
    ordinal = _get_nested_value(record, "event_attributes", "position", "ordinal")
    if isinstance(ordinal, dict):
        # Before UBI 1.3, an ordinal is written as {"index": 2}.
        return ordinal.get("index")
    return ordinal


def _get_nested_value(record: Row, *keys: str) -> Any:
    """Return the value at the path `keys`, or None if an object on that path is missing."""
    value: Any = record
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value
